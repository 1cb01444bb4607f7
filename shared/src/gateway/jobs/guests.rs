//! Jobs as lending sees them: rigid ones hold room and lend it, and elastic ones borrow.

use std::time::Duration;

use super::runs::{Halt, Run};
use super::{Jobs, Scene};
use crate::jobs::Unfit;
use crate::names::{ContainerId, ProjectName};
use crate::slack::{Lodging, PodId, Tenant};
use crate::spec::Class;

/// An elastic job that has found no slack here for so long goes back to the queue.
const SEAT_PATIENCE: Duration = Duration::from_secs(15);

impl Run {
    fn tenant_id(&self) -> PodId {
        (ProjectName::of_jobs(), self.id.pod())
    }

    fn lodging<'a>(&self, scene: &Scene<'a>) -> Option<&'a Lodging> {
        scene.context.lending.loan(&self.tenant_id()).map(|loan| &loan.lodging)
    }

    /// `None` once it should be tried elsewhere.
    pub(super) fn may_start(&mut self, scene: &Scene) -> Option<bool> {
        if self.berth.class == Class::Rigid || self.lodging(scene).is_some_and(Lodging::may_run) {
            self.unseated_since = None;
            return Some(true);
        }
        let since = *self.unseated_since.get_or_insert(scene.now());
        (!scene.context.clock.reached(since + SEAT_PATIENCE)).then_some(false)
    }

    pub(super) fn yield_if_evicted(&mut self, scene: &mut Scene) {
        let Some(Lodging::Queued(eviction)) = self.lodging(scene) else { return };
        // With no eviction it has lost its seat while starting, or has just ended by itself.
        let containers = scene.context.containers(&ProjectName::of_jobs());
        if eviction.is_some() || containers.iter().any(|it| it.badge.pod == self.id.pod() && it.is_active()) {
            self.stop(Halt::Evicted, scene);
        }
    }
}

impl Jobs {
    /// `containers` gives those of a pod that run.
    pub fn tenants(&self, containers: impl Fn(&PodId) -> Vec<ContainerId>) -> impl Iterator<Item = Tenant> {
        self.runs.iter().filter_map(move |(key, run)| {
            let (id, name) = (run.tenant_id(), format!("job {}", self.held.get(key)?.entry.job.task().id));
            let tenant = Tenant::of(run.pod.as_ref()?, containers(&id));
            Some(Tenant { id, name, life: run.life, ..tenant })
        })
    }

    pub(super) fn awaits_slack(&self) -> bool {
        let open = self.held.values().filter(|held| held.is_open());
        open.flat_map(|held| &held.lead.refusals).any(|(_, why)| *why == Unfit::NoSlack)
    }
}
