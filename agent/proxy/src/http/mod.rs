//! Balancing single HTTP requests.
//!
//! httparse reads the heads. hyper's server and client are not used, since they keep buffers for every open
//! connection and pass each request between two tasks.

mod exchange;
mod failure;
mod fields;
mod flow;
mod head;
mod link;
mod pool;
mod wire;

use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep, timeout};

use self::exchange::{Then, exchange};
use self::failure::Failure;
use self::head::Request;
pub use self::pool::Pool;
use self::wire::Wire;
use crate::balance::{Route, Scope};
use crate::neighbour::Io;
use crate::tcp::Stream;

/// How long a connection may take to send the next request's head.
const HEAD_WAIT: Duration = Duration::from_secs(60);
/// How long a client may go on sending after its last response.
const LINGER: Duration = Duration::from_secs(5);

pub async fn serve_client(route: Arc<Route>, client: TcpStream, peer: IpAddr) {
    let (mut client, peer) = (Wire::new(Stream::Left(client)), peer.to_canonical().to_string());
    let mut timer = pin!(sleep(HEAD_WAIT));
    let failure = loop {
        let outcome = match next_request(&mut client, Some(&peer), timer.as_mut()).await {
            // The route has left the table or is no longer HTTP, so the client must connect anew.
            Ok(_) if !route.is_http() => Err(Failure::NoReplica),
            Ok(request) => exchange(&route, Scope::Site, &mut client, &request, None).await,
            Err(failure) => Err(failure),
        };
        match outcome {
            Ok(Then::Next) => timer.as_mut().reset(Instant::now() + HEAD_WAIT),
            Ok(Then::Close) | Err(Failure::Closed) => return,
            Ok(Then::Linger) => break None,
            Err(failure) => break Some(failure),
        }
    };
    if failure.as_ref().is_some_and(Failure::is_of_service) {
        route.stats.lock().failed += 1;
    }
    Box::pin(close(client, failure)).await;
}

pub async fn serve_neighbour(route: Arc<Route>, stream: Box<dyn Io>) {
    let mut asker = Wire::new(Stream::Right(stream));
    let failure = loop {
        let Some(reserved) = link::grant(&route, &mut asker).await else { return };
        let outcome = match next_request(&mut asker, None, pin!(sleep(HEAD_WAIT))).await {
            Ok(request) => exchange(&route, Scope::Gateway, &mut asker, &request, Some(reserved)).await,
            Err(failure) => Err(failure),
        };
        match outcome {
            Ok(Then::Next) => {}
            Err(Failure::Closed) => return,
            // With no response, the first gateway can try elsewhere if that is safe.
            outcome => break outcome.err().filter(|failure| !failure.is_of_service()),
        }
    };
    close(asker, failure).await;
}

fn next_request(
    wire: &mut Wire,
    client: Option<&str>,
    mut timer: Pin<&mut Sleep>,
) -> impl Future<Output = Result<Request, Failure>> {
    poll_fn(move |cx| match wire.poll_head(cx, |bytes| Request::parse(bytes, client)) {
        Poll::Pending => timer.as_mut().poll(cx).map(|()| Err(Failure::Closed)),
        request => request,
    })
}

/// Reads on for a while, since closing with bytes unread sends a reset, which can overtake the response.
async fn close(mut wire: Wire, failure: Option<Failure>) {
    let response = failure.and_then(|failure| failure.response()).unwrap_or_default();
    let closing = async {
        wire.stream.write_all(response.as_bytes()).await?;
        wire.stream.shutdown().await?;
        while poll_fn(|cx| wire.poll_fill(cx)).await? {
            wire.consume(wire.held().len());
        }
        io::Result::Ok(())
    };
    let _ = timeout(LINGER, closing).await;
}
