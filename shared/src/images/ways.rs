//! The cheapest way to a layer: the store, a delta, a neighbour's result of one, or the layer as it was pushed.

use super::{Fetches, Source};
use crate::clock::Clock;
use crate::spec::{Blob, Delta, Layer, Origin};
use crate::wire::Record;

#[derive(Debug, PartialEq)]
pub enum Way<'a> {
    Rebuild(&'a Delta),
    /// A neighbour has rebuilt this tar, or is about to.
    Follow(Blob),
    /// The layer's own blob. The delta, if there is one, is out of reach for now and is still tried.
    Whole(Option<&'a Delta>),
}

impl Fetches {
    /// As it was pushed, or as the tar that a delta gave.
    pub fn holds_layer(&self, layer: &Layer) -> bool {
        self.held.contains_key(&layer.blob.digest) || self.held.contains_key(&layer.diff_id)
    }

    /// For a layer that is not here. `unheard` says that some gateways have not heard of the plan yet.
    pub fn way<'a>(
        &mut self,
        layer: &Layer,
        deltas: &'a [Delta],
        others: &[&Record],
        unheard: bool,
        clock: &Clock,
    ) -> Way<'a> {
        let deltas = deltas.iter().filter(|delta| delta.tar.digest == layer.diff_id);
        let Some(tar) = deltas.clone().next().map(|delta| delta.tar) else { return Way::Whole(None) };
        let usable = deltas.filter(|delta| delta.bases.iter().all(|base| self.holds_layer(base)));
        let delta = usable.min_by_key(|delta| (!self.holds(&delta.patch), delta.patch.size));
        let is_out_of_reach = delta.is_some_and(|delta| self.is_out_of_reach(delta));

        let rates = self.rates.clone();
        let attempt = self.attempt(tar, clock.now);
        let delta = delta.filter(|_| !attempt.failures.rules_out(Source::Delta));
        let neighbours =
            others.iter().filter(|record| !attempt.failures.rules_out(Source::Neighbour(record.id())));
        let prefix = tar.digest.prefix();
        let is_sooner = |record: &&Record| {
            record.stock.held.contains(&prefix)
                && rates.of(Source::Neighbour(record.id())) > rates.of(Source::Delta)
        };
        let will_have =
            |record: &&Record| record.stock.offers(tar.digest) || record.stock.wanted.contains(&prefix);
        let has_whole = others.iter().any(|record| record.stock.offers(layer.blob.digest));
        let way = match (attempt.active, delta) {
            (Some(Source::Neighbour(_)), _) => Way::Follow(tar),
            (None, Some(_)) if neighbours.clone().any(is_sooner) => Way::Follow(tar),
            (_, Some(delta)) if !is_out_of_reach => Way::Rebuild(delta),
            _ if has_whole => Way::Whole(None),
            _ if neighbours.clone().any(will_have) || (unheard && attempt.is_patient(clock)) => {
                Way::Follow(tar)
            }
            _ => Way::Whole(delta),
        };
        attempt.volunteer = matches!(way, Way::Rebuild(_));
        way
    }

    /// A broken uplink is no reason to want the whole layer, but an operator who has left is.
    fn is_out_of_reach(&self, delta: &Delta) -> bool {
        self.attempts.get(&delta.patch.digest).filter(|_| !self.holds(&delta.patch)).is_some_and(|attempt| {
            match delta.origin {
                Origin::Registry { .. } => attempt.setback.as_ref().is_some_and(|setback| setback.lasting),
                Origin::Operator => {
                    attempt.failures.rules_out(Source::Operator)
                        && attempt.active.is_none_or(Source::is_outside)
                }
            }
        })
    }

    /// True if the rebuilding of a tar should start now. One runs at a time, to bound memory.
    pub fn rebuild(&mut self, delta: &Delta, clock: &Clock) -> bool {
        let is_free = self.holds(&delta.patch)
            && self.attempts.values().all(|attempt| attempt.active != Some(Source::Delta));
        let attempt = self.attempt(delta.tar, clock.now);
        let starts = is_free && attempt.active.is_none() && attempt.backoff.is_over(clock);
        if starts {
            attempt.start(Source::Delta, true, clock.now);
        }
        starts
    }
}
