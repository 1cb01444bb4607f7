//! One request's way to a replica and back, with the retries that are safe.

use std::mem;

use hyper::body::{Body, Incoming};
use hyper::header::UPGRADE;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use super::headers;
use super::link::{self, Link};
use super::payload::Payload;
use crate::balance::{Claim, Route, Scope};
use crate::relay::relay;

/// A request that crashes what it reaches must not reach every replica.
const MOST_SENDS: u8 = 3;
/// Also counts connections that turned out closed before anything was sent.
const MOST_TRIES: u8 = 8;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("no replica is ready")]
    NoReplica,
    #[error("the replica did not answer")]
    NoAnswer,
}

/// Takes what `request` holds and sends it, on `reserved` first if that is given.
pub async fn exchange(
    route: &Route,
    scope: Scope,
    request: &mut Request<Payload>,
    mut reserved: Option<(Link, Claim)>,
) -> Result<Response<Payload>, Failure> {
    let began = Instant::now();
    let upgrade = request.extensions_mut().remove::<OnUpgrade>();
    let upgrade = upgrade.filter(|_| request.headers().contains_key(UPGRADE));
    let repeatable = request.method().is_idempotent() && request.body().is_end_stream();
    let (mut sends, mut shunned) = (0, None);
    for _ in 0..MOST_TRIES {
        let (mut link, claim) = match reserved.take() {
            Some(reserved) => reserved,
            None => link::reserve(route, scope, shunned.as_ref()).await.ok_or(Failure::NoReplica)?,
        };
        let sent = link.try_send_request(if repeatable { copy(request) } else { mem::take(request) });
        match sent.await {
            Ok(response) => {
                if claim.is_replica() {
                    route.stats.lock().record(began.elapsed());
                }
                return pass_on(response, link, claim, upgrade);
            }
            Err(mut error) => match error.take_message() {
                Some(unsent) => *request = unsent,
                None if repeatable && sends + 1 < MOST_SENDS => sends += 1,
                None => break,
            },
        }
        shunned = Some(claim.clone());
    }
    Err(Failure::NoAnswer)
}

fn copy(request: &Request<Payload>) -> Request<Payload> {
    let mut copy = Request::new(Payload::default());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.version_mut() = request.version();
    *copy.headers_mut() = request.headers().clone();
    copy
}

fn pass_on(
    mut response: Response<Incoming>,
    link: Link,
    claim: Claim,
    client: Option<OnUpgrade>,
) -> Result<Response<Payload>, Failure> {
    headers::forward_response(&mut response);
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(response.map(|body| Payload::leased(body, link, claim)));
    }
    let (client, server) = (client.ok_or(Failure::NoAnswer)?, upgrade::on(&mut response));
    tokio::spawn(async move {
        if let Ok((client, server)) = tokio::try_join!(client, server) {
            relay(TokioIo::new(client), TokioIo::new(server)).await;
        }
        drop(claim);
    });
    Ok(response.map(Payload::from))
}
