//! Trying a route's targets until one answers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};

use super::{Claim, Route, Scope, Target};

/// How long a client waits for a replica. It covers a failover, or the gap of a stop-first update.
const HOLD: Duration = Duration::from_secs(5);
/// How long a target has to itself before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(250);
/// The pause before those that refused are asked again. It doubles, since each dial costs a handshake.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(800);

/// Returns what `open` made of the first target for which it worked, beginning with `first` if given.
pub async fn reach<T, F: Future<Output = io::Result<T>>>(
    route: &Route,
    scope: Scope,
    mut first: Option<Claim>,
    open: impl Fn(Arc<Target>) -> F,
) -> Option<(T, Claim)> {
    let deadline = Instant::now() + HOLD;
    let mut pause = FIRST_PAUSE;
    let mut attempts = FuturesUnordered::new();
    let (mut tried, mut silent) = (Vec::new(), Vec::<Arc<Target>>::new());
    loop {
        let changed = route.changed.notified();
        let next = first.take().or_else(|| route.choose(scope, &tried, None));
        let exhausted = next.is_none();
        if let Some(claim) = next {
            tried.push(claim.clone());
            silent.push(claim.clone());
            let opening = open(claim.clone());
            attempts.push(async move { (opening.await, claim) });
        } else if scope == Scope::Gateway && attempts.is_empty() {
            return None;
        }

        let wake = deadline.min(Instant::now() + if exhausted { pause } else { HEAD_START });
        tokio::select! {
            biased;
            Some((opened, claim)) = attempts.next() => match opened {
                Ok(opened) => {
                    claim.worked();
                    return Some((opened, claim));
                }
                Err(error) => {
                    tracing::trace!(route = ?route.key, %error, "a target did not take a client");
                    claim.failed();
                    silent.retain(|target| !Arc::ptr_eq(target, &claim));
                }
            },
            () = sleep_until(wake) => {
                silent.iter().for_each(|target| target.failed());
                if wake == deadline {
                    return None;
                }
                if exhausted {
                    tried.clone_from(&silent);
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
            }
            () = changed => {}
        }
    }
}
