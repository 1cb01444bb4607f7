//! Where a gateway gets a blob: from a neighbour that has it, or from outside if the choice falls on it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::membership::weight;
use crate::spec::{Layer, Origin};
use crate::trust::GatewayId;
use crate::units::Bytes;
use crate::wire::Record;

/// Failures after which a source is passed over.
const TRIES: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Source {
    Neighbour(GatewayId),
    /// A neighbour that can be reached only through a broker.
    Relay(GatewayId),
    Registry,
    Operator,
    /// The gateway rebuilds it itself.
    Delta,
}

impl Source {
    pub fn is_outside(self) -> bool {
        matches!(self, Self::Registry | Self::Operator)
    }
}

/// What a gateway tells the site of its blobs, by the prefixes of their digests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stock {
    pub held: BTreeSet<u64>,
    /// Coming from outside, or from a delta. Neighbours can follow these as they arrive.
    pub arriving: BTreeSet<u64>,
    /// Those that it needs, and would fetch or rebuild for the site.
    pub wanted: BTreeSet<u64>,
    /// It takes a share of the uplink's rate.
    pub is_downloading: bool,
}

impl Stock {
    pub fn offers(&self, blob: Digest) -> bool {
        self.held.contains(&blob.prefix()) || self.arriving.contains(&blob.prefix())
    }

    /// As it was pushed, or as the tar that a delta gave.
    pub fn holds_layer(&self, layer: &Layer) -> bool {
        [layer.blob.digest, layer.diff_id].iter().any(|digest| self.held.contains(&digest.prefix()))
    }
}

/// Bytes per second from each source, as last measured.
#[derive(Clone, Debug, Default)]
pub struct Rates(BTreeMap<Source, u64>);

impl Rates {
    /// Less says more about the round trip than about the rate.
    const ENOUGH: Bytes = Bytes::mib(1);
    /// A neighbour that has not been tried is taken for Fast Ethernet, so that it does get tried.
    const NEIGHBOUR: u64 = 12_000_000;
    const DELTA: u64 = 8_000_000;

    pub fn measure(&mut self, source: Source, bytes: Bytes, time: Duration) {
        if bytes >= Self::ENOUGH {
            self.0.insert(source, (bytes.0 as f64 / time.as_secs_f64().max(0.001)) as u64);
        }
    }

    /// `None` until a download has been timed.
    pub fn fastest(&self) -> Option<Bytes> {
        self.0.iter().filter(|(source, _)| **source != Source::Delta).map(|(_, rate)| Bytes(*rate)).max()
    }

    pub fn of(&self, source: Source) -> u64 {
        self.0.get(&source).copied().unwrap_or(if source == Source::Delta {
            Self::DELTA
        } else {
            Self::NEIGHBOUR
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Failures(BTreeMap<Source, u32>);

impl Failures {
    pub fn count(&mut self, source: Source) {
        *self.0.entry(source).or_default() += 1;
    }

    pub fn rules_out(&self, source: Source) -> bool {
        self.0.get(&source).is_some_and(|count| *count >= TRIES)
    }

    pub fn forgive(&mut self, source: Source) {
        self.0.remove(&source);
    }

    /// Gives every neighbour another chance.
    pub fn forgive_neighbours(&mut self) {
        self.0.retain(|source, _| source.is_outside());
    }
}

pub fn outside(origin: &Origin) -> Source {
    match origin {
        Origin::Registry { .. } => Source::Registry,
        Origin::Operator => Source::Operator,
    }
}

pub struct Seeker<'a> {
    pub me: GatewayId,
    pub others: &'a [&'a Record],
    /// Gateways that may want the blob once they hear of the plan.
    pub expected: &'a [GatewayId],
    pub failures: &'a Failures,
    pub rates: &'a Rates,
}

/// `None` while another gateway is due to fetch it.
pub fn choose_source(blob: Digest, origin: Option<&Origin>, seeker: &Seeker) -> Option<Source> {
    let Seeker { me, others, expected, failures, rates } = *seeker;
    let holders: Vec<_> =
        others.iter().filter(|record| record.stock.offers(blob)).map(|record| record.id()).collect();
    let usable = |way: fn(GatewayId) -> Source| {
        let usable = holders.iter().filter(|holder| !failures.rules_out(way(**holder)));
        // Among those of like speed each seeker ranks its own way, which spreads the load.
        let rank = |holder: &&GatewayId| {
            (rates.of(way(**holder)).checked_ilog2(), weight(&[blob.0, me.0].concat(), holder))
        };
        usable.max_by_key(rank).map(|holder| way(*holder))
    };
    if let Some(neighbour) = usable(Source::Neighbour) {
        return Some(neighbour);
    }
    let outside = outside(origin?);
    if !holders.is_empty() {
        // A broker may be outside too, so a relay can cost the uplink twice.
        let registry_works = outside == Source::Registry && !failures.rules_out(outside);
        return Some(usable(Source::Relay).filter(|_| !registry_works).unwrap_or(outside));
    }
    let willing =
        others.iter().filter(|record| record.stock.wanted.contains(&blob.prefix())).map(|record| record.id());
    let candidates =
        willing.chain(expected.iter().copied()).chain((!failures.rules_out(outside)).then_some(me));
    candidates
        .max_by_key(|candidate| weight(&blob.0, candidate))
        .is_none_or(|chosen| chosen == me)
        .then_some(outside)
}
