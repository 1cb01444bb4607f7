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
use crate::jobs::{
    Applicant, Berth, Ending, History, JobKey, Outlook, Placing, Stage, State, Unfit, Vacancy,
};
use crate::membership::weight;
use crate::placement::policy;
use crate::rollout::Verdict;
use crate::trust::GatewayId;
use crate::units::{Bytes, Time};
use crate::wire::Record;

/// How long a runner that is taken for lost gets to come back with its job still running.
const RETURN: Duration = Duration::from_secs(5);
/// For a submitter that stops sending.
const STALL: Duration = Duration::from_secs(120);
/// After this, later jobs no longer pass a job that is waiting for room.
const OVERTAKING: Duration = Duration::from_secs(30);

pub(super) type Refusals = Vec<(GatewayId, Unfit)>;

#[derive(Default)]
pub(super) struct Lead {
    /// A gateway that comes to lead first asks all others, since the job may have moved on without it.
    pub has_polled: bool,
    pub poll: Option<Poll>,
    pub refusals: Refusals,
    /// Since when it has been waiting, after so many losses and evictions.
    waiting: Option<(u32, Time)>,
    /// Its runner, and since when that has been lost.
    runner: Option<(GatewayId, Option<Time>)>,
    /// Gateways that gave it back, and are not asked again at once.
    shunned: BTreeMap<GatewayId, Backoff>,
    /// The last attempt that a runner's record showed. The loss of an earlier one costs no retry.
    seen_running: u32,
    arrived: Option<(Bytes, Time)>,
    decision: Option<(policy::Choice, Time)>,
}

impl Lead {
    pub fn begin(&mut self) {
        self.has_polled = true;
    }

    /// Since when the job has needed a gateway, if it needs one now.
    fn need(&mut self, state: &State, scene: &Scene) -> Option<Time> {
        let (now, setbacks) = (scene.now(), state.losses.saturating_add(state.evictions));
        let Some(Berth { runner, .. }) = state.berth() else {
            self.runner
                .take()
                .into_iter()
                .for_each(|(last, _)| self.shunned.entry(last).or_default().fail(now));
            let waiting = self.waiting.filter(|(after, _)| *after == setbacks);
            return Some(self.waiting.insert(waiting.unwrap_or((setbacks, now))).1);
        };
        let is_lost = scene.record(runner).is_none_or(|record| !record.engine_up || record.jobs.cannot_write);
        let lost_before = self.runner.filter(|(known, _)| *known == runner).and_then(|(_, since)| since);
        let since = is_lost.then(|| lost_before.unwrap_or(now));
        self.runner = Some((runner, since));
        since.filter(|since| scene.context.clock.reached(*since + RETURN))
    }
}

/// Why a job is not placed.
enum Setback {
    Waits(Refusals),
    Fails(String),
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
                let decision =
                    held.lead.decision.take().filter(|(choice, _)| has_run && choice.rows.len() > 1);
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
                (held.lead.has_polled, held.lead.poll, held.lead.waiting, held.lead.runner) =
                    (false, None, None, None);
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
        let Some(since) = held.lead.need(&held.entry.state, scene) else { return held.lead.refusals.clear() };
        if clock.reached(since + held.entry.job.task().terms.queue_timeout) {
            return held.end(me, Ending::Expired("no gateway had room".into()));
        }
        let Placing { berth, choice, decision } = match self.find_room(held, history, since, scene) {
            Ok(placing) => placing,
            Err(Setback::Fails(reason)) => return held.end(me, Ending::Failed(reason)),
            // A lost runner keeps the job for as long as no other could take it.
            Err(Setback::Waits(refusals)) => return held.lead.refusals = refusals,
        };
        if held.state().berth().is_some() && held.lead.seen_running == attempt {
            held.lose(me);
        }
        if !held.is_open() {
            return;
        }
        held.amend(me, |state| {
            (state.stage, state.attempt) = (Stage::Placed(berth), attempt.saturating_add(1));
            state.choice = Some(choice);
        });
        let lead = &mut held.lead;
        (lead.runner, lead.refusals) = (Some((berth.runner, None)), Vec::new());
        // A placement that was turned down never had an outcome of its own.
        if lead.decision.is_none() || held.entry.state.losses + held.entry.state.evictions == 0 {
            lead.decision = Some((decision, clock.now));
        }
        let vacancy = self.vacancies.iter_mut().find(|vacancy| vacancy.record.id() == berth.runner);
        vacancy.into_iter().for_each(|vacancy| vacancy.coming.push(berth));
    }

    fn find_room(
        &mut self,
        held: &Held,
        history: &History,
        since: Time,
        scene: &Scene,
    ) -> Result<Placing, Setback> {
        let (task, state, clock) = (held.entry.job.task(), held.state(), scene.context.clock);
        let unable = state.unable.iter().map(|(gateway, why)| (*gateway, Unfit::Unable(why.clone())));
        let shunned = held.lead.shunned.iter().filter(|(_, pause)| !pause.is_over(clock));
        let barred: Vec<_> =
            unable.chain(shunned.map(|(gateway, _)| (*gateway, Unfit::TurnedDown))).collect();
        let like = barred.is_empty().then_some((held.kind, state.evictions, task.terms.cloud));
        if let Some(refusals) = like.and_then(|like| self.turned_away.get(&like)) {
            return Err(Setback::Waits(refusals.clone()));
        }
        let recipe = match recipe(&task.work, scene.projects) {
            Ok(recipe) if is_open_to(&recipe, &held.entry.job) => recipe,
            Err(Absent::Yet) => return Err(Setback::Waits(Vec::new())),
            _ => return Err(Setback::Fails("its template is gone, or no longer open to its device".into())),
        };
        let applicant = Applicant { task, recipe, evictions: state.evictions, barred: &barred };
        let is_untried = |record: &Record| {
            applicant.is_eligible(record).is_ok()
                && state.unable.iter().all(|(tried, _)| *tried != record.id())
        };
        if let Some((_, why)) =
            state.unable.last().filter(|_| state.berth().is_none() && !scene.everyone().any(is_untried))
        {
            return Err(Setback::Fails(why.clone()));
        }
        let plan = task.work.project().and_then(|name| scene.projects.get(name)?.ledger.papers.plan.as_ref());
        let outlook = Outlook {
            life: history.life(held.kind, &recipe.template.service),
            popularity: history.popularity(&recipe.template.service, clock.now),
            rollout: plan.filter(|plan| plan.verdict == Verdict::Pending && plan.committed.is_some()),
        };
        applicant.place(&self.vacancies, scene.context.own, outlook, scene.context.advisor).map_err(
            |refusals| {
                if clock.reached(since + OVERTAKING) {
                    self.promise(&applicant);
                }
                self.turned_away.extend(like.map(|like| (like, refusals.clone())));
                Setback::Waits(refusals)
            },
        )
    }

    /// Keeps later jobs off one gateway where it is only jobs that are in the way.
    fn promise(&mut self, applicant: &Applicant) {
        let would_fit = |vacancy: &&mut Vacancy| {
            let mut emptied = vacancy.record.clone();
            emptied.jobs.running.clear();
            applicant.admit(&Vacancy { record: &emptied, coming: Vec::new(), is_promised: false }).is_ok()
        };
        self.vacancies.iter_mut().find(would_fit).into_iter().for_each(|vacancy| vacancy.is_promised = true);
    }
}

/// Those that keep it stay, unless they are lost or draining. The runner has it anyway, and so comes next.
fn appoint_keepers(key: JobKey, held: &mut Held, scene: &Scene) {
    let state = held.state();
    let rank = |id: &GatewayId| {
        let standing = scene.record(*id).map(Record::can_keep_jobs);
        let place = state.keepers.iter().position(|keeper| keeper == id).map(Reverse);
        Reverse((standing, place, state.runner() == Some(*id), weight(&key.0, id)))
    };
    let is_sound = |id: &GatewayId| scene.record(*id).is_some_and(Record::can_keep_jobs);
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
