//! Datagrams, in one session for each client so that replies find their way back.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::{SinkExt, StreamExt};
use rustix::net::{RecvFlags, recvfrom};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TrySendError;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::codec::{Framed, LengthDelimitedCodec};
use tokio_util::task::AbortOnDropHandle;

use crate::balance::{Place, Route, Scope, Target, reach};
use crate::neighbour::{self, Carriage, Io};
use crate::relay::with_scratch;

/// For each port. One more ends the session whose client has been quiet longest.
const MOST_SESSIONS: usize = 256;
/// Datagrams that wait for a session's target. More are dropped.
const QUEUE: usize = 64;
const IDLE: Duration = Duration::from_secs(60);
/// How long replies are still passed on from a target that is leaving.
const LINGER: Duration = Duration::from_secs(1);

/// The first byte of a frame between gateways.
const DATAGRAM: u8 = 0;
const LEAVING: u8 = 1;

struct Session {
    queue: mpsc::Sender<Bytes>,
    heard: Instant,
    task: AbortOnDropHandle<()>,
}

pub async fn serve_clients(route: Arc<Route>, socket: Arc<UdpSocket>) {
    let mut sessions = BTreeMap::<SocketAddr, Session>::new();
    loop {
        let Ok((mut datagram, client)) = receive(&socket).await else { continue };
        if let Some(session) = sessions.get_mut(&client) {
            session.heard = Instant::now();
            let Err(TrySendError::Closed(refused)) = session.queue.try_send(datagram) else { continue };
            datagram = refused;
        }
        // A session that takes no more ends by itself, after its last replies.
        sessions
            .extract_if(.., |_, session| session.queue.is_closed())
            .for_each(|(_, old)| drop(old.task.detach()));
        if sessions.len() >= MOST_SESSIONS
            && let Some((&quietest, _)) = sessions.iter().min_by_key(|(_, session)| session.heard)
        {
            sessions.remove(&quietest);
        }
        let (queue, queued) = mpsc::channel(QUEUE);
        let _ = queue.try_send(datagram);
        let task = tokio::spawn(serve_client(route.clone(), socket.clone(), client, queued));
        sessions.insert(client, Session { queue, heard: Instant::now(), task: AbortOnDropHandle::new(task) });
    }
}

async fn serve_client(
    route: Arc<Route>,
    socket: Arc<UdpSocket>,
    client: SocketAddr,
    queued: mpsc::Receiver<Bytes>,
) {
    let opened = Box::pin(reach(&route, Scope::Site, None, |target| open(&route, target))).await;
    if let Some((upstream, claim)) = opened {
        carry(End::Client { socket, client, queued }, upstream, &claim).await;
    }
}

pub async fn serve_neighbour(route: Arc<Route>, mut stream: Box<dyn Io>) {
    let Some((upstream, claim)) = reach(&route, Scope::Gateway, None, |target| open(&route, target)).await
    else {
        return neighbour::refuse(stream).await;
    };
    if neighbour::accept(&mut stream).await.is_ok() {
        carry(End::gateway(stream), upstream, &claim).await;
    }
}

async fn open(route: &Route, target: Arc<Target>) -> io::Result<End> {
    match &target.place {
        Place::Replica(endpoint) => connect(endpoint.address).await.map(End::Replica),
        Place::Neighbour(neighbour) => {
            let stream = neighbour::greet(route, *neighbour, Carriage::Datagrams).await?;
            neighbour::accepted(stream, &target).await.map(End::gateway)
        }
    }
}

/// When the target leaves, the caller is told to start another session, and this one lingers for replies.
async fn carry(mut caller: End, mut callee: End, target: &Target) {
    let mut expiry = pin!(sleep(IDLE));
    let mut retired = pin!(target.retired());
    let mut leaving = false;
    loop {
        let (heard, to) = tokio::select! {
            heard = caller.receive() => (heard, &mut callee),
            heard = callee.receive() => (heard.inspect_err(|_| target.failed()), &mut caller),
            () = &mut retired, if !leaving => (Ok(Heard::Leaving), &mut caller),
            () = &mut expiry => return,
        };
        let Ok(heard) = heard else { return };
        if !leaving {
            leaving = matches!(heard, Heard::Leaving);
            expiry.as_mut().reset(Instant::now() + if leaving { LINGER } else { IDLE });
        }
        // A neighbour that stops reading must not hold the session for ever.
        if !matches!(timeout(LINGER, to.send(heard)).await, Ok(Ok(()))) {
            return;
        }
    }
}

enum Heard {
    Datagram(Bytes),
    Leaving,
}

/// One side of a session.
enum End {
    Client { socket: Arc<UdpSocket>, client: SocketAddr, queued: mpsc::Receiver<Bytes> },
    Replica(UdpSocket),
    Gateway(Framed<Box<dyn Io>, LengthDelimitedCodec>),
}

impl End {
    fn gateway(stream: Box<dyn Io>) -> Self {
        let codec = LengthDelimitedCodec::builder().length_field_type::<u16>().new_codec();
        Self::Gateway(Framed::with_capacity(stream, codec, 512))
    }

    async fn receive(&mut self) -> io::Result<Heard> {
        match self {
            Self::Client { queued, .. } => match queued.recv().await {
                Some(datagram) => Ok(Heard::Datagram(datagram)),
                None => std::future::pending().await,
            },
            Self::Replica(socket) => Ok(Heard::Datagram(receive(socket).await?.0)),
            Self::Gateway(frames) => {
                let mut frame = frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
                match frame.try_get_u8()? {
                    DATAGRAM => Ok(Heard::Datagram(frame.freeze())),
                    _ => Ok(Heard::Leaving),
                }
            }
        }
    }

    async fn send(&mut self, heard: Heard) -> io::Result<()> {
        match (self, heard) {
            (Self::Client { socket, client, .. }, Heard::Datagram(bytes)) => {
                _ = socket.send_to(&bytes, *client).await?
            }
            (Self::Client { queued, .. }, Heard::Leaving) => queued.close(),
            (Self::Replica(socket), Heard::Datagram(bytes)) => _ = socket.send(&bytes).await?,
            (Self::Replica(_), Heard::Leaving) => {}
            (Self::Gateway(frames), Heard::Datagram(bytes)) => {
                frames.send(Bytes::from([&[DATAGRAM], &bytes[..]].concat())).await?;
            }
            (Self::Gateway(frames), Heard::Leaving) => frames.send(Bytes::from_static(&[LEAVING])).await?,
        }
        Ok(())
    }
}

pub async fn connect(address: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(SocketAddr::new(any, 0)).await?;
    socket.connect(address).await?;
    Ok(socket)
}

/// Holds no buffer while it waits, and fails when a connected socket's port is closed.
pub async fn receive(socket: &UdpSocket) -> io::Result<(Bytes, SocketAddr)> {
    let read = |scratch: &mut [u8]| {
        let (length, _, sender) = recvfrom(socket, &mut *scratch, RecvFlags::empty())?;
        let sender = sender.ok_or(io::ErrorKind::InvalidData)?.try_into()?;
        Ok((Bytes::copy_from_slice(&scratch[..length]), sender))
    };
    socket.async_io(Interest::READABLE | Interest::ERROR, || with_scratch(read)).await
}
