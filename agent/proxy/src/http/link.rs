//! Getting a connection that is known to end at a replica.

use std::io;
use std::sync::Arc;

use hyper::client::conn::http1;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use super::BUFFER_BYTES;
use super::payload::Payload;
use crate::balance::{Claim, Place, Route, Scope, Target, reach};
use crate::neighbour::{self, Carriage, Io};
use crate::tcp;

pub const RESERVED: StatusCode = StatusCode::NO_CONTENT;
pub const REFUSED: StatusCode = StatusCode::SERVICE_UNAVAILABLE;

pub type Link = http1::SendRequest<Payload>;

/// The link is good for one request. `shunned` has just failed this one.
pub async fn reserve(route: &Route, scope: Scope, shunned: Option<&Arc<Target>>) -> Option<(Link, Claim)> {
    let first = route.choose(scope, &[], shunned);
    // The usual case needs no race and no timer.
    if let Some(link) = first.as_ref().filter(|claim| claim.is_replica()).and_then(|claim| claim.pool.take())
    {
        return first.inspect(|claim| claim.worked()).map(|claim| (link, claim));
    }
    Box::pin(reach(route, scope, first, |target| open(route, target))).await
}

async fn open(route: &Route, target: Arc<Target>) -> io::Result<Link> {
    match (&target.place, target.pool.take()) {
        (Place::Replica(_), Some(link)) => Ok(link),
        (Place::Replica(endpoint), None) => speak(tcp::connect_replica(endpoint.address).await?).await,
        (Place::Neighbour(neighbour), pooled) => {
            if let Some(link) = pooled {
                match ask(link, &target).await {
                    // The neighbour may only have restarted.
                    Err(error) if error.kind() != io::ErrorKind::ConnectionRefused => {}
                    answer => return answer,
                }
            }
            ask(speak(neighbour::greet(route, *neighbour, Carriage::Requests).await?).await?, &target).await
        }
    }
}

/// Has a neighbour reserve a replica for the next request.
///
/// A round trip for each request is what lets any request, even one with a body that cannot be sent twice, go
/// elsewhere when the neighbour has died or has given up its replica.
async fn ask(mut link: Link, target: &Target) -> io::Result<Link> {
    let asked = Instant::now();
    let answer = link.send_request(Request::default()).await.map_err(io::Error::other)?;
    if answer.status() != RESERVED {
        target.pool.put(link);
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    target.answered_in(asked.elapsed());
    link.ready().await.map_err(io::Error::other)?;
    Ok(link)
}

async fn speak(stream: impl Io + 'static) -> io::Result<Link> {
    let mut builder = http1::Builder::new();
    builder.max_buf_size(BUFFER_BYTES).title_case_headers(true);
    let (link, connection) = builder.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(link)
}
