//! The blobs that a gateway holds, and its attempts at those that it lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Failures, Rates, Seeker, Source, Stock, choose_source, outside};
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
    /// `None` for what only neighbours can have.
    pub origin: Option<&'a Origin>,
    pub expected: &'a [GatewayId],
    /// False outside the download window or the budget, or without the registry's credentials.
    pub may_go_outside: bool,
}

#[derive(Debug, Default)]
pub(super) struct Attempt {
    size: Bytes,
    since: Time,
    pub active: Option<Source>,
    /// When the present try began, if its pace is the source's own and not that of a download behind it.
    timed_from: Option<Time>,
    have: Bytes,
    /// How much there was at the last failure.
    failed_at: Bytes,
    pub failures: Failures,
    pub backoff: Backoff,
    pub setback: Option<Setback>,
    pub volunteer: bool,
    wanted: bool,
}

impl Attempt {
    pub fn is_patient(&self, clock: &Clock) -> bool {
        !clock.reached(self.since + PATIENCE)
    }

    pub fn start(&mut self, source: Source, is_timed: bool, now: Time) {
        (self.active, self.timed_from) = (Some(source), is_timed.then_some(now));
    }
}

#[derive(Debug, Default)]
pub struct Fetches {
    pub(super) held: BTreeMap<Digest, Bytes>,
    pub(super) attempts: BTreeMap<Digest, Attempt>,
    pub(super) rates: Rates,
}

impl Fetches {
    pub fn held(&self) -> &BTreeMap<Digest, Bytes> {
        &self.held
    }

    pub fn set_held(&mut self, held: BTreeMap<Digest, Bytes>) {
        self.held = held;
    }

    pub fn retain(&mut self, keep: &BTreeSet<Digest>) {
        self.held.retain(|blob, _| keep.contains(blob));
    }

    pub fn holds(&self, blob: &Blob) -> bool {
        self.held.contains_key(&blob.digest)
    }

    pub fn is_idle(&self) -> bool {
        self.attempts.is_empty()
    }

    /// Whether anything has asked for a blob in this round so far.
    pub fn is_in_demand(&self) -> bool {
        self.attempts.values().any(|attempt| attempt.wanted)
    }

    /// Per second.
    pub fn link(&self) -> Option<Bytes> {
        self.rates.fastest()
    }

    /// What has yet to come.
    pub fn queued(&self) -> Bytes {
        self.attempts.values().map(|attempt| attempt.size - attempt.have).sum()
    }

    /// For a blob with no source outside: once every holder has failed, each gets another chance.
    pub fn start_over(&mut self, blob: &Blob, holders: &[&Record]) {
        if let Some(Attempt { failures, .. }) = self.attempts.get_mut(&blob.digest)
            && holders.iter().all(|holder| failures.rules_out(Source::Relay(holder.id())))
        {
            failures.forgive_neighbours();
        }
    }

    pub fn setback(&self, blob: &Blob) -> Option<&Setback> {
        self.attempts.get(&blob.digest)?.setback.as_ref()
    }

    /// What getting this blob would add to the uplink's meter, with the downloads under way here.
    pub fn cost(&self, blob: &Blob) -> Bytes {
        let others = self.attempts.iter().filter(|(digest, attempt)| {
            **digest != blob.digest && attempt.active.is_some_and(Source::is_outside)
        });
        let counted = self.attempts.get(&blob.digest).map_or(Bytes(0), |attempt| attempt.failed_at);
        others.map(|(_, attempt)| attempt.size - attempt.failed_at).sum::<Bytes>() + (blob.size - counted)
    }

    /// Keeps it for this round.
    pub(super) fn attempt(&mut self, blob: Blob, now: Time) -> &mut Attempt {
        let attempt = self.attempts.entry(blob.digest).or_insert_with(|| Attempt {
            size: blob.size,
            since: now,
            ..Attempt::default()
        });
        attempt.wanted = true;
        attempt
    }

    /// Called in each round for each missing blob. Says where to fetch it from, if that should start now.
    pub fn want(&mut self, want: &Want, me: GatewayId, others: &[&Record], clock: &Clock) -> Option<Source> {
        let active: Vec<_> = self.attempts.values().filter_map(|attempt| attempt.active).collect();
        let rates = self.rates.clone();
        let attempt = self.attempt(want.blob, clock.now);
        attempt.volunteer = want
            .origin
            .is_some_and(|origin| want.may_go_outside && !attempt.failures.rules_out(outside(origin)));
        if attempt.active.is_some() || active.len() >= AT_ONCE || !attempt.backoff.is_over(clock) {
            return None;
        }
        let expected =
            if !want.expected.is_empty() && attempt.is_patient(clock) { want.expected } else { &[] };
        let seeker = Seeker { me, others, expected, failures: &attempt.failures, rates: &rates };
        let source = choose_source(want.blob.digest, want.origin, &seeker)?;
        let from_outside = active.iter().filter(|source| source.is_outside()).count();
        if source.is_outside() && (!want.may_go_outside || from_outside >= FROM_OUTSIDE_AT_ONCE) {
            return None;
        }
        let holds_all = |record: &&Record| {
            source == Source::Neighbour(record.id()) && record.stock.held.contains(&want.blob.digest.prefix())
        };
        attempt.start(source, others.iter().any(holds_all), clock.now);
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

    /// Returns the bytes that this try took from the uplink.
    pub fn finish(&mut self, blob: Digest, result: Result<(), Setback>, now: Time) -> Bytes {
        let Some(attempt) = self.attempts.get_mut(&blob) else { return Bytes(0) };
        let Some(source) = attempt.active.take() else { return Bytes(0) };
        let gained = if result.is_ok() { attempt.size } else { attempt.have } - attempt.failed_at;
        if let Some(start) = attempt.timed_from {
            self.rates.measure(source, gained, now - start);
        }
        match result {
            Ok(()) => {
                self.held.insert(blob, attempt.size);
                self.attempts.remove(&blob);
            }
            Err(mut setback) => {
                // A flaky uplink breaks the fetcher's download and every follower's. None of them is at fault.
                if gained > Bytes(0) {
                    (attempt.failed_at, attempt.backoff) = (attempt.have, Backoff::default());
                    attempt.failures.forgive(source);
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
        }
        if source.is_outside() { gained } else { Bytes(0) }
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
            held: self.held.keys().map(Digest::prefix).collect(),
            arriving: attempts(|attempt| {
                attempt.active.is_some_and(|source| source.is_outside() || source == Source::Delta)
            }),
            wanted: attempts(|attempt| attempt.volunteer),
            is_downloading: self
                .attempts
                .values()
                .any(|attempt| attempt.active.is_some_and(Source::is_outside)),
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
