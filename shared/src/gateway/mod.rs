//! One gateway's whole mind. Inputs and the time go in; actions and the next deadline come out.
//!
//! No input triggers a decision of its own. Each only changes what is known, and then all is decided afresh.

mod editions;
mod facts;
mod guests;
mod handover;
mod inbox;
mod io;
mod jobs;
mod pacing;
mod patches;
mod project;
mod propose;
mod pruning;
mod report;
mod scaling;
mod supplies;
mod switch;
mod upkeep;
mod vaults;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use io::*;
use rand::SeedableRng;
use rand_chacha::ChaCha20Rng;

use self::editions::Editions;
use self::facts::Facts;
use self::jobs::{Jobs, Scene};
pub use self::patches::Installed;
use self::patches::Senses;
use self::project::{Context, Project};
use self::pruning::Pruning;
use self::report::Voice;
use self::scaling::Traffic;
use self::supplies::Supplies;
use self::upkeep::Upkeep;
use crate::clock::Clock;
use crate::images::Setback;
use crate::membership::Members;
use crate::models::Advisor;
use crate::names::{ContainerId, ProjectName};
use crate::patches::{AppReport, at_once};
use crate::pods::{EngineView, Pod, Subject};
use crate::rollout::Openings;
use crate::routes::Routes;
use crate::slack::{Lending, PodId};
use crate::trust::{GatewayId, PublicKey, Roster};
use crate::units::Time;
use crate::wire::{HostUsage, Record, Usage, Version};

/// An engine that restarts within this time causes no failover.
const ENGINE_PATIENCE: Duration = Duration::from_secs(5);
/// After a boot, the uplink is spared for so long unless it is known that no neighbour has what is needed.
const FIRST_CONTACT: Duration = Duration::from_secs(20);
/// A gateway that is its own proposer hears itself at once. A few passes reach a standstill.
const MOST_PASSES: usize = 12;
/// In a record. The log has all.
const MOST_CONFLICTS: usize = 8;

pub struct Gateway {
    setup: Setup,
    me: GatewayId,
    rng: ChaCha20Rng,
    advisor: Advisor,
    /// As last handed over to be written.
    stored: Stored,
    roster: Roster,
    members: Members,
    projects: BTreeMap<ProjectName, Project>,
    supplies: Supplies,
    pruning: Pruning,
    uplink_sharers: u32,
    editions: Editions,
    facts: Facts,
    lending: Lending,
    traffic: Traffic,
    /// Each with the time at which it came.
    reports: BTreeMap<ContainerId, (Time, AppReport)>,
    upkeep: Upkeep,
    jobs: Jobs,
    record: Record,
    voice: Voice,
    /// The engine's state, or since when it has been away.
    engine: Result<EngineView, Time>,
    host: HostUsage,
    usage: BTreeMap<PodId, Usage>,
    openings: Openings,
    routes: Routes,
    locks: BTreeSet<ContainerId>,
    listened_to: BTreeSet<GatewayId>,
    strangers: BTreeSet<PublicKey>,
    informed: bool,
    /// When the last decisions run out.
    review: Option<Time>,
    actions: Vec<Action>,
}

impl Gateway {
    pub fn new(mut setup: Setup, stored: Stored, advisor: Advisor) -> Self {
        let me = setup.identity.public();
        let mut roster = stored.roster.clone();
        roster.assume(&setup.member);
        let version = Version { incarnation: stored.incarnation.saturating_add(1), sequence: 0 };
        let record = Record::new(version, setup.member.clone(), setup.profile.clone());
        let projects = stored
            .projects
            .iter()
            .map(|(name, ledger)| (name.clone(), Project::new(name.clone(), ledger.clone())));
        let mut rng = ChaCha20Rng::from_seed(setup.seed);
        Self {
            me,
            jobs: Jobs::new(me, std::mem::take(&mut setup.jobs), ChaCha20Rng::from_rng(&mut rng)),
            rng,
            advisor,
            roster,
            members: Members::new(me, setup.heartbeat),
            projects: projects.collect(),
            supplies: Supplies::new(stored.shelf.clone()),
            pruning: Pruning::default(),
            uplink_sharers: 1,
            editions: Editions::default(),
            facts: Facts::default(),
            lending: Lending::default(),
            traffic: Traffic::default(),
            reports: BTreeMap::new(),
            upkeep: Upkeep::new(stored.upkeep.clone()),
            voice: Voice::new(record.clone()),
            record,
            engine: Err(Time::default()),
            host: HostUsage::default(),
            usage: BTreeMap::new(),
            openings: Openings { download: true, switch: true },
            routes: Routes::default(),
            locks: BTreeSet::new(),
            listened_to: BTreeSet::new(),
            strangers: BTreeSet::new(),
            informed: false,
            review: Some(Time::default()),
            actions: Vec::new(),
            stored,
            setup,
        }
    }

    /// Returns what to do, and when to call again with [`Input::Tick`].
    pub fn handle(
        &mut self,
        now: Time,
        inputs: impl IntoIterator<Item = Input>,
    ) -> (Vec<Action>, Option<Time>) {
        let clock = Clock::at(now);
        let mut news = false;
        for input in inputs {
            news |= self.take_in(input, now);
        }
        for lost in self.members.judge() {
            self.actions.push(Action::Tell(Event::Lost(self.roster.name(&lost))));
            news = true;
        }
        let informed = self.members.is_informed(self.roster.ids(), &clock);
        if std::mem::replace(&mut self.informed, informed) != informed
            || news
            || self.review.is_some_and(|due| due <= now)
        {
            self.decide(now);
        }
        self.send_scale_notes();
        self.beat(&clock);
        (std::mem::take(&mut self.actions), [clock.next(), self.review].into_iter().flatten().min())
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// The pods whose data a move has freed for `asker` to copy.
    pub fn cargo(&self, project: &ProjectName, number: u64, asker: GatewayId) -> Option<Vec<Pod>> {
        self.projects.get(project)?.cargo(number, asker, &self.setup.member.platform)
    }

    /// True if it could change a decision.
    fn take_in(&mut self, input: Input, now: Time) -> bool {
        match input {
            Input::Tick => return false,
            Input::Brokers(count) => self.count_brokers(count, now),
            Input::Message { from, message } => return self.hear(from, message, now),
            Input::Engine(Some(view)) => self.engine = Ok(view),
            Input::Engine(None) if self.engine.is_err() => return false,
            Input::Engine(None) => {
                self.engine = Err(now);
                for project in self.projects.values_mut() {
                    project.keeper.lose_engine(&mut project.ledger.journal, now);
                }
            }
            Input::Done { project, subject, result } => {
                if let Some(project) = self.projects.get_mut(&project) {
                    if let (Subject::Move(number), Ok(())) = (&subject, &result) {
                        project.ledger.arrived.insert(*number);
                    }
                    if let (Subject::Patch(service), Ok(())) = (&subject, &result) {
                        project.finish_patch_step(service);
                    }
                    project.keeper.finish(subject, result, now);
                }
            }
            Input::Loaded { tag, mut result } => {
                if result.is_ok() && self.engine.as_ref().is_ok_and(|engine| !engine.tags.contains(&tag)) {
                    result = Err(Setback {
                        reason: format!("the engine took image {tag}, and does not list it"),
                        lasting: true,
                    });
                }
                self.supplies.loaded(tag, result, now);
            }
            Input::Conflicts { project, paths } => {
                if let Some(Project { status, .. }) = self.projects.get_mut(&project) {
                    let room = MOST_CONFLICTS.saturating_sub(status.conflicts.len());
                    status.conflicts.extend(paths.into_iter().take(room));
                }
            }
            Input::Edition(edition) => return self.take_edition(edition),
            Input::Blobs(held) => self.supplies.fetches.set_held(held),
            Input::Advanced { blob, have } => return self.supplies.fetches.advance(blob, have),
            Input::Fetched { blob, result } => {
                let downloaded = self.supplies.fetches.finish(blob, result, now);
                self.supplies.shelf.meter.spend(self.me, downloaded);
            }
            Input::Facts { asker, holding } => return self.learn_facts(asker, holding, now),
            Input::Usage { host, containers } => return self.measure(host, &containers, now),
            Input::AppReports(reports) => return self.take_reports(reports, now),
            Input::Served(totals) => return self.meter(totals, now),
            Input::Calendar(openings, month) => {
                self.supplies.shelf.meter.turn_to(month);
                return std::mem::replace(&mut self.openings, openings) != openings
                    || self.supplies.shelf != self.stored.shelf;
            }
            Input::Upkeep(input) => self.learn_of_upkeep(input, now),
            Input::Job(input) => return self.learn_of_jobs(input, now),
            Input::Address(address) => return self.record.profile.address.replace(address) != Some(address),
        }
        true
    }

    fn decide(&mut self, now: Time) {
        let clock = Clock::at(now);
        self.members.rewatch(now);
        let listened_to = self.members.listened_to(self.roster.ids());
        if listened_to != self.listened_to {
            self.actions.push(Action::Watch(listened_to.clone()));
            self.listened_to = listened_to;
        }
        self.record.engine_up =
            self.engine.as_ref().map_or_else(|since| !clock.reached(*since + ENGINE_PATIENCE), |_| true);
        // So that an eviction by the kernel is not first taken for a crash.
        if !self.lending.loans().is_empty() {
            self.lend(&clock);
        }
        let (mut routes, mut locks) = Default::default();
        for _ in 0..MOST_PASSES {
            (routes, locks) = Default::default();
            if !self.pass(&mut routes, &mut locks, &clock) {
                break;
            }
        }
        // A replica leaves the routes before it is told to stop.
        if routes != self.routes {
            self.actions.push(Action::Routes(routes.clone()));
            self.routes = routes;
        }
        if locks != self.locks {
            self.actions.push(Action::Locks(locks.clone()));
            self.locks = locks;
        }
        for (name, project) in &mut self.projects {
            let steps =
                project.keeper.steps.drain().into_iter().map(|step| project.templates.spare_from(step));
            self.actions.extend(steps.map(|step| Action::Step(name.clone(), step)));
        }
        self.probe_facts(&clock);
        self.catch_up(&clock);
        self.catch_up_on_models(&clock);
        let mut for_jobs = self.jobs.kept(&self.setup.member.platform, self.setup.store_limit);
        for_jobs.blobs.extend(self.projects.values().flat_map(Project::patch_blobs));
        let store = (&mut self.supplies, self.setup.store_limit);
        self.pruning.prune(&self.projects, store, (self.engine.as_ref().ok(), for_jobs), &mut self.actions);
        let sharers = 1 + self
            .members
            .live()
            .filter(|record| record.stock.is_downloading && !record.member.cloud)
            .count() as u32;
        if std::mem::replace(&mut self.uplink_sharers, sharers) != sharers {
            self.actions.push(Action::ShareUplink(sharers));
        }
        self.offer_slack(&clock);
        self.publish(now);
        for (name, project) in &mut self.projects {
            project.save_lessons(self.stored.projects.get(name) != Some(&project.ledger), now);
        }
        self.persist();
        self.review = clock.next();
    }

    /// True if another pass could decide more.
    fn pass(&mut self, routes: &mut Routes, locks: &mut BTreeSet<ContainerId>, clock: &Clock) -> bool {
        let others: Vec<_> = self.members.live().filter(|record| !record.member.cloud).collect();
        let context = Context {
            identity: &self.setup.identity,
            own: &self.record,
            members: &self.members,
            others: &others,
            engine: self.engine.as_ref().ok(),
            memory_available: self.host.memory_available,
            lending: &self.lending,
            advisor: &self.advisor,
            senses: Senses {
                host: &self.host,
                usage: &self.usage,
                served: &self.traffic.totals,
                reports: &self.reports,
            },
            patches_at_once: at_once(self.setup.uplink_rate),
            openings: self.openings,
            budget: self.setup.monthly_budget,
            has_listened: self.informed || clock.reached(Time(FIRST_CONTACT)),
            clock,
        };
        let mut proposed = false;
        for project in self.projects.values_mut() {
            project.record_wave(&context, &mut self.actions);
            project.autoscale(&context, self.informed);
            project.templates.running = self.jobs.pods_of(&project.name).cloned().collect();
            proposed |= self.informed && project.propose(&context);
            project.follow(&context, &mut self.supplies, &mut self.actions);
            project.patch(&context, &mut self.supplies, &mut self.actions);
            project.look_after(&context, routes, locks);
        }
        let jobs = self.jobs.tend(&mut Scene {
            context: &context,
            projects: &self.projects,
            supplies: &mut self.supplies,
            host: &self.host,
            store_limit: self.setup.store_limit,
            is_informed: self.informed,
            some_away: self.members.live().count() + 1 < self.roster.ids().count(),
            actions: &mut self.actions,
        });
        proposed |= std::mem::replace(&mut self.record.jobs, jobs) != self.record.jobs;
        let cancelled = self.supplies.fetches.sweep(|gateway| self.members.is_live(gateway));
        self.actions.extend(cancelled.into_iter().map(Action::Cancel));
        let changed = self.lend(clock) | self.update_record();
        self.keep_up(locks, clock) || changed || proposed
    }

    fn persist(&mut self) {
        let ledgers = || {
            let known = self.projects.iter().filter(|(_, project)| project.ledger.papers.target().is_some());
            known.map(|(name, project)| (name, &project.ledger))
        };
        let (stored, incarnation) = (&self.stored, self.record.version.incarnation);
        if (stored.incarnation, &stored.roster, &stored.shelf, &stored.upkeep)
            != (incarnation, &self.roster, &self.supplies.shelf, &self.upkeep.stored)
            || !ledgers().eq(&stored.projects)
        {
            self.stored = Stored {
                incarnation,
                roster: self.roster.clone(),
                projects: ledgers().map(|(name, ledger)| (name.clone(), ledger.clone())).collect(),
                shelf: self.supplies.shelf.clone(),
                upkeep: self.upkeep.stored.clone(),
            };
            self.actions.insert(0, Action::Persist(Box::new(self.stored.clone())));
        }
    }
}
