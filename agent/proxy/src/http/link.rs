//! Getting a connection that is known to end at a replica.
//!
//! Before each request a neighbour is asked to reserve a replica. That round trip is what lets any request, even
//! one with a body that cannot be sent twice, go elsewhere when the neighbour has died or has given up its replica.

use std::io;
use std::sync::Arc;

use tokio::io::AsyncReadExt;
use tokio::time::{Instant, timeout};

use super::HEAD_WAIT;
use super::wire::Wire;
use crate::balance::{Claim, Place, Route, Scope, Target, reach};
use crate::neighbour::{self, Carriage, write_byte};
use crate::tcp::{self, Stream};

const ASK: u8 = 0;
const RESERVED: u8 = 1;
const REFUSED: u8 = 2;

/// The link is good for one request. `shunned` has just failed this one.
pub async fn reserve(route: &Route, scope: Scope, shunned: Option<&Arc<Target>>) -> Option<(Wire, Claim)> {
    let first = route.choose(scope, &[], shunned);
    // The usual case needs no race and no timer.
    if let Some(link) = first.as_ref().filter(|claim| claim.is_replica()).and_then(|claim| claim.pool.take())
    {
        return first.inspect(|claim| claim.worked()).map(|claim| (link, claim));
    }
    Box::pin(reach(route, scope, first, |target| open(route, target))).await
}

async fn open(route: &Route, target: Arc<Target>) -> io::Result<Wire> {
    match (&target.place, target.pool.take()) {
        (Place::Replica(_), Some(link)) => Ok(link),
        (Place::Replica(endpoint), None) => {
            Ok(Wire::new(Stream::Left(tcp::connect_replica(endpoint.address).await?)))
        }
        (Place::Neighbour(neighbour), pooled) => {
            if let Some(link) = pooled {
                match ask(link, &target).await {
                    // The neighbour may only have restarted.
                    Err(error) if error.kind() != io::ErrorKind::ConnectionRefused => {}
                    answer => return answer,
                }
            }
            let stream = neighbour::greet(route, *neighbour, Carriage::Requests).await?;
            ask(Wire::new(Stream::Right(stream)), &target).await
        }
    }
}

async fn ask(mut link: Wire, target: &Target) -> io::Result<Wire> {
    let asked = Instant::now();
    write_byte(&mut link.stream, ASK).await?;
    if link.stream.read_u8().await? != RESERVED {
        target.pool.put(link);
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    target.answered_in(asked.elapsed());
    Ok(link)
}

/// The neighbour's side of [`ask`]: refuses until it can reserve a replica. `None` once the asker has gone.
pub async fn grant(route: &Route, asker: &mut Wire) -> Option<(Wire, Claim)> {
    loop {
        // An ask can arrive while the exchange before it is still watching the wire.
        let word = match asker.held().first() {
            Some(&word) => {
                asker.consume(1);
                word
            }
            None => timeout(HEAD_WAIT, asker.stream.read_u8()).await.ok()?.ok()?,
        };
        if word != ASK {
            return None;
        }
        let reserved = reserve(route, Scope::Gateway, None).await;
        write_byte(&mut asker.stream, if reserved.is_some() { RESERVED } else { REFUSED }).await.ok()?;
        if reserved.is_some() {
            return reserved;
        }
    }
}
