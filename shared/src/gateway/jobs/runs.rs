//! The runner's work: admits a job, gets its image and input, and sees its container through.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::custody::Held;
use super::{Jobs, Scene, recipe};
use crate::clock::Backoff;
use crate::gateway::project::Context;
use crate::gateway::supplies::{Errand, Lack};
use crate::jobs::{
    Action, Applicant, Berth, Cause, End, Ending, Job, JobKey, MOST_EVICTIONS, Message, Outcome, Recipe,
    RunId, Running, Stage, Status, Vacancy,
};
use crate::names::ProjectName;
use crate::pods::Pod;
use crate::spec::{Class, Origin};
use crate::units::Time;
use crate::wire::Audience;

/// Another runner may be about to want the same image. Its record gets so long to say so.
const CONFERRING: Duration = Duration::from_millis(200);
const DISCARD_AGAIN: Duration = Duration::from_secs(10);

pub(super) struct Run {
    pub id: RunId,
    pub berth: Berth,
    pub project: Option<ProjectName>,
    /// `None` if its container was found after a restart, and its template was not.
    pub pod: Option<Pod>,
    pub life: Option<Duration>,
    since: Time,
    pub unseated_since: Option<Time>,
    /// The driver has it.
    is_launched: bool,
    has_container: bool,
    relaunch: Backoff,
    /// When it was seen running, and for how long it had been by then.
    started: Option<(Time, Duration)>,
    halt: Option<Halt>,
    trouble: Option<String>,
    end: Option<End>,
}

/// Why a container is stopped.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Halt {
    Timeout,
    Evicted,
    /// The job has ended, or runs elsewhere.
    Unwanted,
}

impl Run {
    pub fn start(&mut self, ran: Duration, now: Time) {
        (self.started, self.has_container) = (Some((now, ran)), true);
    }

    pub fn finish(&mut self, end: End, now: Time) {
        self.is_launched = false;
        match end {
            End::EngineAway => self.relaunch.fail(now),
            end => self.end = Some(end),
        }
    }

    pub fn ran(&self, now: Time) -> Duration {
        self.started.map_or(Duration::ZERO, |(seen, before)| before.saturating_add(now - seen))
    }

    pub fn stop(&mut self, why: Halt, scene: &mut Scene) {
        if self.halt.is_none() && self.is_launched {
            scene.act(Action::Stop(self.id));
        }
        self.halt = self.halt.filter(|_| why != Halt::Unwanted).or(Some(why));
    }

    /// False once it is over.
    fn advance(&mut self, held: &mut Held, scene: &mut Scene) -> bool {
        let (me, clock, terms) = (scene.context.me(), scene.context.clock, held.entry.job.task().terms);
        let is_wanted = held.state().berth() == Some(self.berth) && held.state().attempt == self.id.attempt;
        if !is_wanted {
            self.stop(Halt::Unwanted, scene);
        }
        if self.is_launched {
            if self.started.is_some_and(|(seen, ran)| clock.reached(seen + terms.timeout.saturating_sub(ran)))
            {
                self.stop(Halt::Timeout, scene);
            }
            self.yield_if_evicted(scene);
            return true;
        }
        let ran_out = self.halt == Some(Halt::Timeout);
        // What it had borrowed may have been taken back faster than it could be evicted.
        if matches!(self.end, Some(End::Exited { cause: Some(Cause::OutOfMemory), .. }))
            && self.berth.class == Class::Elastic
            && held.state().evictions < MOST_EVICTIONS
        {
            self.halt.get_or_insert(Halt::Evicted);
        }
        let exit = |ending, output| Outcome { ending, runner: Some(me), ran: self.ran(clock.now), output };
        match self.halt {
            Some(Halt::Unwanted) => {}
            Some(Halt::Evicted) => {
                held.amend(me, |state| (state.stage, state.evictions) = (Stage::Queued, state.evictions + 1));
            }
            _ if self.end.is_none() && !ran_out => return self.prepare(held, scene),
            _ => match &self.end {
                Some(End::Exited { code, cause, output }) => {
                    let ending = match cause {
                        Some(Cause::TooMuchOutput) => Ending::TooMuchOutput(terms.max_output),
                        _ if ran_out => Ending::TimedOut,
                        Some(Cause::OutOfMemory) => Ending::OutOfMemory,
                        None => Ending::Exited(*code),
                    };
                    held.amend(me, |state| state.stage = Stage::Ended(exit(ending, output.clone())));
                }
                Some(End::Refused(reason)) => held.fail(me, reason.clone()),
                _ if ran_out => held.end(me, Ending::TimedOut),
                _ => held.lose(me),
            },
        }
        false
    }

    /// False if it will not start here.
    fn prepare(&mut self, held: &mut Held, scene: &mut Scene) -> bool {
        let (me, clock, task) = (scene.context.me(), scene.context.clock, held.entry.job.task());
        if !self.has_container {
            if scene.context.own.upkeep.is_draining() {
                held.amend(me, |state| state.stage = Stage::Queued);
                return false;
            }
            let has_input = task.input.blob().is_none_or(|blob| held.fetch(blob, scene));
            let lack = self.supply(task.terms.urgent, scene).or((!has_input).then_some(Lack::UnderWay));
            self.trouble =
                if let Some(Lack::Trouble(trouble)) = &lack { Some(trouble.clone()) } else { None };
            let ending = match lack {
                None => None,
                Some(Lack::Lasting(reason)) => Some(Ending::Failed(reason)),
                Some(_) if !clock.reached(self.since + task.terms.queue_timeout) => return true,
                Some(_) => {
                    Some(Ending::Expired(self.trouble.take().unwrap_or("its image did not come".into())))
                }
            };
            if let Some(ending) = ending {
                // The next job deserves a fresh try.
                scene.supplies.forget_setbacks();
                match ending {
                    Ending::Failed(reason) => held.fail(me, reason),
                    ending => held.end(me, ending),
                }
                return false;
            }
            match self.may_start(scene) {
                Some(true) => {}
                Some(false) => return true,
                None => {
                    held.amend(me, |state| state.stage = Stage::Queued);
                    return false;
                }
            }
        }
        if held.is_durable() && scene.context.engine.is_some() && self.relaunch.is_over(clock) {
            self.is_launched = true;
            let pod = self.pod.clone().filter(|_| !self.has_container);
            scene.act(Action::Run {
                run: self.id,
                pod,
                input: task.input.clone(),
                max_output: task.terms.max_output,
            });
        }
        true
    }

    fn supply(&mut self, is_urgent: bool, scene: &mut Scene) -> Option<Lack> {
        let (pod, context) = (self.pod.as_mut()?, scene.context);
        if pod.vault.is_none() {
            let keys = self.project.as_ref().and_then(|project| scene.projects.get(project));
            pod.unlock(
                &keys.map(|project| project.ledger.keys.clone()).unwrap_or_default(),
                context.identity,
            );
        }
        // What a cloud agent takes from the site crosses the site's uplink.
        let is_outside = context.own.member.cloud && pod.image.origin != Origin::Operator;
        let registry_only = Context { others: &[], ..*context };
        let context =
            if is_outside && pod.service.file_blobs().count() == 0 { &registry_only } else { context };
        let conferring = context.others.iter().filter(|_| !context.clock.reached(self.since + CONFERRING));
        let errand = &mut Errand {
            context,
            release: &pod.release,
            vault: pod.vault.as_deref(),
            expected: conferring.map(|record| record.id()).collect(),
            is_urgent,
            needed: &mut BTreeSet::new(),
            actions: scene.actions,
        };
        scene.supplies.supply(pod, errand)
    }
}

impl Jobs {
    /// True if a job has left this gateway, and may need another.
    pub(super) fn run(&mut self, scene: &mut Scene) -> bool {
        let has_refused = scene.context.engine.is_some() && self.admit(scene);
        let (mut ended, before) = (Vec::new(), self.runs.len());
        self.runs.retain(|key, run| {
            let Some(held) = self.held.get_mut(key) else { return false };
            let (was_open, goes_on) = (held.is_open(), run.advance(held, scene));
            ended.extend((was_open && !held.is_open()).then_some(*key));
            goes_on
        });
        ended.into_iter().for_each(|key| self.tell_of_run(key, scene));
        self.discard(scene);
        has_refused || self.runs.len() < before
    }

    fn admit(&mut self, scene: &mut Scene) -> bool {
        let (me, own, mut has_refused) = (self.me, scene.context.own, false);
        let containers = scene.context.containers(&ProjectName::of_jobs());
        let mut placed: Vec<_> = (self.held.iter_mut())
            .filter(|(key, held)| held.state().runner() == Some(me) && !self.runs.contains_key(key))
            .filter_map(|(key, held)| Some((*key, held.state().berth()?, held)))
            .collect();
        placed.sort_by_key(|(.., held)| held.entry.serial);
        for (key, berth, held) in placed {
            let id = RunId { key, attempt: held.state().attempt };
            let has_container = containers.iter().any(|container| container.badge.pod == id.pod());
            let task = held.entry.job.task();
            let recipe =
                recipe(&task.work, scene.projects).ok().filter(|recipe| is_open_to(recipe, &held.entry.job));
            if !has_container {
                // After a restart the job may have been given to another.
                let is_confirmed = held.leader(scene).is_some_and(|leader| {
                    if leader == me { held.lead.has_polled } else { held.is_in_step(leader, scene) }
                });
                if !is_confirmed {
                    continue;
                }
                let coming = self.runs.values().filter(|run| own.jobs.run(run.id.key).is_none());
                let vacancy = Vacancy {
                    record: own,
                    coming: coming.map(|run| run.berth).collect(),
                    is_promised: false,
                };
                let evictions = held.state().evictions;
                if recipe.is_none_or(|recipe| {
                    Applicant { task, recipe, evictions, barred: &[] }.admit(&vacancy).is_err()
                }) {
                    held.amend(me, |state| state.stage = Stage::Queued);
                    has_refused = true;
                    continue;
                }
            }
            let pod = recipe
                .and_then(|recipe| recipe.pod(&own.member.platform))
                .map(|pod| in_class(pod, berth.class));
            let (relaunch, started, halt, trouble, end) = Default::default();
            let run = Run {
                id,
                berth,
                project: task.work.project().cloned(),
                life: pod.as_ref().and_then(|pod| self.history.life(held.kind, &pod.service)),
                pod,
                since: scene.now(),
                unseated_since: None,
                is_launched: false,
                has_container,
                relaunch,
                started,
                halt,
                trouble,
                end,
            };
            self.runs.insert(key, run);
        }
        has_refused
    }

    fn tell_of_run(&mut self, key: JobKey, scene: &mut Scene) {
        let Some((work, outcome)) =
            self.held.get(&key).and_then(|held| Some((held.work(), held.state().outcome()?)))
        else {
            return;
        };
        let Ending::Exited(code) = outcome.ending else { return };
        let speed = scene.context.own.readings.speed.unwrap_or(1.0);
        let took = Duration::try_from_secs_f32(outcome.ran.as_secs_f32() * speed).ok().filter(|_| code == 0);
        let work = work.clone();
        self.learn_of_run(&work, took, scene.projects, scene.now());
        if !scene.context.own.member.cloud && !scene.context.others.is_empty() {
            scene.actions.push(Message::Ran(work, took).to(Audience::All));
        }
    }

    /// A container goes only once the disk says what became of it.
    fn discard(&mut self, scene: &mut Scene) {
        let containers = scene.context.containers(&ProjectName::of_jobs());
        if containers.is_empty() && self.discarded.is_empty() {
            return;
        }
        let unsettled = self.held.iter().filter(|(_, held)| {
            !held.is_durable() || held.state().runner() == Some(self.me) && held.is_open()
        });
        let ids = unsettled.map(|(key, held)| RunId { key: *key, attempt: held.state().attempt });
        let needed: Vec<_> = ids.chain(self.runs.values().map(|run| run.id)).map(|id| id.pod()).collect();
        self.discarded.retain(|id, _| containers.iter().any(|container| container.id == *id));
        for container in containers.iter().filter(|container| !needed.contains(&container.badge.pod)) {
            if self
                .discarded
                .get(&container.id)
                .is_none_or(|at| scene.context.clock.reached(*at + DISCARD_AGAIN))
            {
                self.discarded.insert(container.id.clone(), scene.now());
                scene.act(Action::Discard(container.id.clone()));
            }
        }
    }

    /// Times stay as they were in `before`, so that their passing alone publishes nothing.
    pub(super) fn running(&self, before: &Status) -> Vec<Running> {
        let running = self.runs.values().map(|run| Running {
            run: run.id,
            project: run.project.clone(),
            berth: run.berth,
            life: run.life,
            ran: before.run(run.id.key).map_or(Duration::ZERO, |running| running.ran),
            trouble: run.trouble.clone(),
        });
        running.collect()
    }

    pub fn refresh(&self, status: &mut Status, now: Time) {
        for running in &mut status.running {
            running.ran = self.runs.get(&running.run.key).map_or(Duration::ZERO, |run| run.ran(now));
        }
    }

    pub fn pods_of<'a>(&'a self, project: &'a ProjectName) -> impl Iterator<Item = &'a Pod> {
        let runs = self.runs.values().filter(move |run| run.project.as_ref() == Some(project));
        runs.filter_map(|run| run.pod.as_ref())
    }
}

/// A gateway's word is not enough for a device's job: the signed template must name the device.
pub(super) fn is_open_to(recipe: &Recipe, job: &Job) -> bool {
    match job {
        Job::Ordered(_) => true,
        Job::Offloaded { address, .. } => recipe.template.opening.devices.contains_key(&address.device),
    }
}

/// An elastic job that has been given a reservation no longer yields to others.
fn in_class(mut pod: Pod, class: Class) -> Pod {
    if pod.service.class != class {
        let service = Arc::make_mut(&mut pod.service);
        service.class = class;
        if let Some(host) =
            service.container.create.get_mut("HostConfig").and_then(|host| host.as_object_mut())
        {
            host.retain(|setting, _| !["CpuShares", "OomScoreAdj"].contains(&setting.as_str()));
        }
    }
    pod
}
