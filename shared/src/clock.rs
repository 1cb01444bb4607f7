//! The time of one round of decisions, and the earliest time at which any of them could change.

use std::cell::Cell;
use std::time::Duration;

use crate::units::Time;

#[derive(Debug)]
pub struct Clock {
    pub now: Time,
    next: Cell<Option<Time>>,
}

impl Clock {
    pub fn at(now: Time) -> Self {
        Self { now, next: Cell::new(None) }
    }

    /// Asking about a time still to come arranges to be woken then, so no deadline can be forgotten.
    pub fn reached(&self, time: Time) -> bool {
        if self.now < time {
            self.next.set(Some(self.next.get().map_or(time, |next| next.min(time))));
        }
        self.now >= time
    }

    pub fn next(&self) -> Option<Time> {
        self.next.get()
    }
}

/// Doubles the wait after each failure.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    pub failures: u32,
    until: Time,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(250);
    const LONGEST: Duration = Duration::from_secs(30);

    pub fn fail(&mut self, now: Time) {
        self.until = now + (Self::FIRST * (1 << self.failures.min(8))).min(Self::LONGEST);
        self.failures = self.failures.saturating_add(1);
    }

    pub fn is_over(&self, clock: &Clock) -> bool {
        clock.reached(self.until)
    }
}
