//! Chooses what each service's patchable paths should hold here, and fetches it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Installed;
use super::conditions::{conditions, reports};
use crate::digest::Digest;
use crate::gateway::Action;
use crate::gateway::project::{Context, Crew, Project};
use crate::gateway::supplies::{Lack, Supplies};
use crate::patches::{Conditions, Part, Patch, Patching, Stage, State, content, mean};
use crate::pods::Pod;
use crate::spec::{Layer, Origin};
use crate::units::Bytes;

/// Conditions are in the record, so each new reading is a message to all.
const MEASURE_EVERY: Duration = Duration::from_secs(300);
const DO_WITHOUT: Duration = Duration::from_secs(20);

/// What one round has for fetching.
struct Means<'a> {
    context: &'a Context<'a>,
    supplies: &'a mut Supplies,
    actions: &'a mut Vec<Action>,
}

impl Crew {
    pub fn stamp(&mut self, installed: &BTreeMap<Digest, Installed>) {
        for pod in self.pods.iter_mut().filter(|pod| !pod.contents.is_empty()) {
            if let Some(installed) = installed.get(&pod.lineage()) {
                pod.hold(&installed.contents);
            }
        }
    }

    /// The pods of each service that has patchable paths.
    fn patchable(&self) -> Vec<Vec<Pod>> {
        let mut services = BTreeMap::<_, Vec<_>>::new();
        for pod in self.pods.iter().filter(|pod| !pod.contents.is_empty()) {
            services.entry(&pod.key.service).or_default().push(pod.clone());
        }
        services.into_values().collect()
    }
}

impl Project {
    pub fn patch(&mut self, context: &Context, supplies: &mut Supplies, actions: &mut Vec<Action>) {
        let patching = self.ledger.papers.plan.as_ref().map(|plan| plan.patching.clone()).unwrap_or_default();
        let directions = self.ledger.papers.directions.clone();
        let all = directions.as_ref().map_or(&[][..], |directions| &directions.patches);
        let means = &mut Means { context, supplies, actions };
        self.patches.worse.retain(|id, _| patching.trials.contains_key(id));
        self.patches.watches.retain(|(id, _), _| patching.trials.contains_key(id));
        self.patches.is_delayed = false;
        let had_trial = !std::mem::take(&mut self.patches.stages).is_empty();

        let services = self.applied.patchable();
        self.tell_conditions(&services, &patching, context);
        for pod in self.spare.patchable().iter().filter_map(|pods| pods.first()) {
            self.gather(pod, all.iter().filter(|patch| patching.good.contains(&patch.id)), means);
        }
        for pods in &services {
            // The plan may name a patch that is still on its way here.
            if patching.is_within(all) {
                self.choose_contents(pods, (all, &patching), means);
            }
        }
        self.applied.stamp(&self.ledger.installed);
        for pods in self.applied.patchable() {
            self.swap(&pods, context);
            self.watch(&pods, (all, &patching), context);
        }
        for (id, reason) in &self.patches.worse {
            self.patches.stages.insert(*id, Stage::Worse(reason.clone()));
        }
        if had_trial && self.patches.stages.is_empty() {
            self.keeper.tidy_again();
        }
        let lineages: BTreeSet<_> =
            services.iter().filter_map(|pods| pods.first()).map(Pod::lineage).collect();
        self.patches.swaps.retain(|lineage, _| lineages.contains(lineage));
        // A release that fails comes back to the files that it had.
        if self.ledger.papers.plan.as_ref().is_some_and(|plan| plan.is_proven()) && self.next.pods.is_empty()
        {
            self.ledger.installed.retain(|lineage, _| lineages.contains(lineage));
        }
    }

    fn tell_conditions(&mut self, services: &[Vec<Pod>], patching: &Patching, context: &Context) {
        let before = std::mem::take(&mut self.patches.conditions);
        let is_stale = !before.is_empty() && context.clock.reached(self.patches.measured + MEASURE_EVERY);
        for pods in services.iter().map(Vec::from_iter) {
            let Some(Pod { key, release, .. }) = pods.first() else { continue };
            let all = self.all_patches();
            if all.iter().any(|it| {
                it.touches(&key.service) && patching.state(it, all, &release.spec) == State::Waiting
            }) {
                let now = conditions(&pods, context);
                let points = |it: &Conditions| it.report.accuracy.unwrap_or(-1.0) * 100.0;
                let told = before
                    .get(&key.service)
                    .filter(|told| !is_stale && (points(told) - points(&now)).abs() < 2.0)
                    .copied();
                self.patches.measured =
                    if told.is_some() { self.patches.measured } else { context.clock.now };
                self.patches.conditions.insert(key.service.clone(), told.unwrap_or(now));
            }
        }
    }

    fn fetch(&self, pod: &Pod, part: &Part, is_urgent: bool, means: &mut Means) -> Option<Lack> {
        let needed = &mut BTreeSet::new();
        let mut errand = self.errand(pod, means.context, needed, means.actions);
        errand.is_urgent = is_urgent;
        means.supplies.fetch_content(&part.content, &part.deltas, &part.origin, &mut errand)
    }

    /// What the pod's paths hold under these patches, and the worst that is lacking of it.
    fn gather<'a>(
        &self,
        pod: &'a Pod,
        applied: impl Iterator<Item = &'a Patch> + Clone,
        means: &mut Means,
    ) -> (Vec<Layer>, Option<Lack>) {
        let (mut contents, mut lack) = (Vec::new(), None);
        for patchable in &pod.service.container.patchable {
            let (layer, part) = content(&pod.key.service, patchable, applied.clone());
            let is_urgent =
                applied.clone().any(|patch| patch.urgent && part.is_some_and(|it| patch.parts.contains(it)));
            lack = lack.max(match part {
                Some(part) => self.fetch(pod, part, is_urgent, means),
                None => (!means.supplies.fetches.holds_layer(layer)).then_some(Lack::UnderWay),
            });
            contents.push(layer.clone());
        }
        (contents, lack)
    }

    fn choose_contents(&mut self, pods: &[Pod], (all, patching): (&[Patch], &Patching), means: &mut Means) {
        let Some((pod, terms)) = pods.first().and_then(|pod| Some((pod, pod.service.patching.as_ref()?)))
        else {
            return;
        };
        let (context, service, lineage) = (means.context, &pod.key.service, pod.lineage());
        let own = all.iter().filter(|patch| patch.touches(service));
        // Whoever made it will not stay, and it is nowhere else.
        let handed_over = own.clone().filter(|patch| {
            matches!(patching.state(patch, all, &pod.release.spec), State::Waiting | State::Applying)
        });
        for patch in handed_over {
            for part in
                patch.parts.iter().filter(|part| part.service == *service && part.origin == Origin::Operator)
            {
                self.fetch(pod, part, patch.urgent, means);
            }
        }

        let good = own.clone().filter(|patch| patching.good.contains(&patch.id));
        let trial = own
            .clone()
            .find(|it| patching.trials.contains_key(&it.id) && !self.patches.worse.contains_key(&it.id));
        let size = |patch: &Patch| patch.parts.iter().map(|part| part.content.blob.size).sum::<Bytes>();
        let constraint =
            |patch: &Patch| context.senses.constraint(terms, size(patch)).filter(|_| !patch.urgent);
        let installed = self.ledger.installed.get(&lineage).map(|installed| installed.contents.clone());
        let is_in = |patch: &Patch| {
            let mut parts = patch.parts.iter().filter(|part| part.service == *service);
            installed.as_ref().is_some_and(|contents| parts.all(|part| contents.contains(&part.content)))
        };
        let (mut wanted, mut lack) = self.gather(pod, good.clone(), means);
        if let Some(patch) = trial {
            let is_cleared =
                patching.trials.get(&patch.id).is_some_and(|cleared| cleared.contains(&context.me()));
            let stage = match constraint(patch).filter(|_| !(is_cleared && is_in(patch))) {
                Some(why) => Stage::Delayed(why),
                None => match self.gather(pod, good.clone().chain([patch]), means) {
                    (_, Some(Lack::UnderWay)) => Stage::Fetching,
                    (_, Some(Lack::Trouble(why) | Lack::Lasting(why))) => Stage::Delayed(why),
                    (_, None) if !is_in(patch) && !self.has_settled(pods, &wanted, context) => {
                        Stage::Settling
                    }
                    (contents, None) if is_cleared => {
                        (wanted, lack) = (contents, None);
                        Stage::Watching
                    }
                    (_, None) => Stage::Ready,
                },
            };
            self.note_stage(patch, stage);
        }

        let is_known = |layer: &Layer| {
            let mut parts = good.clone().flat_map(|patch| &patch.parts);
            parts.any(|part| part.content == *layer)
                || pod.service.container.patchable.iter().any(|it| it.base == *layer)
        };
        // Going back waits for nothing.
        let is_delayed = !self.patches.lacking.contains_key(&lineage)
            && installed.as_ref().is_some_and(|now| now.iter().all(is_known))
            && trial.is_none_or(|patch| self.patches.stages.get(&patch.id) != Some(&Stage::Watching))
            && good.clone().next_back().is_some_and(|patch| constraint(patch).is_some());
        let contents = match (installed, lack) {
            (Some(now), _) if now == wanted => {
                self.patches.lacking.remove(&lineage);
                return;
            }
            (Some(_), None) if !is_delayed => wanted,
            (None, None) => wanted,
            // A replica on the release's files is better than none.
            (None, Some(Lack::Trouble(_) | Lack::Lasting(_))) => {
                let since = *self.patches.lacking.entry(lineage).or_insert(context.clock.now);
                if !context.clock.reached(since + DO_WITHOUT) {
                    return;
                }
                pod.contents.clone()
            }
            _ => return self.patches.is_delayed |= is_delayed,
        };
        let pods = Vec::from_iter(pods);
        let accuracy = mean(reports(&pods, None, context).iter().map(|report| report.accuracy));
        let was_healthy = pods.iter().all(|pod| self.is_up(pod, context));
        self.ledger.installed.insert(lineage, Installed { contents, is_told: false, accuracy, was_healthy });
    }

    /// A gateway with several of a set's services is as far as the one that is least far.
    pub(super) fn note_stage(&mut self, patch: &Patch, stage: Stage) {
        let rank = |stage: &Stage| match stage {
            Stage::Worse(_) | Stage::Delayed(_) => 0,
            Stage::Fetching | Stage::Settling => 1,
            Stage::Ready => 2,
            Stage::Watching | Stage::Passed => 3,
        };
        if self.patches.stages.get(&patch.id).is_none_or(|other| rank(&stage) < rank(other)) {
            self.patches.stages.insert(patch.id, stage);
        }
    }

    pub(super) fn is_up(&self, pod: &Pod, context: &Context) -> bool {
        context
            .containers(&self.name)
            .iter()
            .any(|it| it.is_of(pod) && self.keeper.is_ready(it, &self.ledger.journal))
    }
}
