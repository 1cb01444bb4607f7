//! The leader's work: a gateway for each job, another when that one is lost, and two live keepers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::custody::{Held, luggage};
use super::intake::Poll;
use super::runs::is_open_to;
use super::{Absent, Jobs, Scene, recipe};
use crate::clock::Backoff;
use crate::digest::Digest;
use crate::jobs::{Applicant, Ending, History, JobKey, Placing, Stage, Unfit, Vacancy};
use crate::membership::weight;
use crate::placement::policy;
use crate::trust::GatewayId;
use crate::units::{Bytes, Time};

/// How long a runner that is taken for lost gets to come back with its job still running.
const RETURN: Duration = Duration::from_secs(5);
/// For a submitter that stops sending.
const STALL: Duration = Duration::from_secs(120);
/// After this, later jobs no longer pass a job that is waiting for room.
const OVERTAKING: Duration = Duration::from_secs(30);
const LONGEST_PAUSE_DOUBLINGS: u32 = 4;

pub(super) type Refusals = Vec<(GatewayId, Unfit)>;

#[derive(Default)]
pub(super) struct Lead {
    /// A gateway that comes to lead first asks all others, since the job may have moved on without it.
    pub has_polled: bool,
    pub poll: Option<Poll>,
    pub refusals: Refusals,
    /// The attempt after which it began to wait for a gateway, and when.
    waiting: Option<(u32, Time)>,
    /// Between attempts, so that a gateway that turns it down is not asked again at once.
    pause: Backoff,
    /// The last attempt that a runner's record showed. The loss of an earlier one costs no retry.
    seen_running: u32,
    arrived: Option<(Bytes, Time)>,
    decision: Option<(policy::Choice, Time)>,
}

impl Lead {
    pub fn begin(&mut self) {
        self.has_polled = true;
    }
}

/// One round of placing, oldest job first.
struct Round<'a> {
    vacancies: Vec<Vacancy<'a>>,
    /// What found no room in this round. A job like it will find none either.
    turned_away: BTreeMap<(Digest, u32, bool), Refusals>,
}

impl Jobs {
    pub(super) fn lead(&mut self, scene: &mut Scene) {
        let mut led = Vec::new();
        for (key, held) in &mut self.held {
            if !held.is_open() {
                let retries = held.state().losses + held.state().evictions;
                let has_run =
                    held.state().outcome().is_some_and(|end| matches!(end.ending, Ending::Exited(_)));
                let decision = held.lead.decision.take().filter(|_| has_run);
                let learnt =
                    decision.map(|(choice, at)| choice.record((scene.now() - at).as_secs_f32(), retries));
                scene.actions.extend(learnt.map(crate::gateway::Action::Remember));
                continue;
            }
            let runner = held.state().berth().and_then(|berth| scene.record(berth.runner));
            if let Some(running) = runner.and_then(|record| record.jobs.run(*key)) {
                held.lead.seen_running = running.run.attempt;
            }
            if held.leader(scene) != Some(self.me) || !scene.is_informed {
                (held.lead.has_polled, held.lead.poll, held.lead.waiting) = (false, None, None);
                held.lead.refusals.clear();
            } else if held.lead.has_polled
                || held.lead.poll.get_or_insert_with(|| Poll::new(&mut self.rng)).is_done(*key, false, scene)
            {
                (held.lead.has_polled, held.lead.poll) = (true, None);
                led.push((held.entry.serial, *key));
            }
        }
        if led.is_empty() {
            return;
        }
        led.sort();
        let mut round = Round { vacancies: self.vacancies(scene), turned_away: BTreeMap::new() };
        for (_, key) in led {
            let Some(held) = self.held.get_mut(&key) else { continue };
            if !held.state().has_arrived {
                await_arrival(held, scene);
            }
            if held.is_open() && held.state().has_arrived {
                round.place(held, &self.history, scene);
            }
            if held.is_open() {
                appoint_keepers(key, held, scene);
            }
        }
    }

    fn vacancies<'a>(&self, scene: &Scene<'a>) -> Vec<Vacancy<'a>> {
        let placed = self.held.iter().filter_map(|(key, held)| Some((*key, held.state().berth()?)));
        let placed: Vec<_> = placed.collect();
        let vacancies = scene.everyone().map(|record| {
            let coming = placed
                .iter()
                .filter(|(key, berth)| berth.runner == record.id() && record.jobs.run(*key).is_none());
            Vacancy { record, coming: coming.map(|(_, berth)| *berth).collect(), is_promised: false }
        });
        vacancies.collect()
    }
}

fn await_arrival(held: &mut Held, scene: &Scene) {
    let me = scene.context.me();
    if held.copies(scene).is_some() {
        return held.amend(me, |state| state.has_arrived = true);
    }
    let have = scene.supplies.fetches.progress(&luggage(&held.entry.job)).have;
    let unchanged = held.lead.arrived.filter(|(before, _)| *before == have);
    let (_, since) = *held.lead.arrived.insert(unchanged.unwrap_or((have, scene.now())));
    if !held.is_whole && scene.context.clock.reached(since + STALL) {
        held.end(me, Ending::Failed("its input or image stopped arriving".into()));
    }
}

impl Round<'_> {
    fn place(&mut self, held: &mut Held, history: &History, scene: &Scene) {
        let (me, clock, attempt) = (scene.context.me(), scene.context.clock, held.state().attempt);
        let berth = held.state().berth();
        if berth.is_some_and(|berth| scene.record(berth.runner).is_some_and(|record| record.engine_up)) {
            held.lead.waiting = None;
            return held.lead.refusals.clear();
        }
        let waiting = held.lead.waiting.filter(|(after, _)| *after == attempt);
        let (_, since) = *held.lead.waiting.insert(waiting.unwrap_or((attempt, clock.now)));
        if (berth.is_some() && !clock.reached(since + RETURN)) || !held.lead.pause.is_over(clock) {
            return;
        }
        let Placing { berth: next, choice, decision } = match self.find_room(held, history, since, scene) {
            Ok(placing) => placing,
            Err(Err(Absent::Gone)) => {
                return held
                    .end(me, Ending::Failed("its template is gone, or no longer open to its device".into()));
            }
            Err(refusals) => {
                // A lost runner keeps the job for as long as no other could take it.
                held.lead.refusals = refusals.unwrap_or_default();
                if clock.reached(since + held.entry.job.task().terms.queue_timeout) {
                    held.end(me, Ending::Expired("no gateway had room".into()));
                }
                return;
            }
        };
        if berth.is_some() && held.lead.seen_running == attempt {
            held.lose(me);
        }
        if !held.is_open() {
            return;
        }
        held.amend(me, |state| {
            (state.stage, state.attempt) = (Stage::Placed(next), attempt.saturating_add(1));
            state.choice = Some(choice);
        });
        let lead = &mut held.lead;
        lead.pause.failures = lead.pause.failures.min(LONGEST_PAUSE_DOUBLINGS);
        lead.pause.fail(clock.now);
        lead.refusals.clear();
        // A placement that was turned down never had an outcome of its own.
        if lead.decision.is_none() || held.entry.state.losses + held.entry.state.evictions == 0 {
            lead.decision = Some((decision, clock.now));
        }
        let vacancy = self.vacancies.iter_mut().find(|vacancy| vacancy.record.id() == next.runner);
        vacancy.into_iter().for_each(|vacancy| vacancy.coming.push(next));
    }

    fn find_room(
        &mut self,
        held: &Held,
        history: &History,
        since: Time,
        scene: &Scene,
    ) -> Result<Placing, Result<Refusals, Absent>> {
        let (task, evictions) = (held.entry.job.task(), held.state().evictions);
        let like = (held.kind, evictions, task.terms.cloud);
        if let Some(refusals) = self.turned_away.get(&like) {
            return Err(Ok(refusals.clone()));
        }
        let recipe = recipe(&task.work, scene.projects).map_err(Err)?;
        if !is_open_to(&recipe, &held.entry.job) {
            return Err(Err(Absent::Gone));
        }
        let service = &recipe.template.service;
        let outlook = (history.life(held.kind, service), history.popularity(service, scene.now()));
        let applicant = Applicant { task, recipe, evictions };
        let placing = applicant.place(&self.vacancies, scene.context.own, outlook, scene.context.advisor);
        placing.map_err(|refusals| {
            if scene.context.clock.reached(since + OVERTAKING) {
                // One gateway is enough, and only one where it is jobs that are in the way.
                let would_fit = |vacancy: &&mut Vacancy| {
                    let mut emptied = vacancy.record.clone();
                    emptied.jobs.running.clear();
                    applicant
                        .admit(&Vacancy { record: &emptied, coming: Vec::new(), is_promised: false })
                        .is_ok()
                };
                let promised = self.vacancies.iter_mut().find(would_fit);
                promised.into_iter().for_each(|vacancy| vacancy.is_promised = true);
            }
            self.turned_away.insert(like, refusals.clone());
            Ok(refusals)
        })
    }
}

/// Those that keep it stay, unless they are lost or draining. The runner has it anyway, and so comes next.
fn appoint_keepers(key: JobKey, held: &mut Held, scene: &Scene) {
    let state = held.state();
    let rank = |id: &GatewayId| {
        let standing = scene.record(*id).map(|record| !record.upkeep.is_draining());
        let place = state.keepers.iter().position(|keeper| keeper == id).map(Reverse);
        Reverse((standing, place, state.runner() == Some(*id), weight(&key.0, id)))
    };
    let is_sound = |id: &GatewayId| scene.record(*id).is_some_and(|record| !record.upkeep.is_draining());
    if state.keepers.len() == 2 && state.keepers.iter().all(is_sound) {
        return;
    }
    let others = scene.gateways().map(|record| record.id()).filter(|id| !state.keepers.contains(id));
    let mut keepers: Vec<_> = others.chain(state.keepers.iter().copied()).collect();
    keepers.sort_by_cached_key(rank);
    keepers.truncate(2);
    if keepers != state.keepers {
        held.amend(scene.context.me(), |state| state.keepers = keepers);
    }
}
