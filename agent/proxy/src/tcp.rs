//! Balancing whole connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::TcpStream;
use tokio_util::either::Either;

use crate::balance::{Claim, Place, Route, Scope, Target, reach};
use crate::neighbour::{self, Carriage, Io};
use crate::relay::relay;

/// Finds a client that vanished in about two and a half minutes, with Linux's nine probes.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

/// A socket, or a stream to a neighbour.
pub type Stream = Either<TcpStream, Box<dyn Io>>;

pub async fn serve_client(route: Arc<Route>, client: TcpStream) {
    if let Some((mut upstream, _claim)) = connect(&route, Scope::Site).await {
        relay(&mut Either::Left(client), &mut upstream).await;
    }
}

pub async fn serve_neighbour(route: Arc<Route>, mut stream: Box<dyn Io>) {
    let Some((mut upstream, _claim)) = connect(&route, Scope::Gateway).await else {
        return neighbour::refuse(stream).await;
    };
    if neighbour::accept(&mut stream).await.is_ok() {
        relay(&mut Either::Right(stream), &mut upstream).await;
    }
}

/// Boxed, so that an open connection does not keep the room that the race needed.
fn connect(route: &Route, scope: Scope) -> impl Future<Output = Option<(Stream, Claim)>> {
    Box::pin(reach(route, scope, None, |target| open(route, target)))
}

async fn open(route: &Route, target: Arc<Target>) -> io::Result<Stream> {
    match &target.place {
        Place::Replica(endpoint) => connect_replica(endpoint.address).await.map(Either::Left),
        Place::Neighbour(neighbour) => {
            let stream = neighbour::greet(route, *neighbour, Carriage::Stream).await?;
            neighbour::accepted(stream, &target).await.map(Either::Right)
        }
    }
}

pub async fn connect_replica(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    // The kernel's slow default will do: a replica shares this kernel, which closes its sockets when it dies.
    socket.set_keepalive(true)?;
    match socket.connect(&address.into()) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => return Err(error),
        _ => {}
    }
    let stream = TcpStream::from_std(socket.into())?;
    // Within one kernel the handshake is usually over by now, which spares the race its timer.
    if stream.peer_addr().is_err() {
        stream.writable().await?;
        stream.take_error()?.map_or(Ok(()), Err)?;
    }
    Ok(stream)
}

pub fn tune(socket: &Socket) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)
}
