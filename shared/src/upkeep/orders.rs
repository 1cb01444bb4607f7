//! What an operator signs for the gateways themselves. Each version holds everything, and the latest wins.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::trust::{Document, GatewayId, PublicKey, Signed, Site, Unchecked};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Orders {
    pub site: PublicKey,
    pub generation: u64,
    pub drained: BTreeMap<GatewayId, Drain>,
    /// Counts the times that an upgrade was begun, resumed or cancelled. Each clears the halts before it.
    pub round: u64,
    pub upgrade: Option<Upgrade>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Drain {
    /// It waits for no application's lock.
    pub urgent: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upgrade {
    /// Random, so that two operators' upgrades are not taken for one.
    pub id: u64,
    /// It never changes, so that a position in it means the same to all.
    pub route: Vec<GatewayId>,
    pub skipped: BTreeSet<GatewayId>,
    /// Gateways that are down with the operator's knowledge. Every other must be up for one to go down.
    pub absent: BTreeSet<GatewayId>,
    /// The operator was told that the site has no broker while this gateway is down.
    pub sole_broker: Option<GatewayId>,
    /// For running jobs to end.
    pub grace: Duration,
    /// For a gateway to come back, and to be healthy.
    pub patience: Duration,
    /// It waits for no window and no lock.
    pub urgent: bool,
}

impl Document for Orders {
    const PURPOSE: &str = "orders";
}

/// Later generations win, and ties break by hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OrdersId {
    pub generation: u64,
    digest: Digest,
}

impl Signed<Orders> {
    pub fn id(&self) -> OrdersId {
        OrdersId { generation: self.generation, digest: self.digest() }
    }
}

impl Orders {
    /// The next generation, with nothing changed yet.
    pub fn after(held: Option<&Self>, site: &Site) -> Self {
        let first =
            || Self { site: site.id(), generation: 0, drained: BTreeMap::new(), round: 0, upgrade: None };
        let orders = held.cloned().unwrap_or_else(first);
        Self { generation: orders.generation.saturating_add(1), ..orders }
    }

    /// Keeps `offered` if an operator signed it for this site, and it is newer.
    pub fn adopt(held: &mut Option<Signed<Self>>, site: &Site, offered: Unchecked) {
        let is_next = |offered: &Signed<Self>| {
            offered.site == site.id() && held.as_ref().is_none_or(|held| held.id() < offered.id())
        };
        if let Some(offered) = site.open(offered).ok().filter(is_next) {
            *held = Some(offered);
        }
    }

    /// Begins, changes or cancels an upgrade.
    pub fn set_upgrade(&mut self, upgrade: Option<Upgrade>) {
        (self.round, self.upgrade) = (self.generation, upgrade);
    }
}

/// How many gateways of an upgrade's route are behind it. It only grows, so any copy of it can be believed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Passed {
    pub upgrade: u64,
    pub count: usize,
}

impl Upgrade {
    pub fn passed(&self, reports: impl IntoIterator<Item = Option<Passed>>) -> Passed {
        let counts = reports.into_iter().flatten().filter(|passed| passed.upgrade == self.id);
        Passed { upgrade: self.id, count: counts.map(|passed| passed.count).max().unwrap_or(0) }
    }

    /// The gateways that are still to be upgraded, with their positions. It is the first one's turn.
    pub fn ahead(&self, passed: Passed) -> impl Iterator<Item = (usize, GatewayId)> {
        let rest = self.route.iter().copied().enumerate().skip(passed.count);
        rest.filter(|(_, gateway)| !self.skipped.contains(gateway))
    }
}
