//! Stops containers: past the application's lock, through the gate, and out of the routes, in that order.

use std::time::Duration;

use super::round::{Progress, Round};
use super::{Container, Step, Subject, Wait};
use crate::rollout::{GateStatus, Replicas};
use crate::spec::Service;

/// A wait at the gate that is longer than this holds up no wave.
const GATE_PATIENCE: Duration = Duration::from_secs(10);

impl<'a> Round<'a, '_> {
    /// `replaced` says that another replica has taken over.
    pub fn retire(&mut self, container: &Container, replaced: bool) -> Progress {
        let (id, service, clock) = (&container.id, &container.badge.pod.service, self.scene.clock);
        if self.journal.gate.passed.contains(id) {
            return Progress::Working;
        }
        let is_ready = self.keeper.is_ready(container, self.journal);
        if container.badge.lock && is_ready && !self.scene.urgent {
            self.locks.insert(id.clone());
            if !container.unlocked {
                return Progress::Waiting(Wait::Lock(service.clone()));
            }
        }
        let (site, floor) = (self.replicas(), self.scene.paces.of(service).floor(replaced));
        let Some(watch) = self.keeper.watches.get_mut(id) else { return Progress::Working };
        if watch.is_unjudged(container, clock) {
            return Progress::Working;
        }
        if !is_ready || self.journal.gate.ask(id, service, floor, &site) {
            self.journal.gate.pass(id);
            return Progress::Working;
        }
        self.asking.insert(id.clone());
        match clock.reached(*watch.asked.get_or_insert(clock.now) + GATE_PATIENCE) {
            true => Progress::Waiting(Wait::Gate(service.clone())),
            false => Progress::Working,
        }
    }

    pub fn discard(&mut self, container: &Container, replaced: bool) -> Progress {
        if container.is_active() {
            return self.retire(container, replaced);
        }
        self.keeper.steps.take(Step::Remove(container.id.clone()), self.scene.clock);
        // One that the engine cannot remove harms nothing.
        let stuck = self.keeper.steps.error(&Subject::Container(container.id.clone())).is_some();
        if stuck { Progress::Done } else { Progress::Working }
    }

    /// A service that is gone stands by until the commit if another, perhaps itself renamed, takes over its port.
    pub fn awaits_successor(&self, container: &Container) -> bool {
        self.scene.release.filter(|release| release.generation > self.scene.committed).is_some_and(
            |release| {
                let mut ports = release.spec.services.values().flat_map(Service::proxied_ports);
                !release.spec.services.contains_key(&container.badge.pod.service)
                    && ports.any(|port| {
                        container.badge.proxied_ports.iter().any(|own| own.socket() == port.socket())
                    })
            },
        )
    }

    pub fn stop_those_that_passed(&mut self) {
        for id in self.journal.gate.passed.clone() {
            match self.scene.containers.iter().find(|container| container.id == id && container.is_active()) {
                Some(container) => {
                    if container.unlocked {
                        self.locks.insert(id.clone());
                    }
                    self.keeper.steps.take(Step::Stop(id), self.scene.clock);
                }
                None => drop(self.journal.gate.passed.remove(&id)),
            }
        }
    }

    /// Withdraws the tickets that are no longer needed, and vouches for those of the others.
    pub fn vouch(&mut self) -> GateStatus {
        self.journal.gate.tickets.retain(|id, _| self.asking.contains(id));
        for (_, watch) in self.keeper.watches.iter_mut().filter(|(id, _)| !self.asking.contains(id)) {
            watch.asked = None;
        }
        let site = self.replicas();
        self.journal.gate.status(&site)
    }

    fn replicas(&self) -> Replicas<'a> {
        let ready =
            self.scene.containers.iter().filter(|container| self.keeper.is_ready(container, self.journal));
        Replicas {
            me: self.scene.me,
            ready: ready.map(|container| (&container.id, &container.badge.pod.service)).collect(),
            others: self.scene.others.iter().map(|(record, status)| (record.id(), &status.gate)).collect(),
        }
    }
}
