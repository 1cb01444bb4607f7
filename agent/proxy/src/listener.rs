//! Listening sockets, which close when they are dropped.

use std::future::poll_fn;
use std::io;
use std::net::{Ipv4Addr, Shutdown, SocketAddr};
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use covey_shared::routes::Port;
use covey_shared::spec::Protocol;
use parking_lot::Mutex;
use rustix::io::Errno;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::balance::Route;
use crate::{http, tcp, udp};

const BACKLOG: i32 = 4096;
/// How long to leave clients in the backlog when there is no descriptor or memory to accept them with.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(50);

pub struct Listener {
    /// Shared with the task, because aborting that would free the port only later.
    tcp: Option<Arc<Mutex<Option<TcpListener>>>>,
    _task: AbortOnDropHandle<()>,
}

impl Listener {
    /// Serves `route` on a socket from [`bind`].
    pub fn for_route(socket: Socket, route: Arc<Route>) -> io::Result<Self> {
        if protocol(route.key.port) == Protocol::Udp {
            return Self::udp(socket, |socket| udp::serve_clients(route, socket));
        }
        Self::tcp(socket, move |client, peer| {
            if route.is_http() {
                tokio::spawn(http::serve_client(route.clone(), client, peer.ip()));
            } else {
                tokio::spawn(tcp::serve_client(route.clone(), client));
            }
        })
    }

    pub fn tcp(socket: Socket, serve: impl Fn(TcpStream, SocketAddr) + Send + 'static) -> io::Result<Self> {
        let shared = Arc::new(Mutex::new(Some(TcpListener::from_std(socket.into())?)));
        let task = tokio::spawn(accept(shared.clone(), serve));
        Ok(Self { tcp: Some(shared), _task: AbortOnDropHandle::new(task) })
    }

    pub fn udp<F>(socket: Socket, serve: impl FnOnce(Arc<UdpSocket>) -> F) -> io::Result<Self>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let task = tokio::spawn(serve(Arc::new(UdpSocket::from_std(socket.into())?)));
        Ok(Self { tcp: None, _task: AbortOnDropHandle::new(task) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(listener) = self.tcp.as_ref().and_then(|shared| shared.lock().take()) {
            // A child between fork and exec holds a copy of the descriptor.
            let _ = SockRef::from(&listener).shutdown(Shutdown::Read);
        }
    }
}

async fn accept(shared: Arc<Mutex<Option<TcpListener>>>, serve: impl Fn(TcpStream, SocketAddr)) {
    let mut warned = false;
    while let Some(accepted) = poll_fn(|cx| match &*shared.lock() {
        Some(listener) => Poll::Ready(Some(ready!(listener.poll_accept(cx)))),
        None => Poll::Ready(None),
    })
    .await
    {
        match accepted {
            Ok((client, peer)) => serve(client, peer),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut warned, true) {
                    tracing::warn!(%error, "cannot accept a connection; clients wait until others have closed");
                }
                sleep(SHORTAGE_PAUSE).await;
            }
        }
    }
}

pub fn protocol(port: Port) -> Protocol {
    match port {
        Port::Published(_) => Protocol::Tcp,
        Port::Inner(_, protocol) => protocol,
    }
}

/// Binds in the calling thread's network namespace. `[::]` takes IPv4 too, or alone on a kernel without IPv6.
pub fn bind(address: SocketAddr, protocol: Protocol) -> io::Result<Socket> {
    let kind = match protocol {
        Protocol::Tcp => Type::STREAM,
        Protocol::Udp => Type::DGRAM,
        Protocol::Sctp => return Err(io::Error::new(io::ErrorKind::Unsupported, "SCTP is not carried")),
    };
    let everywhere = address.is_ipv6() && address.ip().is_unspecified();
    let socket = match Socket::new(Domain::for_address(address), kind.nonblocking(), None) {
        Err(error) if everywhere && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {
            return bind((Ipv4Addr::UNSPECIFIED, address.port()).into(), protocol);
        }
        socket => socket?,
    };
    if everywhere {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    if protocol == Protocol::Tcp {
        // Accepted sockets inherit the options.
        tcp::tune(&socket)?;
        socket.listen(BACKLOG)?;
    }
    Ok(socket)
}
