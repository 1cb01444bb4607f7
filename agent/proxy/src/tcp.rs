//! Balancing whole connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_util::either::Either;

use crate::balance::{Claim, Place, Route, Scope, Target, reach};
use crate::neighbour::{self, Carriage, Io};
use crate::relay::relay;

/// Finds a peer that vanished in about two and a half minutes, with Linux's nine probes.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

pub type Upstream = Either<TcpStream, Box<dyn Io>>;

pub async fn serve_client(route: Arc<Route>, client: TcpStream) {
    if let Some((upstream, _claim)) = connect(&route, Scope::Site).await {
        relay(client, upstream).await;
    }
}

pub async fn serve_neighbour(route: Arc<Route>, mut stream: Box<dyn Io>) {
    let Some((upstream, _claim)) = connect(&route, Scope::Gateway).await else {
        return neighbour::refuse(stream).await;
    };
    if neighbour::accept(&mut stream).await.is_ok() {
        relay(stream, upstream).await;
    }
}

/// Boxed, so that an open connection does not keep the room that the race needed.
fn connect(route: &Route, scope: Scope) -> impl Future<Output = Option<(Upstream, Claim)>> {
    Box::pin(reach(route, scope, None, |target| open(route, target)))
}

async fn open(route: &Route, target: Arc<Target>) -> io::Result<Upstream> {
    match &target.place {
        Place::Replica(endpoint) => connect_replica(endpoint.address).await.map(Either::Left),
        Place::Neighbour(neighbour) => {
            let stream = neighbour::greet(route, *neighbour, Carriage::Stream).await?;
            neighbour::accepted(stream, &target).await.map(Either::Right)
        }
    }
}

pub async fn connect_replica(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    tune(&SockRef::from(&stream))?;
    Ok(stream)
}

pub fn tune(socket: &socket2::Socket) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)
}
