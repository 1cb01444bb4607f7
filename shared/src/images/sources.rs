//! Where a gateway gets a blob: from a neighbour that has it, or from outside if the choice falls on it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::membership::weight;
use crate::spec::Origin;
use crate::trust::GatewayId;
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
    /// Coming from outside. Neighbours can follow these as they arrive.
    pub arriving: BTreeSet<u64>,
    /// Those that it needs, and would fetch for the site.
    pub wanted: BTreeSet<u64>,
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
}

/// `None` while another gateway is due to fetch it.
pub fn choose_source(blob: Digest, origin: &Origin, seeker: &Seeker) -> Option<Source> {
    let Seeker { me, others, expected, failures } = *seeker;
    let (prefix, outside) = (blob.prefix(), outside(origin));
    let has =
        |record: &Record| record.stock.held.contains(&prefix) || record.stock.arriving.contains(&prefix);
    let holders: Vec<_> = others.iter().filter(|record| has(record)).map(|record| record.id()).collect();
    let usable = |way: fn(GatewayId) -> Source| {
        let usable = holders.iter().filter(|holder| !failures.rules_out(way(**holder)));
        // Each seeker ranks the holders its own way, which spreads the load.
        usable.max_by_key(|holder| weight(&[blob.0, me.0].concat(), holder)).map(|holder| way(*holder))
    };
    if let Some(neighbour) = usable(Source::Neighbour) {
        return Some(neighbour);
    }
    if !holders.is_empty() {
        // A broker may be outside too, so a relay can cost the uplink twice.
        let registry_works = outside == Source::Registry && !failures.rules_out(outside);
        return Some(usable(Source::Relay).filter(|_| !registry_works).unwrap_or(outside));
    }
    let willing =
        others.iter().filter(|record| record.stock.wanted.contains(&prefix)).map(|record| record.id());
    let candidates =
        willing.chain(expected.iter().copied()).chain((!failures.rules_out(outside)).then_some(me));
    candidates
        .max_by_key(|candidate| weight(&blob.0, candidate))
        .is_none_or(|chosen| chosen == me)
        .then_some(outside)
}
