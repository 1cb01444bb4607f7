//! One look at a project's containers: the next step towards running each pod.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::health::Watch;
use super::{
    Badge, Container, Health, Journal, Keeper, Outcome, Pod, PodKey, PodState, Scene, State, Step, Subject,
    Wait,
};
use crate::names::{ContainerId, ServiceName};
use crate::spec::{Join, Order};
use crate::wire::{Phase, PodStatus};

/// Services that start together often crash until the others are up.
const CRASH_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Round<'a, 'r> {
    pub keeper: &'r mut Keeper,
    pub journal: &'r mut Journal,
    pub scene: &'r Scene<'a>,
    /// Each pod's own container. Any other is left over.
    pub current: BTreeMap<&'a PodKey, &'a Container>,
    pub states: BTreeMap<&'a PodKey, PodState>,
    /// Containers that asked the gate in this round.
    pub asking: BTreeSet<ContainerId>,
    pub locks: BTreeSet<ContainerId>,
}

/// How far a pod or a leftover is with the switch. The worst speaks for the gateway.
pub(super) enum Progress {
    Done,
    Working,
    Waiting(Wait),
    Failed(String),
}

impl<'a, 'r> Round<'a, 'r> {
    pub fn new(keeper: &'r mut Keeper, journal: &'r mut Journal, scene: &'r Scene<'a>) -> Self {
        let is_wanted = |id: &ContainerId| {
            scene.containers.iter().any(|c| c.id == *id && scene.pods.iter().any(|pod| c.is_of(pod)))
        };
        let current = scene.pods.iter().filter_map(|pod| {
            let own =
                scene.containers.iter().filter(|c| c.is_of(pod) && c.badge.joined.iter().all(is_wanted));
            Some((&pod.key, *own.max_by_key(|c| (c.is_active(), &c.id))?))
        });
        let (states, asking, locks) = Default::default();
        Self { keeper, journal, scene, current: current.collect(), states, asking, locks }
    }

    pub fn run(mut self) -> Outcome<'a> {
        let Scene { pods, containers, clock, .. } = *self.scene;
        self.observe();
        self.states = pods.iter().map(|pod| (&pod.key, self.state(pod))).collect();
        let mut progress: Vec<_> = pods.iter().map(|pod| (Some(&pod.key), self.advance(pod))).collect();
        for container in containers.iter().filter(|c| pods.iter().all(|pod| pod.key != c.badge.pod)) {
            let replaced = self.scene.paces.of(&container.badge.pod.service).can_overlap;
            if !self.awaits_successor(container) {
                progress.push((None, self.discard(container, replaced)));
            }
        }
        self.stop_those_that_passed();

        let mut phase = phase(progress);
        if phase == Phase::Settled
            && !self.keeper.tidied
            && containers.iter().all(|container| self.is_current(container))
        {
            phase = Phase::Switching;
            if self.keeper.steps.is_idle() {
                self.keeper.tidied = true;
                self.keeper.steps.take(Step::Tidy(pods.to_vec()), clock);
            }
        } else if phase == Phase::Settled && self.keeper.steps.is_busy(&Subject::Project) {
            phase = Phase::Switching;
        }
        let (serving, standby) = self.traffic();
        Outcome { phase, pods: self.statuses(), gate: self.vouch(), serving, standby, locks: self.locks }
    }

    pub fn is_on_trial(&self, pod: &Pod) -> bool {
        let created = self.current.get(&pod.key).map_or(pod.release.generation, |c| c.badge.generation);
        created.min(pod.release.generation) > self.scene.committed
    }

    fn advance(&mut self, pod: &'a Pod) -> Progress {
        let container = self.current.get(&pod.key).copied();
        let olds =
            self.scene.containers.iter().copied().filter(|c| c.badge.pod == pod.key && Some(*c) != container);
        let olds: Vec<_> = olds.collect();
        if let Some(progress) = self.make_way(pod, container, &olds) {
            return progress;
        }
        let progress = match container {
            _ if self.states.get(&pod.key) == Some(&PodState::Completed) => {
                self.note_data_touched(pod);
                self.clear_away(pod, &olds)
            }
            _ if self.is_finished(pod) => Progress::Working,
            None => self.create(pod, &olds),
            Some(container) if self.has_lost_its_namespace(pod, container) => {
                self.journal.gate.pass(&container.id);
                Progress::Working
            }
            Some(container) if container.is_active() => self.await_steadiness(pod, container, &olds),
            Some(container) => self.start(pod, container),
        };
        if let (Progress::Waiting(wait), Some(state @ PodState::Creating)) =
            (&progress, self.states.get_mut(&pod.key))
        {
            *state = PodState::Waiting(wait.clone());
        }
        self.verdict(pod).unwrap_or(progress)
    }

    /// An elastic pod with no slack stops past lock and gate. Waiting for slack holds up no rollout.
    fn make_way(
        &mut self,
        pod: &'a Pod,
        container: Option<&Container>,
        olds: &[&Container],
    ) -> Option<Progress> {
        let wait = self.scene.holds.get(&pod.key).filter(|_| !self.is_finished(pod))?;
        let active: Vec<_> = container.iter().chain(olds).filter(|container| container.is_active()).collect();
        let progress = match wait {
            Wait::Slack(_) => {
                active.iter().for_each(|container| self.journal.gate.pass(&container.id));
                // A one-shot that has ended in good order would pass for one that has done its work.
                let cut_short = container.filter(|_| pod.release.spec.is_one_shot(&pod.key.service));
                worst(olds.iter().chain(&cut_short).map(|old| self.discard(old, false)))
                    .unwrap_or(Progress::Done)
            }
            Wait::Measurements if active.is_empty() => Progress::Working,
            _ => return None,
        };
        self.states.insert(&pod.key, PodState::Waiting(wait.clone()));
        Some(progress)
    }

    /// A pod of a committed release that fails is restarted, and holds up nothing.
    fn verdict(&self, pod: &Pod) -> Option<Progress> {
        let (breakdown, watch) = (self.breakdown(pod), self.watch(pod));
        if !self.is_on_trial(pod) {
            return (breakdown.is_some() || watch.is_some_and(|watch| watch.trouble().is_some()))
                .then_some(Progress::Done);
        }
        let has_company = {
            self.scene
                .pods
                .iter()
                .any(|other| other.key.service != pod.key.service && self.is_on_trial(other))
        };
        let patience = if has_company { CRASH_PATIENCE } else { Duration::ZERO };
        let reason = breakdown.or_else(|| watch?.failure(patience, self.scene.clock).map(String::from))?;
        Some(Progress::Failed(format!("{} {reason}", pod.key)))
    }

    fn create(&mut self, pod: &Pod, olds: &[&Container]) -> Progress {
        if let Some(wait) = self.scene.holds.get(&pod.key).cloned().or_else(|| self.twin_elsewhere(pod)) {
            // A gateway that waits holds up no wave, and this one has yet to try the release.
            return if wait == Wait::Patch { Progress::Working } else { Progress::Waiting(wait) };
        }
        if let Some(progress) = self.await_dependencies(pod, true) {
            return progress;
        }
        let first_of = |service: &ServiceName| {
            self.current.iter().find(|(key, _)| key.service == *service).map(|(_, c)| c.id.clone())
        };
        let joined = pod.service.container.joins.iter().map(|(_, service)| first_of(service));
        let Some(joined) = joined.collect::<Option<Vec<_>>>() else {
            return Progress::Working;
        };
        let badge = Badge::new(pod, joined, olds);
        let on_old_network = |c: &&&Container| {
            let differs = |(name, hash)| badge.networks.get(name).is_some_and(|wanted| wanted != hash);
            !self.is_current(c) && c.badge.networks.iter().any(differs)
        };
        let in_the_way: Vec<_> = self.scene.containers.iter().filter(on_old_network).collect();
        if let Some(progress) = worst(in_the_way.into_iter().map(|old| self.discard(old, false))) {
            return progress;
        }
        let mut name = pod.name();
        // The old container keeps its name for as long as it may be needed again.
        while self.scene.containers.iter().any(|container| container.name == name) {
            name = format!("{name}_{}", pod.hash.short());
        }
        if !self.keeper.steps.is_busy(&Subject::Project) {
            self.keeper
                .steps
                .take(Step::Create { pod: pod.clone(), name, badge: Box::new(badge) }, self.scene.clock);
        }
        Progress::Working
    }

    /// Two operators may have given a new service two homes.
    fn twin_elsewhere(&self, pod: &Pod) -> Option<Wait> {
        let mut theirs = self.scene.others.iter().flat_map(|(_, status)| &status.pods);
        let runs = |twin: &PodStatus| {
            twin.key == pod.key && !matches!(twin.state, PodState::Waiting(_) | PodState::Completed)
        };
        (pod.homed && self.is_on_trial(pod) && theirs.any(runs))
            .then(|| Wait::OldHome(pod.key.service.clone()))
    }

    fn start(&mut self, pod: &Pod, container: &Container) -> Progress {
        if let Some(progress) = self.await_dependencies(pod, false) {
            return progress;
        }
        let overlaps = self.overlaps(pod, container);
        let badge = &container.badge;
        let is_in_the_way = |other: &&&Container| {
            let theirs = &other.badge;
            let has_no_pod = || self.scene.pods.iter().all(|pod| pod.key != theirs.pod);
            let clash = theirs
                .engine_ports
                .iter()
                .any(|port| badge.engine_ports.iter().any(|own| own.clashes_with(port)));
            let rival = if theirs.pod == pod.key {
                !overlaps || theirs.tied
            } else {
                theirs.tied && badge.tied && has_no_pod()
            };
            other.is_active() && !self.is_current(other) && (clash || rival)
        };
        let in_the_way: Vec<_> = self.scene.containers.iter().filter(is_in_the_way).collect();
        if let Some(progress) = worst(in_the_way.into_iter().map(|old| self.retire(old, false))) {
            return progress;
        }
        let rested = self.watch(pod).is_none_or(|watch| watch.backoff.is_over(self.scene.clock));
        if rested && !self.keeper.steps.is_busy(&Subject::Container(container.id.clone())) {
            self.journal.gate.passed.remove(&container.id);
            self.keeper
                .steps
                .take(Step::Start { container: container.id.clone(), pod: pod.clone() }, self.scene.clock);
        }
        Progress::Working
    }

    /// A container that is restarted gets new namespaces, and leaves those that had joined it in the old ones.
    fn has_lost_its_namespace(&self, pod: &Pod, container: &Container) -> bool {
        let started = |id| self.keeper.watches.get(id).and_then(Watch::running_since);
        let mut joins = pod.service.container.joins.iter().zip(&container.badge.joined);
        started(&container.id).is_some_and(|own| {
            joins.any(|((join, _), id)| !matches!(join, Join::Volumes(_)) && started(id) > Some(own))
        })
    }

    fn overlaps(&self, pod: &Pod, container: &Container) -> bool {
        let pace = self.scene.paces.of(&pod.key.service);
        let fits = self.scene.memory_available.is_none_or(|free| pod.service.reservation.memory <= free);
        let wanted = match pace.order {
            Some(order) => order == Order::StartFirst,
            None => fits || container.state != State::Created,
        };
        wanted && pace.can_overlap && !pod.service.is_exclusive()
    }

    fn await_steadiness(&mut self, pod: &Pod, container: &Container, olds: &[&Container]) -> Progress {
        let (stay_up, clock) = (self.scene.paces.of(&pod.key.service).stay_up, self.scene.clock);
        let steady =
            self.keeper.watches.get_mut(&container.id).is_some_and(|watch| watch.stays_up(stay_up, clock));
        if steady || container.listening || container.health == Some(Health::Healthy) {
            self.note_data_touched(pod);
        }
        if steady && self.keeper.is_ready(container, self.journal) {
            self.clear_away(pod, olds)
        } else {
            Progress::Working
        }
    }

    fn note_data_touched(&mut self, pod: &Pod) {
        if pod.service.writes_data() && self.is_on_trial(pod) {
            self.journal.touched.insert(pod.key.service.clone());
        }
    }

    /// Removes what the pod has replaced, and takes over its name.
    fn clear_away(&mut self, pod: &Pod, olds: &[&Container]) -> Progress {
        let replaced = self.states.get(&pod.key) == Some(&PodState::Ready);
        if let Some(progress) = worst(olds.iter().map(|old| self.discard(old, replaced))) {
            return progress;
        }
        let name = pod.name();
        let Some(container) = self.current.get(&pod.key).filter(|container| container.name != name) else {
            return Progress::Done;
        };
        let subject = Subject::Container(container.id.clone());
        if self.scene.containers.iter().any(|other| other.name == name) {
            return Progress::Done;
        }
        self.keeper.steps.take(Step::Rename { container: container.id.clone(), name }, self.scene.clock);
        if self.keeper.steps.error(&subject).is_some() { Progress::Done } else { Progress::Working }
    }

    pub fn is_current(&self, container: &Container) -> bool {
        self.current.get(&container.badge.pod).is_some_and(|current| current.id == container.id)
    }
}

/// Takes every item, since each may start a step.
fn worst(all: impl Iterator<Item = Progress>) -> Option<Progress> {
    all.max_by_key(|progress| match progress {
        Progress::Done => 0,
        Progress::Working => 1,
        Progress::Waiting(_) => 2,
        Progress::Failed(_) => 3,
    })
}

fn phase(all: Vec<(Option<&PodKey>, Progress)>) -> Phase {
    let (mut pods, mut reason, mut wait, mut working) = (Vec::new(), None, None, false);
    for (key, progress) in all {
        match progress {
            Progress::Done => {}
            Progress::Working => working = true,
            Progress::Waiting(why) => wait = wait.or(Some(why)),
            Progress::Failed(why) => {
                pods.extend(key.cloned());
                reason = reason.or(Some(why));
            }
        }
    }
    match (reason, wait) {
        (Some(reason), _) => Phase::Failed { reason, pods },
        _ if working => Phase::Switching,
        (None, Some(wait)) => Phase::Waiting(wait),
        (None, None) => Phase::Settled,
    }
}
