//! What state each pod is in, judged from its container, and which containers get traffic.

use super::health::Watch;
use super::round::Round;
use super::{Container, Finished, Health, Pod, PodState, Scene, State, Subject, Wait};
use crate::spec::Restart;
use crate::wire::PodStatus;

impl<'a> Round<'a, '_> {
    pub fn observe(&mut self) {
        let Scene { pods, containers, clock, .. } = *self.scene;
        self.keeper.watches.retain(|id, _| containers.iter().any(|container| container.id == *id));
        self.journal
            .finished
            .retain(|done| pods.iter().any(|pod| pod.key == done.pod && pod.hash == done.hash));
        for container in containers {
            let watch = self
                .keeper
                .watches
                .entry(container.id.clone())
                .or_insert_with(|| Watch::new(container, clock.now));
            let ended = watch.observe(container, clock);
            let pod = pods.iter().find(|pod| self.current.get(&pod.key) == Some(container));
            let is_evicted = matches!(self.scene.holds.get(&container.badge.pod), Some(Wait::Slack(_)));
            let Some(pod) = pod.filter(|_| !is_evicted && !self.journal.gate.passed.contains(&container.id))
            else {
                continue;
            };
            let finished = self.journal.finished.iter().position(|done| done.pod == pod.key);
            match (container.state, finished) {
                // Somebody started it by hand.
                (State::Running, Some(at)) => drop(self.journal.finished.remove(at)),
                (_, Some(_)) => {}
                (State::Exited(code), None) if is_final(pod, code, ended) => {
                    self.journal.finished.push(Finished { pod: pod.key.clone(), hash: pod.hash, code });
                    self.keeper.finished_at.insert(pod.key.clone(), clock.now);
                }
                (State::Exited(code) | State::Restarting(code), None) if ended => {
                    watch.fail(container.explain(exited(code)), clock.now)
                }
                (State::Running, None) if ended => {
                    watch.fail(container.explain("ended and was restarted".into()), clock.now)
                }
                (State::Running, None)
                    if container.health == Some(Health::Unhealthy)
                        && watch.is_past_hope(container, clock) =>
                {
                    self.journal.gate.pass(&container.id)
                }
                _ => {}
            }
        }
    }

    pub fn watch(&self, pod: &Pod) -> Option<&Watch> {
        self.keeper.watches.get(&self.current.get(&pod.key)?.id)
    }

    /// Why a pod is down for good, or cannot be brought up.
    pub fn breakdown(&self, pod: &Pod) -> Option<String> {
        let subject = match self.current.get(&pod.key) {
            Some(container) if container.is_active() => return None,
            Some(container) => Subject::Container(container.id.clone()),
            None => Subject::Pod(pod.key.clone()),
        };
        match self.journal.finished.iter().find(|done| done.pod == pod.key) {
            Some(done) => (done.code != 0 || pod.service.proxied_ports().next().is_some()).then(|| {
                self.current
                    .get(&pod.key)
                    .map_or_else(|| exited(done.code), |container| container.explain(exited(done.code)))
            }),
            None => self.keeper.steps.error(&subject).map(|error| format!("cannot start: {error}")),
        }
    }

    pub fn is_finished(&self, pod: &Pod) -> bool {
        self.journal.is_finished(&pod.key)
    }

    pub fn state(&self, pod: &Pod) -> PodState {
        let container = self.current.get(&pod.key);
        if container.is_some_and(|container| self.keeper.is_ready(container, self.journal)) {
            return PodState::Ready;
        }
        match (self.breakdown(pod), self.watch(pod).and_then(Watch::trouble)) {
            (Some(reason), _) => PodState::Failing(reason),
            (None, _) if self.is_finished(pod) => PodState::Completed,
            (None, Some(reason)) => PodState::Failing(reason.into()),
            (None, None) if container.is_some_and(|container| container.is_active()) => PodState::Starting,
            (None, None) => PodState::Creating,
        }
    }

    pub fn statuses(&self) -> Vec<PodStatus> {
        let pods = self.scene.pods.iter().map(|pod| PodStatus {
            key: pod.key.clone(),
            name: pod.name(),
            hash: pod.hash,
            state: self.states.get(&pod.key).cloned().unwrap_or(PodState::Creating),
            peer: None,
        });
        let leftovers =
            self.scene.containers.iter().filter(|c| c.is_active() && !self.is_current(c)).map(|c| {
                PodStatus {
                    key: c.badge.pod.clone(),
                    name: c.name.clone(),
                    hash: c.badge.hash,
                    state: if self.keeper.is_ready(c, self.journal) {
                        PodState::Ready
                    } else {
                        PodState::Stopping
                    },
                    peer: None,
                }
            });
        pods.chain(leftovers).collect()
    }

    /// A replacement takes over as soon as it is ready, unless it has failed before.
    pub fn traffic(&self) -> (Vec<&'a Container>, Vec<&'a Container>) {
        let is_ready = |container: &Container| self.keeper.is_ready(container, self.journal);
        let rank = |container: &Container| {
            let sound = self.keeper.watches.get(&container.id).is_some_and(|watch| watch.trouble().is_none());
            (is_ready(container), sound, self.is_current(container))
        };
        let is_best = |container: &&Container| {
            let mut rivals =
                self.scene.containers.iter().filter(|other| other.badge.pod == container.badge.pod);
            !self.awaits_successor(container) && rivals.all(|other| rank(other) <= rank(container))
        };
        self.scene.containers.iter().copied().filter(|c| is_ready(c)).partition(is_best)
    }
}

/// `seen` says that it ended while we watched, and so not in a power cut.
fn is_final(pod: &Pod, code: i64, seen: bool) -> bool {
    let is_one_shot = pod.release.spec.is_one_shot(&pod.key.service);
    let by_policy = match pod.service.restart {
        Restart::Always => false,
        // A migration that failed halfway must not run again by itself.
        Restart::Unstated => code == 0 || is_one_shot,
        Restart::No | Restart::OnFailure => true,
    };
    by_policy && (seen || (code == 0 && is_one_shot))
}

fn exited(code: i64) -> String {
    format!("exited with code {code}")
}
