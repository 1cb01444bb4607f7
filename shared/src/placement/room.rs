//! What a gateway has left while a project is being placed, and LECU's resource-balance (RBA) score of it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Placement;
use crate::membership::weight;
use crate::names::{ProjectName, ServiceName};
use crate::pods::PodState;
use crate::release::Release;
use crate::spec::{Class, Group, HostPort, Service, Spec};
use crate::trust::GatewayId;
use crate::units::{Bytes, Millicores, Resources};
use crate::wire::{PodStatus, Record};

/// What a pod with no reservation weighs in the score, so that such pods spread too.
pub const NOMINAL: Resources = Resources { cpu: Millicores(50), memory: Bytes::mib(32) };

/// What a project holds on a gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    pub reserved: Resources,
    /// `reserved`, with elastic pods and with nominal amounts for pods that state none.
    pub expected: Resources,
    pub ports: Vec<HostPort>,
    pub names: BTreeSet<String>,
}

impl Claims {
    /// Of one pod for each service given.
    pub fn of<'a>(pods: impl Iterator<Item = &'a Service>) -> Self {
        let mut claims = Self::default();
        for service in pods {
            if service.class == Class::Rigid {
                claims.reserved += service.reservation;
            }
            claims.expected += service.reservation.max(NOMINAL);
            claims.ports.extend(service.engine_ports());
            claims.names.extend(service.container.name.clone());
        }
        claims
    }

    /// What a project holds on every gateway.
    pub fn of_proxy(spec: &Spec) -> Self {
        Self {
            ports: spec.services.values().flat_map(Service::proxied_ports).copied().collect(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.reserved += other.reserved;
        self.expected += other.expected;
        self.ports.extend(&other.ports);
        self.names.extend(other.names.iter().cloned());
    }
}

#[derive(Clone, Debug)]
pub struct Room<'a> {
    pub record: &'a Record,
    /// Those of jobs and other projects, and of what has been placed so far.
    pub claims: Claims,
    project: &'a ProjectName,
    copies: BTreeMap<ServiceName, u32>,
    /// Each rigid pod's, and last what is unreserved.
    slack: Vec<Resources>,
}

impl<'a> Room<'a> {
    pub fn new(record: &'a Record, project: &'a ProjectName) -> Self {
        let mut claims = record.jobs.claims();
        for (_, status) in record.projects.iter().filter(|(name, _)| *name != project) {
            claims.add(&status.claims);
        }
        let slack = [&record.load.slack[..], &[record.load.unreserved]].concat();
        Self { record, claims, project, copies: BTreeMap::new(), slack }
    }

    /// For a release's own replicas. Jobs end, so they keep none out: the gateway lets them finish first.
    pub fn for_release(record: &'a Record, release: &'a Release) -> Self {
        let mut room = Self::new(record, &release.project);
        room.claims.reserved = room.claims.reserved - record.jobs.claims().reserved;
        room.claims.add(&Claims::of_proxy(&release.spec));
        room
    }

    /// What is left once the project has its seats.
    pub fn under(record: &'a Record, release: &'a Release, placement: &Placement) -> Self {
        let mut room = Self::for_release(record, release);
        for group in release.spec.groups() {
            placement
                .seats_of(group.name)
                .filter(|seat| seat.gateway == record.id())
                .for_each(|_| room.take(&group));
        }
        room
    }

    pub fn id(&self) -> GatewayId {
        self.record.id()
    }

    pub fn copies(&self, group: &Group) -> u32 {
        self.copies.get(group.name).copied().unwrap_or(0)
    }

    pub fn unreserved(&self) -> Resources {
        self.record.profile.capacity - self.claims.reserved
    }

    pub fn take(&mut self, group: &Group) {
        if let Some(lender) = self.lender(group) {
            self.slack[lender] = self.slack[lender] - demand(group);
        }
        self.claims.add(&Claims::of(group.pods(0).map(|(_, service, _)| service)));
        *self.copies.entry(group.name.clone()).or_default() += 1;
    }

    fn lender(&self, group: &Group) -> Option<usize> {
        self.slack.iter().position(|slack| group.is_elastic() && demand(group).fits_in(*slack))
    }

    pub fn can_lend(&self, group: &Group) -> bool {
        self.lender(group).is_some()
    }

    fn states(&self, group: &Group, slot: u32) -> impl Iterator<Item = &PodState> {
        let pods = self.record.projects.get(self.project).into_iter().flat_map(|status| &status.pods);
        let is_own = move |pod: &&PodStatus| {
            group.pods(slot).any(|(name, _, index)| pod.key.service == *name && pod.key.index == index)
        };
        pods.filter(is_own).map(|pod| &pod.state)
    }

    /// Whether the gateway runs this very copy now.
    pub fn runs(&self, group: &Group, slot: u32) -> bool {
        self.states(group, slot).next().is_some()
    }

    /// Whether the copy is here, and has found no slack.
    pub fn keeps_waiting(&self, group: &Group, slot: u32) -> bool {
        self.states(group, slot).any(PodState::awaits_slack)
    }

    /// What is neither expected to be used nor in use.
    pub fn free(&self) -> Resources {
        self.record.profile.capacity - self.claims.expected.max(self.record.load.used)
    }

    /// The shares of CPU and of memory that are free, added, in thousandths. The paper's sort order is an
    /// erratum: the highest score wins.
    pub fn rba(&self) -> u64 {
        let (capacity, free) = (self.record.profile.capacity, self.free());
        let share =
            |free: u64, all: u64| (u128::from(free) * 1000).checked_div(all.into()).unwrap_or(0) as u64;
        share(free.cpu.0.into(), capacity.cpu.0.into()) + share(free.memory.0, capacity.memory.0)
    }

    /// `ready` says that the gateway needs no download.
    pub fn preference(&self, group: &Group, slot: u32, ready: bool) -> Preference {
        let has_peer = self.lender(group).map(|lender| lender + 1 < self.slack.len());
        Preference {
            suitability: (has_peer, Reverse(self.copies(group)), self.runs(group, slot), ready),
            rba: self.rba(),
            tie: weight(group.name.as_str().as_bytes(), &self.id()),
        }
    }
}

/// The higher, the better a place for one more copy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Preference {
    pub suitability: (Option<bool>, Reverse<u32>, bool, bool),
    pub rba: u64,
    tie: u64,
}

fn demand(group: &Group) -> Resources {
    group.pods(0).map(|(_, service, _)| crate::slack::demand(service)).sum()
}
