//! The gate for every voluntary stop of a ready replica.
//!
//! A replica that wants to stop takes a Lamport ticket. Another vouches for it only while it is ready and holds
//! no earlier ticket, and only after its counter has durably passed that ticket. Of the replicas that are down,
//! take the one with the latest ticket: none of its vouchers can be down, so the floor holds with no clocks and
//! no agreed membership. The caller must store the gate before it publishes the gate's status.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::names::{ContainerId, ServiceName};
use crate::trust::GatewayId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    pub counter: u64,
    pub tickets: BTreeMap<ContainerId, Ticket>,
    /// Replicas that have passed. They are ready no more, and stop even if the reason goes away.
    pub passed: BTreeSet<ContainerId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub service: ServiceName,
    pub number: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GateStatus {
    pub tickets: Vec<Ticket>,
    /// For each ticket of another gateway, how many replicas here vouch for it.
    pub vouchers: BTreeMap<(GatewayId, u64), u32>,
}

/// The site as the gate sees it.
pub struct Replicas<'a> {
    pub me: GatewayId,
    /// The ready replicas on this gateway.
    pub ready: Vec<(&'a ContainerId, &'a ServiceName)>,
    /// The other live gateways.
    pub others: Vec<(GatewayId, &'a GateStatus)>,
}

impl Gate {
    /// Takes a ticket if need be. True once `floor` other replicas vouch for it.
    pub fn ask(&mut self, replica: &ContainerId, service: &ServiceName, floor: u32, site: &Replicas) -> bool {
        let ticket = self.tickets.entry(replica.clone()).or_insert_with(|| {
            self.counter = self.counter.saturating_add(1);
            Ticket { service: service.clone(), number: self.counter }
        });
        let ticket = ticket.clone();
        let theirs =
            site.others.iter().filter_map(|(_, status)| status.vouchers.get(&(site.me, ticket.number)));
        theirs.fold(self.vouchers(site.me, &ticket, site), |sum, count| sum.saturating_add(*count)) >= floor
    }

    pub fn pass(&mut self, replica: &ContainerId) {
        self.tickets.remove(replica);
        self.passed.insert(replica.clone());
    }

    /// Vouches for the tickets of the others.
    pub fn status(&mut self, site: &Replicas) -> GateStatus {
        let mut vouchers = BTreeMap::new();
        for (gateway, status) in &site.others {
            for ticket in &status.tickets {
                let count = self.vouchers(*gateway, ticket, site);
                if count > 0 {
                    self.counter = self.counter.max(ticket.number);
                    vouchers.insert((*gateway, ticket.number), count);
                }
            }
        }
        GateStatus { tickets: self.tickets.values().cloned().collect(), vouchers }
    }

    fn vouchers(&self, asker: GatewayId, ticket: &Ticket, site: &Replicas) -> u32 {
        let vouches = |replica: &ContainerId| {
            !self.passed.contains(replica)
                && self.tickets.get(replica).is_none_or(|own| (own.number, site.me) > (ticket.number, asker))
        };
        site.ready.iter().filter(|(replica, service)| **service == ticket.service && vouches(replica)).count()
            as u32
    }
}
