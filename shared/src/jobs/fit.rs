//! Every rule on whether a gateway may take a job. The policy chooses among those that may.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Berth, Choice, Recipe, Score, Task, Work};
use crate::models::Advisor;
use crate::names::ProjectName;
use crate::placement::{Refusal, Room, Tenure, admit, is_eligible, policy};
use crate::pods::Wait;
use crate::rollout::policy::{Host, Stage, steer};
use crate::rollout::{Plan, Standing};
use crate::slack::demand;
use crate::spec::Class;
use crate::trust::GatewayId;
use crate::units::Resources;
use crate::wire::{Phase, ProjectStatus, Record};

/// So often evicted, an elastic job runs as a rigid one wherever it can.
pub const MOST_EVICTIONS: u32 = 3;
const JOBS_PER_CORE: u32 = 2;

/// Why a gateway cannot take a job.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Unfit {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("it is a cloud agent, and the job stays on the site")]
    Cloud,
    #[error("it is a cloud agent, and a gateway has room")]
    SiteHasRoom,
    #[error("it joined after the job's registry login was sealed")]
    NoLogin,
    #[error("it is draining")]
    Draining,
    #[error("its engine is down")]
    EngineDown,
    #[error("it is about to switch to another release")]
    Switching,
    #[error("it does not have the project yet")]
    NoProject,
    #[error("it runs {0} jobs already")]
    Busy(u32),
    #[error("no rigid pod there has the slack, and nothing else is free")]
    NoSlack,
    #[error("another gateway has slack to lend")]
    SlackElsewhere,
    #[error("another gateway can guarantee it room, after {MOST_EVICTIONS} evictions")]
    RoomElsewhere,
    #[error("it is kept for a job that has waited longer")]
    Promised,
    #[error("a rollout is under way, and would be held up less by a job elsewhere")]
    Steered,
    #[error("it cannot write to its disk")]
    CannotWrite,
    #[error("it has just turned the job down")]
    TurnedDown,
    #[error("the job could not start there: {0}")]
    Unable(String),
}

/// A gateway, with the jobs that are on their way to it and not in its record yet.
pub struct Vacancy<'a> {
    pub record: &'a Record,
    pub coming: Vec<Berth>,
    pub is_promised: bool,
}

/// A job that needs a gateway.
pub struct Applicant<'a> {
    pub task: &'a Task,
    pub recipe: Recipe<'a>,
    pub evictions: u32,
    /// Gateways that have had their try.
    pub barred: &'a [(GatewayId, Unfit)],
}

/// How well a job would be housed, the best last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lodging {
    Cloud,
    /// An elastic job in room that nothing has reserved.
    Loose,
    Slack,
    Reserved,
}

/// A gateway that may take a job, the class that the job would have there, and what is free.
type Allowed<'a> = (&'a Record, Class, Resources);

/// What is known of a job besides what it asks for.
pub struct Outlook<'a> {
    pub life: Option<Duration>,
    pub popularity: f32,
    /// Of its project, while one is under way.
    pub rollout: Option<&'a Plan>,
}

pub struct Placing {
    pub berth: Berth,
    pub choice: Choice,
    pub decision: policy::Choice,
}

impl Applicant<'_> {
    /// Whether the gateway could ever run it, however full it is now.
    pub fn is_eligible(&self, record: &Record) -> Result<(), Unfit> {
        let Recipe { release, name, template } = self.recipe;
        if record.member.cloud && !(self.task.terms.cloud && template.terms.cloud) {
            return Err(Unfit::Cloud);
        }
        is_eligible(&template.group(name), record)?;
        let is_sealed = release.locker(name).is_some_and(|locker| !locker.keys.contains_key(&record.id()));
        if is_sealed && matches!(self.task.work, Work::Own(_)) {
            return Err(Unfit::NoLogin);
        }
        Ok(fits(template.service.reservation, record.profile.capacity)?)
    }

    /// The class that it would run in, if the gateway has room now.
    pub fn admit(&self, vacancy: &Vacancy) -> Result<Class, Unfit> {
        self.lodge(vacancy).map(|(class, ..)| class)
    }

    /// With what is free on the gateway.
    fn lodge(&self, vacancy: &Vacancy) -> Result<(Class, Lodging, Resources), Unfit> {
        let (record, Recipe { release, name, template }) = (vacancy.record, self.recipe);
        self.is_eligible(record)?;
        if let Some((_, why)) = self.barred.iter().find(|(gateway, _)| *gateway == record.id()) {
            return Err(why.clone());
        }
        self.is_open(vacancy)?;
        let no_project = ProjectName::of_jobs();
        let mut room = Room::new(record, &no_project);
        room.claims.add(&Berth::claims(vacancy.coming.iter()));
        admit(&release.spec, &template.group(name), &room, Tenure::New)?;

        let service = &template.service;
        let is_owed_room = self.evictions >= MOST_EVICTIONS && service.reservation.fits_in(room.unreserved());
        let (class, lodging) = match service.class {
            Class::Rigid => (Class::Rigid, Lodging::Reserved),
            Class::Elastic if is_owed_room => (Class::Rigid, Lodging::Reserved),
            Class::Elastic => (Class::Elastic, vacancy.lend(demand(service)).ok_or(Unfit::NoSlack)?),
        };
        Ok((class, if record.member.cloud { Lodging::Cloud } else { lodging }, room.free()))
    }

    fn is_open(&self, vacancy: &Vacancy) -> Result<(), Unfit> {
        let (record, project) = (vacancy.record, self.task.work.project());
        let jobs = (record.jobs.running.len() + vacancy.coming.len()) as u32;
        let lacks = |project| record.projects.get(project).is_none_or(|status| status.plan.is_none());
        let awaits_room =
            |status: &ProjectStatus| matches!(status.progress, Some((_, Phase::Waiting(Wait::Jobs))));
        Err(match () {
            () if record.upkeep.is_draining() => Unfit::Draining,
            () if record.jobs.cannot_write => Unfit::CannotWrite,
            () if !record.engine_up => Unfit::EngineDown,
            () if project.is_some_and(lacks) => Unfit::NoProject,
            () if project.is_some_and(|project| record.jobs.closed.contains(project)) => Unfit::Switching,
            () if record.projects.values().any(awaits_room) => Unfit::Switching,
            () if jobs >= record.profile.capacity.cpu.0.div_ceil(1000) * JOBS_PER_CORE => Unfit::Busy(jobs),
            () if vacancy.is_promised => Unfit::Promised,
            () => return Ok(()),
        })
    }

    /// `from` has the job's input. An error has each gateway's reason.
    pub fn place(
        &self,
        vacancies: &[Vacancy],
        from: &Record,
        Outlook { life, popularity, rollout }: Outlook,
        advisor: &Advisor,
    ) -> Result<Placing, Vec<(GatewayId, Unfit)>> {
        let service = &self.recipe.template.service;
        let (mut allowed, mut verdicts) = self.best_housed(vacancies);
        if let Some(steered) = rollout.and_then(|plan| self.steer(plan, &allowed)) {
            let passed_over = allowed.extract_if(.., |(record, ..)| record.id() != steered);
            verdicts.extend(passed_over.map(|(record, ..)| (record.id(), Unfit::Steered)));
        }
        let berth = |(record, class, _): &Allowed| Berth {
            runner: record.id(),
            class: *class,
            reservation: service.reservation,
        };
        let berths: Vec<_> = allowed.iter().map(berth).collect();
        let candidates: Vec<_> =
            allowed.iter().map(|(record, _, free)| record.candidate([service], *free, Some(from))).collect();
        let input = self.task.input.size();
        let work = policy::Work { demand: demand(service), duration: life, input, popularity };
        let chosen = policy::choose(&work, &candidates, advisor);
        let Some((berth, decision)) = chosen.and_then(|chosen| Some((*berths.get(chosen.index)?, chosen)))
        else {
            return Err(verdicts);
        };
        let scores = decision.scores.iter().zip(&decision.latencies);
        let scores =
            scores.map(|(points, latency)| Ok(Score { points: *points, latency: latency.duration() }));
        let verdicts = (berths.iter().map(|berth| berth.runner).zip(scores))
            .chain(verdicts.into_iter().map(|(gateway, unfit)| (gateway, Err(unfit))));
        Ok(Placing { berth, choice: Choice { by: decision.by, verdicts: verdicts.collect() }, decision })
    }

    /// The gateways that would house it best, and why not each of the others.
    fn best_housed<'a>(&self, vacancies: &[Vacancy<'a>]) -> (Vec<Allowed<'a>>, Vec<(GatewayId, Unfit)>) {
        let lodgings: Vec<_> = vacancies.iter().map(|vacancy| self.lodge(vacancy)).collect();
        let best = lodgings.iter().flatten().map(|(_, lodging, _)| *lodging).max();
        let (mut allowed, mut verdicts) = (Vec::new(), Vec::new());
        for (Vacancy { record, .. }, lodging) in vacancies.iter().zip(lodgings) {
            match lodging {
                Ok((class, lodging, free)) if Some(lodging) == best => allowed.push((*record, class, free)),
                Ok((_, Lodging::Cloud, _)) => verdicts.push((record.id(), Unfit::SiteHasRoom)),
                Ok(_) if best == Some(Lodging::Slack) => verdicts.push((record.id(), Unfit::SlackElsewhere)),
                Ok(_) => verdicts.push((record.id(), Unfit::RoomElsewhere)),
                Err(unfit) => verdicts.push((record.id(), unfit)),
            }
        }
        (allowed, verdicts)
    }

    /// Towards the gateways that a rollout has passed, so that it need not wait for the job.
    fn steer(&self, plan: &Plan, allowed: &[Allowed]) -> Option<GatewayId> {
        let host = |(record, _, free): &Allowed| {
            let stage = match Standing::of(record, &self.recipe.release.project, plan, &[]) {
                standing if standing.is_settled() => Stage::Updated,
                standing if standing.is_switching() => Stage::Switching,
                _ => Stage::Waiting,
            };
            Host { stage, capacity: record.profile.capacity, free: *free, speed: record.readings.speed }
        };
        let hosts: Vec<_> = allowed.iter().map(host).collect();
        let (record, ..) = allowed.get(steer(demand(&self.recipe.template.service), &hosts)?)?;
        Some(record.id())
    }
}

impl Vacancy<'_> {
    fn lend(&self, wanted: Resources) -> Option<Lodging> {
        let load = &self.record.load;
        let unreserved = load.unreserved - Berth::claims(self.coming.iter()).reserved;
        let slack = load.slack.iter().map(|slack| (*slack, Lodging::Slack));
        let mut pools: Vec<_> = slack.chain([(unreserved, Lodging::Loose)]).collect();
        let mut take = |wanted: Resources| {
            let (left, lodging) = pools.iter_mut().find(|(left, _)| wanted.fits_in(*left))?;
            *left = *left - wanted;
            Some(*lodging)
        };
        for guest in self.coming.iter().filter(|berth| berth.class == Class::Elastic) {
            take(guest.reservation.max(crate::placement::NOMINAL));
        }
        take(wanted)
    }
}

fn fits(needed: Resources, free: Resources) -> Result<(), Refusal> {
    match () {
        () if needed.cpu > free.cpu => Err(Refusal::ShortOfCpu { needed: needed.cpu, free: free.cpu }),
        () if needed.memory > free.memory => {
            Err(Refusal::ShortOfMemory { needed: needed.memory, free: free.memory })
        }
        () => Ok(()),
    }
}
