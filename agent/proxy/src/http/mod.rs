//! Balancing single requests.

mod exchange;
mod headers;
mod link;
mod payload;
mod pool;

use std::convert::Infallible;
use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::TcpStream;

use self::exchange::{Failure, exchange};
use self::payload::Payload;
pub use self::pool::Pool;
use crate::balance::{Route, Scope};
use crate::neighbour::Io;

/// How long a client may take over a request's head, counted from the end of the last response.
const HEAD_WAIT: Duration = Duration::from_secs(60);
/// Bounds a head, and what is buffered of a body.
const BUFFER_BYTES: usize = 64 * 1024;

pub async fn serve_client(route: Arc<Route>, client: TcpStream, peer: IpAddr) {
    let Ok(peer) = HeaderValue::try_from(peer.to_canonical().to_string()) else { return };
    let route = &*route;
    let answer = |mut request: Request<Incoming>| {
        headers::forward_request(&mut request, &peer);
        let mut request = request.map(Payload::from);
        async move {
            if request.method() == Method::CONNECT {
                return Ok(own_response(StatusCode::NOT_IMPLEMENTED, "CONNECT is not carried\n"));
            }
            // The route has left the table or is no longer HTTP, so the client must connect anew.
            let outcome = if route.is_http() {
                exchange(route, Scope::Site, &mut request, None).await
            } else {
                Err(Failure::NoReplica)
            };
            Ok::<_, Infallible>(outcome.unwrap_or_else(|failure| {
                route.stats.lock().failed += 1;
                match failure {
                    Failure::NoReplica => {
                        own_response(StatusCode::SERVICE_UNAVAILABLE, "no replica is ready\n")
                    }
                    Failure::NoAnswer => {
                        own_response(StatusCode::BAD_GATEWAY, "the replica did not answer\n")
                    }
                }
            }))
        }
    };
    serve(client, service_fn(answer)).await;
}

/// Requests come in pairs. The first reserves a replica, or is refused; the second is the client's.
pub async fn serve_neighbour(route: Arc<Route>, stream: Box<dyn Io>) {
    let (route, reserved) = (&*route, &Mutex::new(None));
    let answer = |request: Request<Incoming>| {
        let mut request = request.map(Payload::from);
        async move {
            let reservation = reserved.lock().take();
            if reservation.is_some() {
                // A failure closes the link, so that the first gateway can try elsewhere if that is safe.
                return exchange(route, Scope::Gateway, &mut request, reservation).await;
            }
            let reservation = link::reserve(route, Scope::Gateway, None).await;
            let mut response = Response::new(Payload::default());
            *response.status_mut() = if reservation.is_some() { link::RESERVED } else { link::REFUSED };
            *reserved.lock() = reservation;
            Ok(response)
        }
    };
    serve(stream, service_fn(answer)).await;
}

async fn serve<S>(stream: impl Io + 'static, service: S)
where
    S: Service<Request<Incoming>, Response = Response<Payload>, Error: Into<Box<dyn Error + Send + Sync>>>,
{
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_WAIT)
        .max_buf_size(BUFFER_BYTES)
        .auto_date_header(false)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    if let Err(error) = connection.await {
        tracing::trace!(%error, "an HTTP connection broke");
    }
}

fn own_response(status: StatusCode, text: &'static str) -> Response<Payload> {
    let mut response = Response::new(Payload::from(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}
