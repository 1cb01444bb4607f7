//! Takes jobs in from operators and devices, once it is known that the site does not have them already.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rand::Rng;

use super::answers::Asker;
use super::custody::{Retry, luggage};
use super::{Absent, Jobs, Projects, Scene, recipe};
use crate::clock::Clock;
use crate::digest::Digest;
use crate::gateway;
use crate::jobs::{
    Action, Address, Allowance, Applicant, Doors, Job, JobKey, Message, Order, Parcel, Recipe, Rejection,
    Reply, State, Task, Via, Work,
};
use crate::membership::weight;
use crate::names::{DeviceName, JobId, ProjectName, ServiceName};
use crate::spec::{Opening, Terms};
use crate::trust::{GatewayId, Signed};
use crate::units::{Bytes, Time};
use crate::wire::{Audience, Record};

/// Jobs that have not ended, on one gateway.
const LONGEST_QUEUE: usize = 256;
const PATIENCE: Duration = Duration::from_secs(20);
/// A device that floods is not answered in kind.
const REFUSALS: (u32, Duration) = (20, Duration::from_secs(10));

#[derive(Default)]
pub(super) struct Intake {
    pub pending: BTreeMap<JobKey, Pending>,
    rates: BTreeMap<(DeviceName, ProjectName, ServiceName), Allowance>,
    refusals: BTreeMap<DeviceName, Allowance>,
    /// Ids that others have asked about. An order that calls its id fresh may be late, and sent again elsewhere.
    pub asked_about: VecDeque<JobKey>,
    /// What the doors were last worked out from.
    doors_for: Vec<(Digest, bool)>,
}

pub(super) struct Pending {
    job: Job,
    /// A device's payload, if it is too large to travel with the job.
    payload: Option<Vec<u8>>,
    asker: Asker,
    since: Time,
    /// `None` for an id that nobody can have.
    pub poll: Option<Poll>,
}

/// A question to every live gateway.
pub(super) struct Poll {
    pub nonce: u64,
    pub answered: BTreeSet<GatewayId>,
    retry: Retry,
}

impl Poll {
    pub fn new(rng: &mut impl Rng) -> Self {
        Self { nonce: rng.next_u64(), answered: BTreeSet::new(), retry: Retry::default() }
    }

    /// Asks until all have answered. Cloud agents take no job in, so only a leader needs theirs.
    pub fn is_done(&mut self, key: JobKey, wants_it: bool, scene: &mut Scene) -> bool {
        let mut asked = scene.context.members.live().filter(|record| !(wants_it && record.member.cloud));
        let is_done = asked.all(|record| self.answered.contains(&record.id()));
        if !is_done && self.retry.is_due(scene.context.clock) {
            scene.actions.push(Message::Poll { key, nonce: self.nonce, wants_it }.to(Audience::All));
        }
        is_done
    }
}

impl Jobs {
    pub(super) fn order(&mut self, order: Signed<Order>, now: Time) -> Result<(), Rejection> {
        let (asker, is_fresh) = (Asker::Operator(order.unchecked().signer()), order.is_fresh);
        let (is_current, job) = ((order.gateway, order.epoch) == (self.me, self.epoch), Job::Ordered(order));
        if self.is_repeat(job.key(), &asker, now) {
            return Ok(());
        }
        if !is_current {
            return Err(Rejection::Stale { epoch: self.epoch });
        }
        self.queue_up(job, None, asker, is_fresh, now).inspect_err(|_| self.turn_epoch())
    }

    fn is_repeat(&mut self, key: JobKey, asker: &Asker, now: Time) -> bool {
        let held = self.held.get_mut(&key).map(|held| held.askers.add(asker.clone(), now));
        held.is_some() || self.intake.pending.contains_key(&key)
    }

    fn unended(&self) -> impl Iterator<Item = &Job> {
        let held = self.held.values().filter(|held| held.is_open()).map(|held| &held.entry.job);
        held.chain(self.intake.pending.values().map(|pending| &pending.job))
    }

    fn queue_up(
        &mut self,
        job: Job,
        payload: Option<Vec<u8>>,
        asker: Asker,
        is_fresh: bool,
        since: Time,
    ) -> Result<(), Rejection> {
        if self.cannot_write(&Clock::at(since)) {
            return Err(Rejection::CannotWrite);
        }
        if self.unended().count() >= LONGEST_QUEUE {
            return Err(Rejection::QueueFull(LONGEST_QUEUE as u32));
        }
        let is_fresh = is_fresh && !self.intake.asked_about.contains(&job.key());
        let poll = (!is_fresh).then(|| Poll::new(&mut self.rng));
        self.intake.pending.insert(job.key(), Pending { job, payload, asker, since, poll });
        Ok(())
    }

    /// True if it could change a decision. What does not come from a known device gets no answer.
    pub(super) fn request(
        &mut self,
        (topic, payload, via): (&str, Result<Vec<u8>, Bytes>, Via),
        projects: &Projects,
        now: Time,
        actions: &mut Vec<gateway::Action>,
    ) -> bool {
        let Some(parsed) = Address::parse(topic) else { return false };
        let (Ok(address) | Err(address)) = parsed.clone();
        if self.doors.devices.get(&address.device).is_none_or(|pass| pass.mailbox != address.mailbox) {
            return false;
        }
        let parsed = parsed.map_err(|_| Rejection::BadId);
        let Err(why) = parsed.and_then(|address| self.offload(address, payload, via, projects, now)) else {
            return true;
        };
        if self.intake.refusals.entry(address.device.clone()).or_default().take(REFUSALS, now) {
            let reply = Reply::refused(&why);
            actions.push(gateway::Action::Job(Action::Answer { address, via, result: None, reply }));
        }
        false
    }

    fn offload(
        &mut self,
        address: Address,
        payload: Result<Vec<u8>, Bytes>,
        via: Via,
        projects: &Projects,
        now: Time,
    ) -> Result<(), Rejection> {
        let release = projects.get(&address.project).and_then(|project| project.current());
        let Recipe { release, template, .. } = release
            .and_then(|release| Recipe::of(release, &address.template))
            .filter(|recipe| recipe.template.opening.devices.contains_key(&address.device))
            .ok_or(Rejection::NoTemplate)?;
        let Opening { max_input: limit, rate, queue, .. } = template.opening;
        let size = payload.as_ref().map_or_else(|size| *size, |bytes| Bytes(bytes.len() as u64));
        let payload = payload.ok().filter(|_| size <= limit).ok_or(Rejection::TooLarge { size, limit })?;
        let payer = (address.device.clone(), address.project.clone(), address.template.clone());
        if !self.intake.rates.entry(payer).or_default().take(rate, now) {
            return Err(Rejection::TooFast { count: rate.0, seconds: rate.1.as_secs() });
        }

        let id = address.id.clone().unwrap_or_else(|| JobId::random(&mut self.rng));
        let asker = Asker::Device(address.clone(), via);
        if self.is_repeat(JobKey::of_device(&address, &id), &asker, now) {
            return Ok(());
        }
        let (project, name) = (address.project.clone(), address.template.clone());
        let work = Work::Template { project, name, generation: release.generation };
        let is_alike =
            |job: &&Job| job.task().work.project().is_some() && job.task().work.kind() == work.kind();
        if self.unended().filter(is_alike).count() >= queue as usize {
            return Err(Rejection::QueueFull(queue));
        }
        let terms =
            Terms { max_output: template.terms.max_output.min(Opening::LARGEST_PAYLOAD), ..template.terms };
        let task = Box::new(Task { id, work, input: Parcel::of(&payload), terms });
        let (payload, is_fresh) = (task.input.blob().map(|_| payload), address.id.is_none());
        self.queue_up(Job::Offloaded { task, address, via }, payload, asker, is_fresh, now)
    }

    pub(super) fn take_in(&mut self, scene: &mut Scene) {
        let mut pending: Vec<_> = std::mem::take(&mut self.intake.pending).into_iter().collect();
        pending.sort_by_key(|(_, pending)| pending.since);
        for (key, mut pending) in pending {
            if self.is_repeat(key, &pending.asker, scene.now()) {
                continue;
            }
            let is_new =
                scene.is_informed && pending.poll.as_mut().is_none_or(|poll| poll.is_done(key, true, scene));
            let is_late = scene.context.clock.reached(pending.since + PATIENCE);
            let verdict = match recipe(&pending.job.task().work, scene.projects) {
                Ok(recipe) if is_new => can_ever_run(pending.job.task(), recipe, scene),
                Err(Absent::Gone) if is_new => Err(Rejection::NoTemplate),
                Err(_) if is_late && is_new => Err(Rejection::NoTemplate),
                _ if is_late => Err(Rejection::CutOff),
                _ => {
                    self.intake.pending.insert(key, pending);
                    continue;
                }
            };
            let Pending { job, payload, asker, .. } = pending;
            match (verdict, asker) {
                (Ok(()), asker) => {
                    payload.into_iter().for_each(|payload| scene.act(Action::Store(payload)));
                    let state = State::new(self.me, luggage(&job).is_empty());
                    let held = self.hold(job, state, scene.now());
                    held.lead.begin();
                    held.askers.add(asker, scene.now());
                }
                (Err(why), Asker::Operator(operator)) => {
                    self.turn_epoch();
                    scene.send(operator, Message::Rejected(key, why));
                }
                (Err(why), Asker::Device(address, via)) => {
                    scene.act(Action::Answer { address, via, result: None, reply: Reply::refused(&why) });
                }
            }
        }
    }

    /// Every gateway lets devices in. One for each project listens for them on outside brokers.
    pub(super) fn open_doors(&mut self, scene: &mut Scene) {
        let projects = scene.projects.iter().filter(|_| !scene.context.own.member.cloud);
        let releases = projects.filter_map(|(_, project)| project.current());
        let listens = |project: &ProjectName| {
            let rank = |record: &&Record| {
                let has_it = record.projects.get(project).is_some_and(|status| status.plan.is_some());
                (has_it, record.can_keep_jobs(), weight(project.as_str().as_bytes(), &record.id()))
            };
            scene.is_informed
                && scene.gateways().max_by_key(rank).is_some_and(|record| record.id() == self.me)
        };
        let releases: Vec<_> = releases
            .filter(|release| !release.spec.jobs.is_empty())
            .map(|release| (release, listens(&release.project)))
            .collect();
        let grounds: Vec<_> =
            releases.iter().map(|(release, listens)| (release.digest(), *listens)).collect();
        if std::mem::replace(&mut self.intake.doors_for, grounds) == self.intake.doors_for {
            return;
        }
        let mut doors = Doors::default();
        for (release, listens) in releases {
            for (device, pass) in release.spec.jobs.values().flat_map(|template| &template.opening.devices) {
                doors.devices.insert(device.clone(), pass.clone());
                doors
                    .filters
                    .extend(listens.then(|| format!("{}run/{}/#", pass.prefix(device), release.project)));
            }
        }
        self.intake.rates.retain(|(device, ..), _| doors.devices.contains_key(device));
        self.intake.refusals.retain(|device, _| doors.devices.contains_key(device));
        if doors != self.doors {
            scene.act(Action::Open(doors.clone()));
            self.doors = doors;
        }
    }
}

/// A gateway that is away may be the one that can.
fn can_ever_run(task: &Task, recipe: Recipe, scene: &Scene) -> Result<(), Rejection> {
    let applicant = Applicant { task, recipe, evictions: 0, barred: &[] };
    let refusals = scene.everyone().map(|record| Some((record.id(), applicant.is_eligible(record).err()?)));
    match refusals.collect() {
        Some(refusals) if !scene.some_away => Err(Rejection::Unfit(refusals)),
        _ => Ok(()),
    }
}
