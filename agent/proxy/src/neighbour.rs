//! What two proxies say to each other before any client's bytes pass.

use std::io;
use std::time::Duration;

use covey_shared::routes::{Neighbour, RouteKey};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use crate::balance::{Route, Target};

const GREETING_WAIT: Duration = Duration::from_secs(10);
const REACHED: u8 = 1;

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub trait Neighbours: Send + Sync + 'static {
    /// Opens an authenticated stream that ends in that gateway's [`crate::Proxy::serve_neighbour`].
    ///
    /// The stream must fail by itself when the gateway dies, as with TCP keep-alives.
    fn dial(&self, neighbour: Neighbour) -> BoxFuture<'static, io::Result<Box<dyn Io>>>;
}

/// What a stream carries. A new protocol is a new variant at the end, which older gateways refuse.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Carriage {
    Stream,
    Requests,
    Datagrams,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub carriage: Carriage,
    pub key: RouteKey,
}

impl Greeting {
    pub async fn read(stream: &mut Box<dyn Io>) -> io::Result<Self> {
        postcard::from_bytes(&timeout(GREETING_WAIT, read_message(stream)).await??).map_err(io::Error::other)
    }
}

pub(crate) async fn greet(
    route: &Route,
    neighbour: Neighbour,
    carriage: Carriage,
) -> io::Result<Box<dyn Io>> {
    let greeting = Greeting { carriage, key: route.key.clone() };
    let greeting = postcard::to_allocvec(&greeting).map_err(io::Error::other)?;
    let mut stream = route.neighbours.dial(neighbour).await?;
    write_message(&mut stream, &greeting).await?;
    Ok(stream)
}

/// Waits for a greeted neighbour to say that it has reached a replica.
pub(crate) async fn accepted(mut stream: Box<dyn Io>, target: &Target) -> io::Result<Box<dyn Io>> {
    let asked = Instant::now();
    if stream.read_u8().await? != REACHED {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    target.answered_in(asked.elapsed());
    Ok(stream)
}

pub(crate) async fn accept(stream: &mut Box<dyn Io>) -> io::Result<()> {
    write_byte(stream, REACHED).await
}

pub(crate) async fn write_byte(stream: &mut impl Io, byte: u8) -> io::Result<()> {
    stream.write_u8(byte).await?;
    stream.flush().await
}

pub(crate) async fn refuse(mut stream: Box<dyn Io>) {
    let _ = timeout(GREETING_WAIT, stream.shutdown()).await;
}

/// Reads a message behind a 16-bit length, which is also how DNS uses TCP.
pub(crate) async fn read_message(stream: &mut impl Io) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub(crate) async fn write_message(stream: &mut impl Io, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await?;
    stream.flush().await
}
