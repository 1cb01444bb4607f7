//! `depends_on`. It orders a rollout across the site, and every start within a gateway.

use super::round::{Progress, Round};
use super::{Pod, PodState, Wait};
use crate::names::ServiceName;
use crate::spec::{Condition, Dependency, Scale};

impl Round<'_, '_> {
    /// `None` if the pod may go on. Other gateways count only for a pod that is being `created`.
    pub fn await_dependencies(&self, pod: &Pod, created: bool) -> Option<Progress> {
        let on_trial = self.is_on_trial(pod);
        let site_wide = created && on_trial && !pod.release.spec.each;
        let mut dependencies = pod.service.depends_on.iter();
        let (name, _) = dependencies.find(|(name, dependency)| {
            let mut states: Vec<_> =
                self.states.iter().filter(|(key, _)| key.service == **name).map(|(_, state)| state).collect();
            if site_wide {
                states.extend(self.states_elsewhere(pod, name));
            }
            let needed = dependency.required && on_trial;
            if states.is_empty() {
                // A home that is away blocks nothing, but a migration must not be skipped.
                let is_awaited_while_away = needed && dependency.condition == Condition::Completed;
                let has_replicas =
                    pod.release.spec.services.get(name).is_some_and(|of| of.scale != Scale::Replicas(0));
                return site_wide
                    && has_replicas
                    && (is_awaited_while_away || self.scene.paces.of(name).desired > 0);
            }
            !is_met(dependency, &states)
                && (needed || !states.iter().any(|state| matches!(state, PodState::Failing(_))))
        })?;
        Some(Progress::Waiting(Wait::Dependency(name.clone())))
    }

    /// Only replicas that are as the pod's own release describes them.
    fn states_elsewhere(&self, pod: &Pod, service: &ServiceName) -> Vec<&PodState> {
        let mut states = Vec::new();
        for (record, status) in self.scene.others {
            let mut replicas = status.pods.iter().filter(|other| other.key.service == *service).peekable();
            if replicas.peek().is_some() {
                let hash = pod.release.spec.hashes(&record.member.platform).remove(service);
                states.extend(replicas.filter(|other| Some(other.hash) == hash).map(|other| &other.state));
            }
        }
        states
    }
}

fn is_met(dependency: &Dependency, states: &[&PodState]) -> bool {
    match dependency.condition {
        Condition::Started => states
            .iter()
            .any(|state| matches!(state, PodState::Starting | PodState::Ready | PodState::Completed)),
        Condition::Healthy => states.contains(&&PodState::Ready),
        Condition::Completed => states.iter().all(|state| **state == PodState::Completed),
    }
}
