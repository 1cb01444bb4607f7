//! What a gateway remembers of a project's containers, and what it must know to look after them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::health::Watch;
use super::round::Round;
use super::{Container, Pod, PodKey, Step, Steps, Subject, Wait};
use crate::clock::Clock;
use crate::digest::Digest;
use crate::names::{ContainerId, ServiceName};
use crate::release::Release;
use crate::rollout::{Gate, GateStatus, Paces};
use crate::trust::GatewayId;
use crate::units::{Bytes, Millicores, Time};
use crate::wire::{Phase, PodStatus, ProjectStatus, Record};

/// An engine that shuts down stops its containers first, and they end as if by choice.
const SHUTDOWN: Duration = Duration::from_secs(60);

/// The part that outlasts a power cut.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    pub gate: Gate,
    pub finished: Vec<Finished>,
    /// Services with data that have come up on a release that is not committed.
    pub touched: BTreeSet<ServiceName>,
}

impl Journal {
    pub fn is_finished(&self, pod: &PodKey) -> bool {
        self.finished.iter().any(|done| done.pod == *pod)
    }
}

/// A pod that ended and is not to be restarted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finished {
    pub pod: PodKey,
    pub hash: Digest,
    pub code: i64,
}

pub struct Scene<'a> {
    pub me: GatewayId,
    pub release: Option<&'a Release>,
    pub pods: &'a [Pod],
    pub containers: &'a [&'a Container],
    /// Pods that cannot be created yet.
    pub holds: &'a BTreeMap<PodKey, Wait>,
    /// The other live gateways.
    pub others: &'a [(&'a Record, &'a ProjectStatus)],
    pub paces: &'a Paces,
    /// The generation of the last committed release. Containers of later ones are on trial.
    pub committed: u64,
    /// Locks are overridden.
    pub urgent: bool,
    pub memory_available: Option<Bytes>,
    pub clock: &'a Clock,
}

#[derive(Debug)]
pub struct Outcome<'a> {
    pub phase: Phase,
    pub pods: Vec<PodStatus>,
    pub gate: GateStatus,
    /// Those that get traffic, and those that get it if the first do not answer.
    pub serving: Vec<&'a Container>,
    pub standby: Vec<&'a Container>,
    /// Containers whose applications' locks the agent should take.
    pub locks: BTreeSet<ContainerId>,
}

#[derive(Debug, Default)]
pub struct Keeper {
    pub steps: Steps,
    pub(super) watches: BTreeMap<ContainerId, Watch>,
    pub(super) finished_at: BTreeMap<PodKey, Time>,
    pub(super) tidied: bool,
    /// The CPU limit that each autoscaled container was last given.
    limits: BTreeMap<ContainerId, Millicores>,
}

impl Keeper {
    /// The steps that it decides on are left in `self.steps`.
    pub fn reconcile<'a>(&mut self, journal: &mut Journal, scene: &Scene<'a>) -> Outcome<'a> {
        Round::new(self, journal, scene).run()
    }

    pub fn finish(&mut self, subject: Subject, result: Result<(), String>, now: Time) {
        if let (Subject::Limit(container), Err(_)) = (&subject, &result) {
            self.limits.remove(container);
        }
        self.steps.finish(subject, result, now);
    }

    pub fn limit(&mut self, container: &ContainerId, cpu: Millicores, clock: &Clock) {
        self.limits.retain(|id, _| self.watches.contains_key(id));
        let subject = Subject::Limit(container.clone());
        if self.limits.get(container) != Some(&cpu) && !self.steps.is_busy(&subject) {
            self.steps.take(Step::Limit(container.clone(), cpu), clock);
            if self.steps.is_busy(&subject) {
                self.limits.insert(container.clone(), cpu);
            }
        }
    }

    pub fn is_ready(&self, container: &Container, journal: &Journal) -> bool {
        self.watches.get(&container.id).is_some_and(Watch::is_ready)
            && !journal.gate.passed.contains(&container.id)
    }

    /// The gateway has new duties. With a new release, what failed gets another chance.
    pub fn switch(&mut self, journal: &mut Journal, new_release: bool, now: Time) {
        self.tidied = false;
        if new_release {
            self.steps.forget_errors();
            self.watches.values_mut().for_each(|watch| watch.pardon(now));
            journal.finished.retain(|finished| finished.code == 0);
        }
    }

    pub fn tidy_again(&mut self) {
        self.tidied = false;
    }

    pub fn lose_engine(&mut self, journal: &mut Journal, now: Time) {
        self.watches.clear();
        let lately = |pod: &PodKey| self.finished_at.get(pod).is_some_and(|when| now - *when < SHUTDOWN);
        journal.finished.retain(|finished| !lately(&finished.pod));
    }
}
