//! Judges a patch that has been applied here, by its replicas' health and their reported accuracy.

use std::collections::BTreeMap;

use super::conditions::reports;
use crate::gateway::project::{Context, Project};
use crate::names::ContainerId;
use crate::patches::{Patch, Patching, Stage, mean};
use crate::pods::{Pod, PodState, Subject};
use crate::spec::Layer;
use crate::units::Time;

/// An application that used to report its accuracy gets so many watch periods to do so again.
const MOST_PERIODS: u32 = 3;

#[derive(Default)]
pub(super) struct Watch {
    /// The containers that were up when the files changed, each in its run.
    runs: BTreeMap<ContainerId, u64>,
    /// Since when every replica has had the new files.
    since: Option<Time>,
    has_passed: bool,
}

impl Project {
    pub(super) fn watch(&mut self, pods: &[Pod], (all, patching): (&[Patch], &Patching), context: &Context) {
        let Some(service) = pods.first().map(|pod| &pod.key.service) else { return };
        let is_watched = |patch: &&Patch| {
            patch.touches(service)
                && matches!(self.patches.stages.get(&patch.id), Some(Stage::Watching | Stage::Passed))
        };
        let Some(patch) = all.iter().filter(|patch| patching.trials.contains_key(&patch.id)).find(is_watched)
        else {
            return;
        };
        let key = (patch.id, service.clone());
        let mut watch = self.patches.watches.remove(&key).unwrap_or_default();
        if let Err(reason) = self.judge(patch, &Vec::from_iter(pods), &mut watch, context) {
            self.patches.worse.insert(patch.id, reason);
        }
        self.patches.watches.insert(key, watch);
        let mut own =
            self.applied.pods.iter().map(|pod| &pod.key.service).filter(|service| patch.touches(service));
        if own.all(|service| {
            self.patches.watches.get(&(patch.id, service.clone())).is_some_and(|it| it.has_passed)
        }) {
            self.patches.stages.insert(patch.id, Stage::Passed);
        }
    }

    /// A patch is judged against how the replicas do on `good`, so they must have shown that. Those that stay
    /// down or silent may be what it is meant to mend.
    pub(super) fn has_settled(&self, pods: &[Pod], good: &[Layer], context: &Context) -> bool {
        let Some((lineage, terms)) =
            pods.first().and_then(|pod| Some((pod.lineage(), pod.service.patching.as_ref()?)))
        else {
            return false;
        };
        let Some((installed, swap)) =
            self.ledger.installed.get(&lineage).zip(self.patches.swaps.get(&lineage))
        else {
            return false;
        };
        let pods = Vec::from_iter(pods);
        let has_reported = installed.accuracy.is_none() || !reports(&pods, swap.began, context).is_empty();
        let is_well = installed.is_told && has_reported && pods.iter().all(|pod| self.is_up(pod, context));
        installed.contents == good
            && (is_well || context.clock.reached(swap.since + terms.watch * MOST_PERIODS))
    }

    fn judge(
        &self,
        patch: &Patch,
        pods: &[&Pod],
        watch: &mut Watch,
        context: &Context,
    ) -> Result<(), String> {
        let Some(pod) = pods.first().filter(|_| context.engine.is_some()) else { return Ok(()) };
        let (lineage, clock) = (pod.lineage(), context.clock);
        let (Some(terms), Some(installed), Some(swap)) =
            (&pod.service.patching, self.ledger.installed.get(&lineage), self.patches.swaps.get(&lineage))
        else {
            return Ok(());
        };
        if let Some(error) = self.keeper.steps.error(&Subject::Patch(pod.key.service.clone())) {
            return Err(format!("it could not be applied: {error}"));
        }
        if installed.was_healthy {
            self.check_health(pods, watch, context)?;
        }
        let are_up = !installed.was_healthy || pods.iter().all(|pod| self.is_up(pod, context));
        if installed.is_told && are_up {
            watch.since.get_or_insert(clock.now);
        }
        let Some(since) = watch.since.filter(|since| clock.reached(*since + terms.watch)) else {
            return Ok(());
        };
        let accuracy = mean(reports(pods, swap.began, context).iter().map(|report| report.accuracy));
        match (installed.accuracy, accuracy) {
            _ if watch.has_passed => {}
            (Some(before), Some(now))
                if now < before.min(patch.accuracy.unwrap_or(before)) - terms.tolerance =>
            {
                return Err(format!("the accuracy of {} fell from {before:.3} to {now:.3}", pod.key.service));
            }
            (Some(_), None) if !clock.reached(since + terms.watch * MOST_PERIODS) => {}
            (Some(_), None) => return Err(format!("{} stopped reporting its accuracy", pod.key.service)),
            _ => watch.has_passed = true,
        }
        Ok(())
    }

    fn check_health(&self, pods: &[&Pod], watch: &mut Watch, context: &Context) -> Result<(), String> {
        let containers = context.containers(&self.name);
        for pod in pods {
            let status =
                self.status.pods.iter().find(|status| (&status.key, status.hash) == (&pod.key, pod.hash));
            if let Some(PodState::Failing(why)) = status.map(|status| &status.state) {
                return Err(format!("{} {why}", pod.key));
            }
            for container in containers.iter().filter(|container| container.is_of(pod)) {
                if self.keeper.is_ready(container, &self.ledger.journal) {
                    watch.runs.entry(container.id.clone()).or_insert(container.run);
                }
                if watch.runs.get(&container.id).is_some_and(|run| *run != container.run) {
                    return Err(format!("{} ended and was restarted", pod.key));
                }
            }
        }
        Ok(())
    }
}
