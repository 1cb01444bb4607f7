//! This gateway's part in jobs: taking them in, keeping them, leading them and running them.

mod ahead;
mod answers;
mod custody;
mod guests;
mod inbox;
mod intake;
mod leading;
mod runs;
mod templates;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::Rng;
use rand_chacha::ChaCha20Rng;

pub(super) use self::ahead::Kept;
use self::custody::Held;
use self::intake::Intake;
use self::runs::Run;
pub(super) use self::templates::Templates;
use super::Action;
use super::project::{Context, Project};
use super::supplies::Supplies;
use crate::clock::Clock;
use crate::jobs::{self, Doors, Entry, History, JobKey, Message, Recipe, Status, Work};
use crate::names::{ContainerId, ProjectName};
use crate::trust::{GatewayId, PublicKey};
use crate::units::{Bytes, Time};
use crate::wire::{self, Audience, HostUsage, Record};

type Projects = BTreeMap<ProjectName, Project>;

pub(super) struct Jobs {
    me: GatewayId,
    rng: ChaCha20Rng,
    epoch: u64,
    serial: u64,
    /// When a job's file last could not be written.
    failed_write: Option<Time>,
    held: BTreeMap<JobKey, Held>,
    intake: Intake,
    runs: BTreeMap<JobKey, Run>,
    /// When each container that no run needs was last asked to go.
    discarded: BTreeMap<ContainerId, Time>,
    history: History,
    doors: Doors,
    ahead: ahead::Ahead,
}

/// What jobs see of the gateway and the site, and what they can ask of it.
pub(super) struct Scene<'a> {
    pub context: &'a Context<'a>,
    pub projects: &'a Projects,
    pub supplies: &'a mut Supplies,
    pub host: &'a HostUsage,
    pub store_limit: Bytes,
    pub is_informed: bool,
    /// Some gateway that has enrolled is not live.
    pub some_away: bool,
    pub actions: &'a mut Vec<Action>,
}

impl<'a> Scene<'a> {
    /// Of this gateway or a live one.
    fn record(&self, gateway: GatewayId) -> Option<&'a Record> {
        let context = self.context;
        if gateway == context.me() { Some(context.own) } else { context.members.record(&gateway) }
    }

    /// This gateway, the other live ones, and cloud agents.
    fn everyone(&self) -> impl Iterator<Item = &'a Record> + use<'a> {
        [self.context.own].into_iter().chain(self.context.members.live())
    }

    /// Those that can keep a job.
    fn gateways(&self) -> impl Iterator<Item = &'a Record> + use<'a> {
        self.everyone().filter(|record| !record.member.cloud)
    }

    fn now(&self) -> Time {
        self.context.clock.now
    }

    fn act(&mut self, action: jobs::Action) {
        self.actions.push(Action::Job(action));
    }

    fn send(&mut self, to: PublicKey, message: Message) {
        self.actions.push(message.to(Audience::One(to)));
    }
}

impl Message {
    fn to(self, audience: Audience) -> Action {
        Action::Send(audience, wire::Message::Job(self))
    }
}

/// Why there is no recipe.
enum Absent {
    Yet,
    Gone,
}

fn recipe<'a>(work: &'a Work, projects: &'a Projects) -> Result<Recipe<'a>, Absent> {
    let Work::Template { project, name, generation } = work else { return work.own().ok_or(Absent::Gone) };
    let project = projects.get(project).ok_or(Absent::Yet)?;
    let is_settled = project.ledger.papers.plan.as_ref().is_some_and(|plan| {
        plan.target.generation >= *generation
            && project.current().is_some_and(|now| now.id() == plan.release())
    });
    let recipe = project.current().and_then(|release| Recipe::of(release, name));
    recipe.ok_or(if is_settled { Absent::Gone } else { Absent::Yet })
}

impl Jobs {
    pub fn new(me: GatewayId, mut entries: Vec<Entry>, mut rng: ChaCha20Rng) -> Self {
        entries.sort_by_key(|entry| entry.serial);
        let mut history = History::default();
        for (entry, outcome) in entries.iter().filter_map(|entry| Some((entry, entry.state.outcome()?))) {
            if let jobs::Ending::Exited(code) = outcome.ending {
                history.note(&entry.job.task().work, (code == 0).then_some(outcome.ran));
            }
        }
        let (intake, runs, discarded, doors, ahead) = Default::default();
        Self {
            me,
            epoch: rng.next_u64(),
            rng,
            failed_write: None,
            serial: entries.last().map_or(0, |entry| entry.serial),
            held: entries.into_iter().map(|entry| (entry.job.key(), Held::from_disk(entry))).collect(),
            intake,
            runs,
            discarded,
            history,
            doors,
            ahead,
        }
    }

    /// Returns what the record should say.
    pub fn tend(&mut self, scene: &mut Scene) -> Status {
        self.open_doors(scene);
        self.take_in(scene);
        self.lead(scene);
        if self.run(scene) {
            self.lead(scene);
        }
        self.keep(scene);
        self.answer(scene);
        self.fetch_ahead(scene);
        let closed = scene.projects.iter().filter(|(_, project)| project.templates.is_closed());
        Status {
            epoch: self.epoch,
            running: self.running(&scene.context.own.jobs),
            closed: closed.map(|(name, _)| name.clone()).collect::<BTreeSet<_>>(),
            cannot_write: self.cannot_write(scene.context.clock),
            awaits_slack: self.awaits_slack(),
            is_handing_over: scene.context.own.upkeep.is_draining() && self.is_handing_over(scene),
        }
    }

    /// A file that is still due is tried again within this time.
    fn cannot_write(&self, clock: &Clock) -> bool {
        self.failed_write.is_some_and(|at| !clock.reached(at + Duration::from_secs(60)))
    }

    /// Every message that would have brought a job here is out of date from now on.
    fn turn_epoch(&mut self) {
        self.epoch = self.rng.next_u64();
    }
}
