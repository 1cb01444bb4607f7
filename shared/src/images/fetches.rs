//! The blobs that a gateway holds, and its attempts at those that it lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Failures, Seeker, Source, Stock, choose_source, outside};
use crate::clock::{Backoff, Clock};
use crate::digest::Digest;
use crate::spec::{Blob, Origin};
use crate::trust::GatewayId;
use crate::units::{Bytes, Time};
use crate::wire::{Progress, Record};

/// Parallel downloads starve each other on a thin link; a second one only hides round trips.
const FROM_OUTSIDE_AT_ONCE: usize = 2;
const AT_ONCE: usize = 6;
/// How long a gateway that has not heard of the plan is waited for.
const PATIENCE: Duration = Duration::from_secs(10);

/// Why slow work failed.
#[derive(Clone, Debug, PartialEq)]
pub struct Setback {
    pub reason: String,
    /// Trying again will not help until somebody acts.
    pub lasting: bool,
}

pub struct Want<'a> {
    pub blob: Blob,
    pub origin: &'a Origin,
    pub expected: &'a [GatewayId],
    /// False outside the download window, or without the registry's credentials.
    pub may_go_outside: bool,
}

#[derive(Debug, Default)]
struct Attempt {
    since: Time,
    active: Option<Source>,
    have: Bytes,
    /// How much there was at the last failure.
    failed_at: Bytes,
    failures: Failures,
    backoff: Backoff,
    setback: Option<Setback>,
    volunteer: bool,
    wanted: bool,
}

#[derive(Debug, Default)]
pub struct Fetches {
    held: BTreeSet<Digest>,
    attempts: BTreeMap<Digest, Attempt>,
}

impl Fetches {
    pub fn set_held(&mut self, held: BTreeSet<Digest>) {
        self.held = held;
    }

    pub fn retain(&mut self, keep: &BTreeSet<Digest>) {
        self.held.retain(|blob| keep.contains(blob));
    }

    pub fn holds(&self, blob: &Blob) -> bool {
        self.held.contains(&blob.digest)
    }

    pub fn setback(&self, blob: &Blob) -> Option<&Setback> {
        self.attempts.get(&blob.digest)?.setback.as_ref()
    }

    /// Called in each round for each missing blob. Says where to fetch it from, if that should start now.
    pub fn want(&mut self, want: &Want, me: GatewayId, others: &[&Record], clock: &Clock) -> Option<Source> {
        let active: Vec<_> = self.attempts.values().filter_map(|attempt| attempt.active).collect();
        let attempt = self
            .attempts
            .entry(want.blob.digest)
            .or_insert_with(|| Attempt { since: clock.now, ..Attempt::default() });
        attempt.wanted = true;
        attempt.volunteer = want.may_go_outside && !attempt.failures.rules_out(outside(want.origin));
        if attempt.active.is_some() || active.len() >= AT_ONCE || !attempt.backoff.is_over(clock) {
            return None;
        }
        let expected = if want.expected.is_empty() || clock.reached(attempt.since + PATIENCE) {
            &[]
        } else {
            want.expected
        };
        let seeker = Seeker { me, others, expected, failures: &attempt.failures };
        let source = choose_source(want.blob.digest, want.origin, &seeker)?;
        let from_outside = active.iter().filter(|source| source.is_outside()).count();
        if source.is_outside() && (!want.may_go_outside || from_outside >= FROM_OUTSIDE_AT_ONCE) {
            return None;
        }
        attempt.active = Some(source);
        Some(source)
    }

    /// Ends a round. Returns the fetches to call off: nothing wants the blob, or its source is gone.
    pub fn sweep(&mut self, is_live: impl Fn(&GatewayId) -> bool) -> Vec<Digest> {
        let in_vain = |attempt: &Attempt| match attempt.active {
            Some(Source::Neighbour(holder) | Source::Relay(holder)) if !is_live(&holder) => true,
            active => active.is_some() && !attempt.wanted,
        };
        let cancelled =
            self.attempts.iter().filter(|(_, attempt)| in_vain(attempt)).map(|(blob, _)| *blob).collect();
        self.attempts.retain(|_, attempt| std::mem::take(&mut attempt.wanted) || attempt.active.is_some());
        cancelled
    }

    /// True if that ends a setback.
    pub fn advance(&mut self, blob: Digest, have: Bytes) -> bool {
        self.attempts.get_mut(&blob).is_some_and(|attempt| {
            attempt.have = have;
            attempt.setback.take_if(|_| have > attempt.failed_at).is_some()
        })
    }

    pub fn finish(&mut self, blob: Digest, result: Result<(), Setback>, now: Time) {
        let Err(mut setback) = result else {
            self.attempts.remove(&blob);
            self.held.insert(blob);
            return;
        };
        let Some(attempt) = self.attempts.get_mut(&blob) else { return };
        let Some(source) = attempt.active.take() else { return };
        if attempt.have > attempt.failed_at {
            (attempt.failed_at, attempt.backoff) = (attempt.have, Backoff::default());
        }
        attempt.failures.count(source);
        attempt.backoff.fail(now);
        if source.is_outside() && attempt.backoff.failures.is_multiple_of(4) {
            attempt.failures.forgive_neighbours();
        }
        // One refusal may be a registry's hiccup.
        setback.lasting &= attempt.failures.rules_out(source);
        attempt.setback = Some(setback);
    }

    /// A new release deserves a fresh try.
    pub fn forget_setbacks(&mut self) {
        self.attempts.retain(|_, attempt| attempt.active.is_some());
    }

    pub fn stock(&self) -> Stock {
        let attempts = |keep: fn(&Attempt) -> bool| {
            self.attempts.iter().filter(|(_, attempt)| keep(attempt)).map(|(blob, _)| blob.prefix()).collect()
        };
        Stock {
            held: self.held.iter().map(Digest::prefix).collect(),
            arriving: attempts(|attempt| attempt.active.is_some_and(Source::is_outside)),
            wanted: attempts(|attempt| attempt.volunteer),
        }
    }

    pub fn progress(&self, blobs: &BTreeSet<Blob>) -> Progress {
        let attempt = |blob: &Blob| self.attempts.get(&blob.digest);
        let have = |blob: &Blob| {
            if self.holds(blob) { blob.size } else { attempt(blob).map_or(Bytes(0), |at| at.have) }
        };
        Progress {
            have: blobs.iter().map(have).sum(),
            total: blobs.iter().map(|blob| blob.size).sum(),
            sources: blobs.iter().filter_map(|blob| attempt(blob)?.active).collect(),
        }
    }
}
