//! One project on one gateway: looks after what has been applied, and keeps the project's status.

use std::collections::{BTreeMap, BTreeSet};

use super::Ledger;
use super::jobs::Templates;
use super::pacing::Begun;
use super::patches::{Patches, Senses};
use super::propose::Deliberation;
use super::scaling::Scaling;
use crate::clock::{Backoff, Clock};
use crate::digest::Digest;
use crate::membership::Members;
use crate::models::Advisor;
use crate::names::{ContainerId, ProjectName};
use crate::patches::PatchStatus;
use crate::placement::Claims;
use crate::pods::{Container, Duty, EngineView, Keeper, Pod, PodKey, Scene, Wait};
use crate::release::{Directions, ReleaseId};
use crate::rollout::{Openings, Paces, Plan, Verdict};
use crate::routes::{Routes, Targets};
use crate::slack::{Lending, Lodging};
use crate::spec::{Blob, Class, HostPort};
use crate::trust::{GatewayId, Identity, Signed};
use crate::units::{Bytes, Time};
use crate::wire::{Phase, ProjectStatus, Record};

/// What a project sees of the gateway and the site.
pub(super) struct Context<'a> {
    pub identity: &'a Identity,
    pub own: &'a Record,
    pub members: &'a Members,
    /// The other live gateways, without cloud agents.
    pub others: &'a [&'a Record],
    pub engine: Option<&'a EngineView>,
    pub memory_available: Option<Bytes>,
    pub lending: &'a Lending,
    pub advisor: &'a Advisor,
    pub senses: Senses<'a>,
    /// On the whole site.
    pub patches_at_once: usize,
    pub openings: Openings,
    pub budget: Option<Bytes>,
    /// It has heard from the site, or has given it time enough.
    pub has_listened: bool,
    pub clock: &'a Clock,
}

impl Context<'_> {
    pub fn me(&self) -> GatewayId {
        self.own.id()
    }

    pub fn containers(&self, project: &ProjectName) -> Vec<&Container> {
        let all = self.engine.iter().flat_map(|view| &view.containers);
        all.filter(|container| container.badge.project == *project).collect()
    }
}

/// Pods, kept for as long as their duties stay the same, since hashing a spec takes time.
#[derive(Default)]
pub(super) struct Crew {
    pub duties: Vec<Duty>,
    pub pods: Vec<Pod>,
}

pub(super) struct Project {
    pub name: ProjectName,
    pub ledger: Ledger,
    pub keeper: Keeper,
    pub status: ProjectStatus,
    /// What it runs, what it is to run next, and what it holds ready for others.
    pub applied: Crew,
    pub next: Crew,
    pub spare: Crew,
    pub templates: Templates,
    pub asking_for_keys: Backoff,
    pub holds: BTreeMap<PodKey, Wait>,
    /// The blobs that the next assignment lacked.
    pub needed: BTreeSet<Blob>,
    /// The assignment under the plan, with its phase unless it has been applied.
    pub assigned: Option<(Digest, Option<Phase>)>,
    pub deliberation: Deliberation,
    pub begun: Option<Begun>,
    pub patches: Patches,
    pub scaling: Scaling,
    pub plan_is_news: bool,
    pub told: Option<(ReleaseId, Verdict)>,
    /// When to ask for newer papers, and how often that has been done.
    pub asking: Option<(Time, usize)>,
}

impl Project {
    pub fn new(name: ProjectName, ledger: Ledger) -> Self {
        Self {
            name,
            told: ledger.papers.plan.as_ref().map(|plan| (plan.target, plan.verdict.clone())),
            ledger,
            keeper: Keeper::default(),
            status: ProjectStatus::default(),
            applied: Crew::default(),
            next: Crew::default(),
            spare: Crew::default(),
            templates: Templates::default(),
            asking_for_keys: Backoff::default(),
            holds: BTreeMap::new(),
            needed: BTreeSet::new(),
            assigned: None,
            deliberation: Deliberation::default(),
            begun: None,
            patches: Patches::default(),
            scaling: Scaling::default(),
            plan_is_news: false,
            asking: None,
        }
    }

    pub fn target(&self) -> Option<ReleaseId> {
        self.ledger.papers.target().map(|target| target.id())
    }

    pub fn pods(&self) -> &[Pod] {
        &self.applied.pods
    }

    pub fn lags_behind(&self, theirs: &ProjectStatus) -> bool {
        !self.status.refuses(theirs.target) && self.ledger.papers.lags_behind(theirs)
    }

    /// The gateways that can follow a plan of ours, this one included.
    pub fn followers<'a>(&self, context: &Context<'a>) -> Vec<&'a Record> {
        let agrees =
            |theirs: &ProjectStatus| !theirs.refuses(self.target()) && !self.status.refuses(theirs.target);
        let all = context.others.iter().copied().chain([context.own]);
        let mut followers: Vec<_> = all
            .filter(|record| {
                record.engine_up && !record.member.cloud && record.projects.get(&self.name).is_none_or(agrees)
            })
            .collect();
        followers.sort_by_key(|record| record.id());
        followers
    }

    pub fn paces(&self, plan: &Plan, followers: &[&Record]) -> Paces {
        let papers = &self.ledger.papers;
        let leaving = if plan.is_going_back() {
            Some(plan.target)
        } else {
            plan.committed.filter(|_| !plan.is_proven())
        };
        let leaving = leaving.and_then(|id| papers.release(id)).map(|release| &release.spec);
        let is_live = |gateway: &GatewayId| followers.iter().any(|record| record.id() == *gateway);
        papers
            .release(plan.release())
            .map(|release| Paces::new(plan, &release.spec, leaving, is_live))
            .unwrap_or_default()
    }

    pub fn is_urgent(&self) -> bool {
        let urgent = self.ledger.papers.directions.as_ref().and_then(|directions| directions.urgent);
        urgent.is_some() && urgent == self.ledger.papers.plan.as_ref().map(|plan| plan.target)
    }

    fn await_slack(&mut self, context: &Context) {
        for pod in self.applied.pods.iter().filter(|pod| pod.service.class == Class::Elastic) {
            let wait =
                match context.lending.loan(&(self.name.clone(), pod.key.clone())).map(|loan| &loan.lodging) {
                    Some(Lodging::Queued(after)) if context.memory_available.is_some() => Wait::Slack(*after),
                    None | Some(Lodging::Queued(_)) => Wait::Measurements,
                    Some(_) => continue,
                };
            self.holds.insert(pod.key.clone(), wait);
        }
    }

    pub fn look_after(&mut self, context: &Context, routes: &mut Routes, locks: &mut BTreeSet<ContainerId>) {
        let containers = context.containers(&self.name);
        let others =
            context.others.iter().filter_map(|record| Some((*record, record.projects.get(&self.name)?)));
        let others: Vec<_> = others.collect();
        self.await_handovers(context, &others);
        self.await_slack(context);
        let (papers, urgent) = (&self.ledger.papers, self.is_urgent() || context.own.upkeep.urgent);
        let paces =
            papers.plan.as_ref().map(|plan| self.paces(plan, &self.followers(context))).unwrap_or_default();
        let applied = self.ledger.applied.as_ref().and_then(|applied| papers.release(applied.release));
        let scene = Scene {
            release: applied.map(|release| &**release),
            me: context.me(),
            pods: &self.applied.pods,
            containers: &containers,
            holds: &self.holds,
            others: &others,
            paces: &paces,
            committed: papers.committed().map_or(0, |committed| committed.generation),
            urgent,
            memory_available: context.memory_available,
            clock: context.clock,
        };

        let outcome =
            applied.and(context.engine).map(|_| self.keeper.reconcile(&mut self.ledger.journal, &scene));

        let (serving, standby) =
            outcome.as_ref().map_or((&[][..], &[][..]), |now| (&now.serving, &now.standby));
        let mut claims = Claims::of(self.applied.pods.iter().map(|pod| &*pod.service));
        if let Some(release) = applied {
            let targets = Targets { serving, standby, others: &others };
            routes.add_names(release, self.applied.pods.iter().chain(&self.templates.running), &targets);
            // The committed release's ports stay open until another is committed.
            [release]
                .into_iter()
                .chain(papers.committed())
                .for_each(|release| routes.publish(release, &targets));
            claims.add(&Claims::of_proxy(&release.spec));
        }
        let ports = serving.iter().chain(standby).flat_map(|container| &container.badge.proxied_ports);
        let published = ports.map(HostPort::socket).collect();
        let serving = serving.iter().map(|container| container.badge.pod.service.clone()).collect();
        let (phase, pods, gate) =
            outcome.map_or((Phase::Switching, Vec::new(), Default::default()), |outcome| {
                locks.extend(outcome.locks);
                (outcome.phase, outcome.pods, outcome.gate)
            });
        let is_kept = |pod: &&Pod| applied.is_some_and(|applied| applied.id() != pod.duty.release);
        self.status = ProjectStatus {
            target: self.target(),
            surveyed: false,
            refused: self.status.refused.take(),
            conflicts: std::mem::take(&mut self.status.conflicts),
            directions: papers.directions.as_ref().map(Signed::<Directions>::id),
            plan: papers.plan.as_ref().map(Plan::id),
            progress: self.assigned.clone().map(|(assignment, before)| (assignment, before.unwrap_or(phase))),
            claims,
            pods,
            serving,
            published,
            gate,
            left: self.left(context, &containers),
            arrived: self.ledger.arrived.clone(),
            patches: PatchStatus {
                stages: self.patches.stages.clone(),
                conditions: self.patches.conditions.clone(),
            },
            kept: self.applied.pods.iter().filter(is_kept).map(|pod| pod.key.service.clone()).collect(),
        };
        self.limit_cpu(&containers, context);
    }
}
