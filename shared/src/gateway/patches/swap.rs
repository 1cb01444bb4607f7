//! Swaps a service's files, and tells its replicas.

use std::collections::BTreeSet;

use crate::gateway::project::{Context, Project};
use crate::names::{ContainerId, ServiceName};
use crate::pods::{Pod, Step, Subject, Wait};
use crate::spec::Layer;
use crate::units::Time;

/// The change of a service's files that this run of the agent last began.
pub(super) struct Swap {
    contents: Vec<Layer>,
    /// `None` if the replicas had been told before this run.
    pub began: Option<Time>,
    pub since: Time,
    is_done: bool,
    /// Containers that may still have the old files open.
    untold: BTreeSet<ContainerId>,
    under_way: Option<Errand>,
}

enum Errand {
    Swap,
    Signal(ContainerId),
}

impl Project {
    /// A service with no signal has its containers replaced, by the change of their hash.
    pub(super) fn swap(&mut self, pods: &[Pod], context: &Context) {
        let Some(pod) = pods.first() else { return };
        let (lineage, service, containers) =
            (pod.lineage(), &pod.key.service, context.containers(&self.name));
        let active = || containers.iter().filter(|it| it.is_active() && pods.iter().any(|pod| it.is_of(pod)));
        let subject = Subject::Patch(service.clone());
        let is_busy = self.keeper.steps.is_busy(&subject);
        let Some(installed) = self.ledger.installed.get_mut(&lineage).filter(|_| context.engine.is_some())
        else {
            return self.await_files(pods);
        };
        let current =
            self.patches.swaps.remove(&lineage).filter(|swap| is_busy || swap.contents == pod.contents);
        let mut swap = current.unwrap_or_else(|| Swap {
            contents: pod.contents.clone(),
            began: (!installed.is_told).then_some(context.clock.now),
            since: context.clock.now,
            is_done: false,
            untold: BTreeSet::new(),
            under_way: None,
        });
        let signal = pod.service.container.patch_signal.as_ref();
        if !swap.is_done && !installed.is_told && signal.is_some() {
            swap.untold.extend(active().map(|it| it.id.clone()));
        }
        swap.untold.retain(|id| active().any(|it| it.id == *id));
        // One that is still starting may have no handler yet.
        let due = active()
            .find(|it| swap.untold.contains(&it.id) && self.keeper.is_ready(it, &self.ledger.journal));
        let next = match due.zip(signal) {
            _ if !swap.is_done => Some((Step::Swap(pod.clone()), Errand::Swap)),
            Some((it, signal)) => {
                let (service, container, signal) = (service.clone(), it.id.clone(), signal.clone());
                Some((Step::Signal { service, container, signal }, Errand::Signal(it.id.clone())))
            }
            None => None,
        };
        if let Some((step, errand)) = next.filter(|_| !is_busy) {
            self.keeper.steps.take(step, context.clock);
            swap.under_way = self.keeper.steps.is_busy(&subject).then_some(errand);
        }
        let is_swapped = swap.is_done && swap.contents == pod.contents;
        installed.is_told |= is_swapped && swap.untold.is_empty();
        self.patches.swaps.insert(lineage, swap);
        if !is_swapped {
            self.await_files(pods);
        }
    }

    fn await_files(&mut self, pods: &[Pod]) {
        for pod in pods {
            self.holds.entry(pod.key.clone()).or_insert(Wait::Patch);
        }
    }

    /// A swap or a signal has been carried out.
    pub fn finish_patch_step(&mut self, service: &ServiceName) {
        let lineage = self.applied.pods.iter().find(|pod| pod.key.service == *service).map(Pod::lineage);
        let Some(swap) = lineage.and_then(|lineage| self.patches.swaps.get_mut(&lineage)) else { return };
        match swap.under_way.take() {
            Some(Errand::Swap) => swap.is_done = true,
            Some(Errand::Signal(container)) => drop(swap.untold.remove(&container)),
            None => {}
        }
    }
}
