//! One place that a route's traffic can go, and what has been seen of it.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use covey_shared::routes::{Endpoint, Neighbour};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Load, Loads};
use crate::http::Pool;

/// How long a target that failed is asked last.
const SUSPICION: Duration = Duration::from_secs(2);
/// How long a round trip is believed. A far neighbour then gets a client, and so is measured again.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq)]
pub enum Place {
    Replica(Endpoint),
    Neighbour(Neighbour),
}

pub struct Target {
    pub place: Place,
    pub pool: Arc<Pool>,
    load: Arc<Load>,
    seen: Mutex<Seen>,
    retired: CancellationToken,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Seen {
    suspect_until: Option<Instant>,
    round_trip: Option<(Duration, Instant)>,
}

impl Seen {
    pub fn is_suspect(&self) -> bool {
        self.suspect_until.is_some_and(|until| Instant::now() < until)
    }

    pub fn round_trip(&self) -> Option<Duration> {
        self.round_trip.filter(|(_, measured)| measured.elapsed() < MEMORY).map(|(time, _)| time)
    }
}

impl Target {
    pub(super) fn new(place: Place, loads: &mut Loads) -> Self {
        let load = match &place {
            Place::Replica(endpoint) => loads.get_or_add(&endpoint.container),
            Place::Neighbour(_) => Arc::default(),
        };
        let pool = Arc::new(Pool::new(&place));
        Self { place, pool, load, seen: Mutex::default(), retired: CancellationToken::new() }
    }

    pub fn is_replica(&self) -> bool {
        matches!(self.place, Place::Replica(_))
    }

    pub(super) fn in_flight(&self) -> usize {
        self.load.in_flight()
    }

    pub(super) fn seen(&self) -> Seen {
        *self.seen.lock()
    }

    pub fn failed(&self) {
        self.seen.lock().suspect_until = Some(Instant::now() + SUSPICION);
    }

    pub fn worked(&self) {
        self.seen.lock().suspect_until = None;
    }

    /// Falls at once and rises slowly: a busy moment lengthens a round trip, and nothing shortens one.
    pub fn answered_in(&self, time: Duration) {
        let mut seen = self.seen.lock();
        let smooth = seen.round_trip().map_or(time, |known| time.min((known * 7 + time) / 8));
        seen.round_trip = Some((smooth, Instant::now()));
    }

    pub(super) fn claim(self: &Arc<Self>) -> Claim {
        // Until it has worked again, one client at a time finds out whether it does.
        if let Some(until) = &mut self.seen.lock().suspect_until {
            let now = Instant::now();
            if *until <= now {
                *until = now + SUSPICION;
            }
        }
        self.load.begin();
        Claim(self.clone())
    }

    pub(super) fn retire(&self) {
        self.retired.cancel();
        self.pool.close();
    }

    /// Returns once the target has left the table.
    pub async fn retired(&self) {
        self.retired.cancelled().await;
    }
}

/// A connection, request or session in flight to a target. A drain waits for it to be dropped.
pub struct Claim(Arc<Target>);

impl Deref for Claim {
    type Target = Arc<Target>;

    fn deref(&self) -> &Arc<Target> {
        &self.0
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.load.end();
    }
}
