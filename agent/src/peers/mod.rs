//! Streams between gateways, over mutual TLS: blobs, proxied connections and the data of a move.

mod tls;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use covey_shared::digest::Digest;
use covey_shared::names::ProjectName;
use covey_shared::routes::Neighbour;
use covey_shared::trust::{GatewayId, Identity};
use futures_util::future::BoxFuture;
use rustls::pki_types::ServerName;
use serde::{Deserialize, Serialize};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

pub use self::tls::crypto;
use crate::files::Place;

const HANDSHAKE: Duration = Duration::from_secs(5);
const QUIET: Duration = Duration::from_secs(5);

pub type Stream = TlsStream<TcpStream>;

/// Opens each stream. A new purpose goes at the end, where older gateways refuse it.
#[derive(Debug, Serialize, Deserialize)]
pub enum Purpose {
    Blob { digest: Digest, offset: u64 },
    Proxy,
    Data { project: ProjectName, number: u64, place: Place },
}

#[derive(Clone)]
pub struct Peers {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl Peers {
    pub fn new(identity: &Identity) -> anyhow::Result<Self> {
        let (client, server) = tls::configs(identity)?;
        Ok(Self { connector: client.into(), acceptor: server.into() })
    }

    pub async fn open(&self, to: Neighbour, purpose: &Purpose) -> io::Result<Stream> {
        let handshake = async {
            let socket = tuned(TcpStream::connect(to.address).await?)?;
            self.connector.connect(ServerName::from(to.address.ip()), socket).await
        };
        let mut stream = Stream::from(timeout(HANDSHAKE, handshake).await??);
        if tls::peer(&stream) != Some(to.id) {
            return Err(io::Error::other(format!("another machine answers at {}", to.address)));
        }
        let purpose = postcard::to_allocvec(purpose).map_err(io::Error::other)?;
        let length = u16::try_from(purpose.len()).map_err(io::Error::other)?;
        stream.write_all(&[&length.to_be_bytes(), &purpose[..]].concat()).await?;
        stream.flush().await?;
        Ok(stream)
    }

    pub async fn accept(
        &self,
        socket: TcpStream,
        is_member: impl Fn(&GatewayId) -> bool,
    ) -> io::Result<(GatewayId, Purpose, Stream)> {
        let greeting = async {
            let mut stream = Stream::from(self.acceptor.accept(tuned(socket)?).await?);
            let caller = tls::peer(&stream).filter(is_member).ok_or(io::ErrorKind::PermissionDenied)?;
            let mut purpose = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut purpose).await?;
            Ok((caller, postcard::from_bytes(&purpose).map_err(io::Error::other)?, stream))
        };
        timeout(HANDSHAKE, greeting).await?
    }
}

/// A gateway that loses power closes nothing.
fn tuned(socket: TcpStream) -> io::Result<TcpStream> {
    socket.set_nodelay(true)?;
    SockRef::from(&socket)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(QUIET).with_interval(QUIET).with_retries(2))?;
    Ok(socket)
}

impl covey_proxy::Neighbours for Peers {
    fn dial(&self, neighbour: Neighbour) -> BoxFuture<'static, io::Result<Box<dyn covey_proxy::Io>>> {
        let peers = self.clone();
        Box::pin(async move { Ok(Box::new(peers.open(neighbour, &Purpose::Proxy).await?) as _) })
    }
}

/// Where a gateway with this address listens. A site on loopback opens nothing to the network.
pub fn listen_address(own: SocketAddr) -> SocketAddr {
    match own {
        own if own.ip().is_loopback() => own,
        SocketAddr::V4(_) => (std::net::Ipv4Addr::UNSPECIFIED, own.port()).into(),
        SocketAddr::V6(_) => (std::net::Ipv6Addr::UNSPECIFIED, own.port()).into(),
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// What the caller and the listener each make of a call.
    async fn call(expected: Option<GatewayId>, is_member: bool) -> (io::Result<()>, io::Result<bool>) {
        let [caller, callee] = [1, 2].map(|byte| Identity::from(covey_shared::trust::Secret([byte; 32])));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let to =
            Neighbour { id: expected.unwrap_or(callee.public()), address: listener.local_addr().unwrap() };
        let (calling, listening) = (Peers::new(&caller).unwrap(), Peers::new(&callee).unwrap());
        let accept = async { listening.accept(listener.accept().await?.0, |_| is_member).await };
        let (opened, accepted) = tokio::join!(calling.open(to, &Purpose::Proxy), accept);
        (opened.map(drop), accepted.map(|(id, ..)| id == caller.public()))
    }

    #[tokio::test]
    async fn members_know_each_other_by_their_keys() {
        let (opened, accepted) = call(None, true).await;
        assert!(opened.is_ok() && accepted.unwrap());
    }

    #[tokio::test]
    async fn a_stranger_is_refused_at_either_end() {
        assert_eq!(call(None, false).await.1.unwrap_err().kind(), io::ErrorKind::PermissionDenied);
        let (opened, accepted) = call(Some(covey_shared::trust::PublicKey([7; 32])), true).await;
        assert!(opened.unwrap_err().to_string().contains("another machine") && accepted.is_err());
    }
}
