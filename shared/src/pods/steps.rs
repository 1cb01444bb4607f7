//! What the engine's driver is asked to do. It decides nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::{Badge, Pod, PodKey};
use crate::clock::{Backoff, Clock};
use crate::names::{ContainerId, ServiceName};
use crate::routes::Neighbour;
use crate::units::{Millicores, Time};

#[derive(Clone, Debug)]
pub enum Step {
    /// With its networks and volumes.
    Create {
        pod: Pod,
        name: String,
        badge: Box<Badge>,
    },
    /// Puts its files in place first, and restores its restart policy.
    Start {
        container: ContainerId,
        pod: Pod,
    },
    /// Drains it first, and keeps the engine from restarting it.
    Stop(ContainerId),
    Remove(ContainerId),
    /// Changes its CPU limit in place.
    Limit(ContainerId, Millicores),
    /// Has the patchable paths of the pod's service lead to its contents, in one step.
    Swap(Pod),
    Signal {
        service: ServiceName,
        container: ContainerId,
        signal: String,
    },
    Rename {
        container: ContainerId,
        name: String,
    },
    /// Copies the data of these pods from their old home.
    Copy {
        pods: Vec<Pod>,
        from: Neighbour,
        number: u64,
    },
    /// Puts these pods' files in place, and removes the project's other networks, configs and secrets.
    Tidy(Vec<Pod>),
}

/// What a step works on. One step runs on each at a time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Pod(PodKey),
    Container(ContainerId),
    Limit(ContainerId),
    Patch(ServiceName),
    Move(u64),
    Project,
}

impl Step {
    pub fn subject(&self) -> Subject {
        match self {
            Self::Create { pod, .. } => Subject::Pod(pod.key.clone()),
            Self::Start { container, .. }
            | Self::Stop(container)
            | Self::Remove(container)
            | Self::Rename { container, .. } => Subject::Container(container.clone()),
            Self::Limit(container, _) => Subject::Limit(container.clone()),
            Self::Swap(pod) => Subject::Patch(pod.key.service.clone()),
            Self::Signal { service, .. } => Subject::Patch(service.clone()),
            Self::Copy { number, .. } => Subject::Move(*number),
            Self::Tidy(_) => Subject::Project,
        }
    }
}

/// The steps under way, and those that failed.
#[derive(Debug, Default)]
pub struct Steps {
    running: BTreeSet<Subject>,
    failed: BTreeMap<Subject, (Backoff, String)>,
    fresh: Vec<Step>,
}

impl Steps {
    /// Does nothing while the subject is busy or backing off.
    pub fn take(&mut self, step: Step, clock: &Clock) {
        let subject = step.subject();
        if self.failed.get(&subject).is_none_or(|(backoff, _)| backoff.is_over(clock))
            && self.running.insert(subject)
        {
            self.fresh.push(step);
        }
    }

    pub fn drain(&mut self) -> Vec<Step> {
        std::mem::take(&mut self.fresh)
    }

    pub fn is_busy(&self, subject: &Subject) -> bool {
        self.running.contains(subject)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub(super) fn finish(&mut self, subject: Subject, result: Result<(), String>, now: Time) {
        self.running.remove(&subject);
        let before = self.failed.remove(&subject);
        if let Err(error) = result {
            let mut backoff = before.map(|(backoff, _)| backoff).unwrap_or_default();
            backoff.fail(now);
            self.failed.insert(subject, (backoff, error));
        }
    }

    /// An error that has come often enough not to be a race.
    pub fn error(&self, subject: &Subject) -> Option<&str> {
        self.failed.get(subject).filter(|(backoff, _)| backoff.failures >= 3).map(|(_, error)| error.as_str())
    }

    pub(super) fn forget_errors(&mut self) {
        self.failed.clear();
    }
}
