//! Idle connections to one target.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until};

use super::HEAD_WAIT;
use super::wire::Wire;
use crate::balance::Place;

/// Shorter than servers commonly keep an idle connection, so that a request does not cross its closing.
const REPLICA_IDLE: Duration = Duration::from_secs(1);
const NEIGHBOUR_IDLE: Duration = HEAD_WAIT.saturating_sub(Duration::from_secs(10));

pub struct Pool {
    idle_limit: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// With their expiry, oldest first.
    idle: VecDeque<(Instant, Wire)>,
    sweeping: bool,
    closed: bool,
}

impl Pool {
    pub fn new(place: &Place) -> Self {
        let idle_limit = match place {
            Place::Replica(_) => REPLICA_IDLE,
            Place::Neighbour(_) => NEIGHBOUR_IDLE,
        };
        Self { idle_limit, state: Mutex::default() }
    }

    /// Takes the latest, so that a surplus expires.
    pub(super) fn take(&self) -> Option<Wire> {
        let idle = &mut self.state.lock().idle;
        std::iter::from_fn(|| idle.pop_back()).find_map(|(_, mut link)| link.is_idle().then_some(link))
    }

    pub(super) fn put(self: &Arc<Self>, link: Wire) {
        let mut state = self.state.lock();
        if state.closed {
            return;
        }
        state.idle.push_back((Instant::now() + self.idle_limit, link));
        if !std::mem::replace(&mut state.sweeping, true)
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(sweep(Arc::downgrade(self)));
        }
    }

    pub fn close(&self) {
        *self.state.lock() = State { closed: true, ..State::default() };
    }

    /// Closes what has expired, and says when the next will.
    fn expire(&self) -> Option<Instant> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        while state.idle.pop_front_if(|(expiry, _)| *expiry <= now).is_some() {}
        let next = state.idle.front().map(|(expiry, _)| *expiry);
        state.sweeping = next.is_some();
        next
    }
}

/// Ends when the pool is empty, so that an idle proxy has no timer.
async fn sweep(pool: Weak<Pool>) {
    while let Some(next) = pool.upgrade().and_then(|pool| pool.expire()) {
        sleep_until(next).await;
    }
}
