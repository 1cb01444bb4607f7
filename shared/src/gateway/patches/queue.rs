//! The proposer's part: it starts the waiting patches in order, and follows those under way.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::gateway::project::{Context, Project};
use crate::patches::{Case, Colour, Host, Part, Patch, Patching, Priority, Stage, State, admit, content};
use crate::rollout::Plan;
use crate::spec::Spec;
use crate::wire::Record;

/// How often held patches are looked at, since they age.
const REVIEW: Duration = Duration::from_secs(60);
/// For the first reports of applications that have only just started.
const FIRST_LOOK: Duration = Duration::from_secs(5);

impl Project {
    pub fn queue_patches(&mut self, plan: &mut Plan, context: &Context, followers: &[&Record]) {
        let Some(release) = self.ledger.papers.release(plan.release()).cloned() else { return };
        let (all, spec, is_proven) = (self.ledger.papers.patches(), &release.spec, plan.is_proven());
        let patching = &mut plan.patching;
        let find = |id| all.iter().find(|patch| patch.id == id);
        patching.good.retain(|id| find(*id).is_some());
        patching.failed.retain(|id, _| find(*id).is_some());
        // One that a rollout overtakes starts again afterwards, so that neither is blamed for the other.
        patching.trials.retain(|id, _| is_proven && find(*id).is_some_and(|patch| patch.fits(spec)));
        // One that no gateway has begun is still waiting, and so gives way to a newer one.
        let is_replaced = |id| {
            all.iter()
                .skip_while(|it| it.id != id)
                .skip(1)
                .any(|it| find(id).is_some_and(|own| own.overlaps(it)))
        };
        patching.trials.retain(|id, cleared| !(cleared.is_empty() && is_replaced(*id)));
        for patch in patching.trials.keys().filter_map(|id| find(*id)).collect::<Vec<_>>() {
            patching.advance(patch, &self.hosts(patch, followers));
        }

        let waiting: Vec<_> =
            all.iter().filter(|patch| patching.state(patch, all, spec) == State::Waiting).collect();
        let services: BTreeSet<_> =
            waiting.iter().flat_map(|patch| &patch.parts).map(|part| &part.service).collect();
        self.patches.waiting_since.retain(|service, _| services.contains(service));
        for service in services {
            self.patches.waiting_since.entry(service.clone()).or_insert(context.clock.now);
        }
        let ranked = waiting
            .into_iter()
            .filter_map(|patch| Some((patch, self.priority(patch, (patching, spec), followers, context)?)));
        let mut ranked: Vec<_> = ranked.collect();
        patching.held =
            ranked.iter().filter(|(_, it)| it.colour() == Colour::Red).map(|(patch, _)| patch.id).collect();
        self.patches.queue = ranked.iter().map(|(patch, priority)| (patch.id, *priority)).collect();
        if !ranked.is_empty() {
            context.clock.reached(context.clock.now + REVIEW);
        }

        // A service is judged on one change at a time.
        let is_free = |patch: &Patch, patching: &Patching| {
            let mut under_way = patching.trials.keys().filter_map(|id| find(*id));
            is_proven && !under_way.any(|other| patch.parts.iter().any(|part| other.touches(&part.service)))
        };
        ranked.retain(|(patch, _)| is_free(patch, patching));
        // One that every gateway delays, or that has no replica, takes up no room.
        let is_moving = |stage: Option<&Stage>| !matches!(stage, Some(Stage::Delayed(_)));
        let own = patching.trials.keys().filter_map(|id| find(*id));
        let own = own.filter(|patch| self.hosts(patch, followers).iter().any(|host| is_moving(host.stage)));
        let others =
            followers.iter().flat_map(|record| &record.projects).filter(|(name, _)| **name != self.name);
        let others =
            others.flat_map(|(_, status)| &status.patches.stages).filter(|(_, stage)| is_moving(Some(stage)));
        let under_way: BTreeSet<_> = own.map(|patch| patch.id).chain(others.map(|(id, _)| *id)).collect();
        let room = context.patches_at_once.saturating_sub(under_way.len());
        for at in admit(&ranked.iter().map(|(_, priority)| *priority).collect::<Vec<_>>(), room) {
            if is_free(ranked[at].0, patching) {
                patching.trials.insert(ranked[at].0.id, BTreeSet::new());
            }
        }
    }

    fn hosts<'a>(&self, patch: &Patch, followers: &[&'a Record]) -> Vec<Host<'a>> {
        let host = |record: &&'a Record| {
            let status = record.projects.get(&self.name)?;
            let services =
                status.pods.iter().map(|pod| &pod.key.service).filter(|service| patch.touches(service));
            let host = Host {
                id: record.id(),
                services: services.collect(),
                stage: status.patches.stages.get(&patch.id),
            };
            (!host.services.is_empty()).then_some(host)
        };
        followers.iter().filter_map(host).collect()
    }

    /// `None` until a gateway has told its conditions.
    fn priority(
        &self,
        patch: &Patch,
        (patching, spec): (&Patching, &Spec),
        followers: &[&Record],
        context: &Context,
    ) -> Option<Priority> {
        let statuses = followers.iter().filter_map(|record| record.projects.get(&self.name));
        let places = statuses
            .flat_map(|status| &status.patches.conditions)
            .filter(|(service, _)| patch.touches(service));
        let mut places: Vec<_> = places.map(|(_, conditions)| *conditions).collect();
        let since =
            *patch.parts.iter().filter_map(|part| self.patches.waiting_since.get(&part.service)).min()?;
        let has_reports = places.iter().any(|place| place.report.accuracy.is_some());
        if places.is_empty()
            || (patch.accuracy.is_some()
                && !has_reports
                && !patch.urgent
                && !context.clock.reached(since + FIRST_LOOK))
        {
            return None;
        }
        let good = || self.all_patches().iter().filter(|other| patching.good.contains(&other.id));
        // An application that reports nothing is taken to do as its last patch promised.
        let promised = good().rfind(|other| other.overlaps(patch)).and_then(|other| other.accuracy);
        places.iter_mut().filter(|_| !has_reports).for_each(|place| place.report.accuracy = promised);
        let cost = |part: &Part| Some(part.cost(content(&part.service, spec.patchable(part)?, good()).0));
        let case = Case {
            accuracy: patch.accuracy,
            latency: patch.latency,
            bytes: patch.parts.iter().filter_map(cost).sum(),
            waited: context.clock.now - since,
            urgent: patch.urgent,
        };
        let terms = spec.services.get(&patch.parts.first()?.service)?.patching.as_ref()?;
        Some(Priority::of(&case, &places, &terms.weights))
    }
}
