//! Jobs in the simulator: an operator who submits them, their files and containers, and what must hold of them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use covey_shared::digest::Digest;
use covey_shared::gateway::Input as CoreInput;
use covey_shared::jobs::{
    Action, End, Ending, Entry, Input, JobKey, Message, Order, Parcel, RunId, Task, Work,
};
use covey_shared::names::{ContainerId, ProjectName};
use covey_shared::pods::{Container, Pod, State};
use covey_shared::release::Release;
use covey_shared::spec::{Blob, Service, Spec, Template, Terms};
use covey_shared::trust::{PublicKey, Signed};
use covey_shared::units::{Bytes, Millicores, Resources};
use covey_shared::wire::{self, Audience};

use super::{AgentEvent, Behaviour, Event, Sabotage, World, seconds};

/// Two fit on a gateway, and a third does not.
const RESERVATION: Resources = Resources { cpu: Millicores(1500), memory: Bytes::mib(64) };

#[derive(Default)]
pub(super) struct Jobs {
    submitted: BTreeMap<JobKey, Submitted>,
    /// Every message about jobs, as a broker could keep them.
    recorded: Vec<(PublicKey, usize, Vec<u8>)>,
}

struct Submitted {
    task: Task,
    milliseconds: u64,
    /// On so many disks, the operator was told.
    accepted: Option<u32>,
    /// The operator has heard back since it last submitted.
    is_answered: bool,
    starts: u32,
    has_run: bool,
}

/// What a gateway has of jobs, outside its agent.
#[derive(Default)]
pub(super) struct Shed {
    pub files: BTreeMap<JobKey, (std::time::Duration, Entry)>,
    containers: BTreeMap<RunId, ContainerId>,
    /// Those that the agent of this life is following.
    pub followed: BTreeSet<RunId>,
}

pub(super) enum JobEvent {
    Submit(JobKey),
    Exit { node: usize, run: RunId, container: ContainerId },
}

impl World {
    /// Submits a job that runs for so long. Submitting its id again must run nothing.
    pub fn submit(&mut self, id: u32, milliseconds: u64) -> Result<()> {
        let (id, has_input) = (id.to_string().parse()?, id % 3 == 1);
        let key = JobKey::of_operator(&id);
        let service = Service { reservation: RESERVATION, ..self.service("job:1", Behaviour::Works) };
        let jobs = [("job".parse()?, Template { service, ..Template::default() })].into();
        let release = Release::of_job(self.site.id(), Spec { jobs, ..Spec::default() });
        let input = Parcel::Stored(Blob { digest: Digest::of(&key.0), size: Bytes(1000) });
        let task = Task {
            id,
            work: Work::Own(Signed::new(&release, &self.operator)?),
            input: if has_input { input } else { Parcel::default() },
            terms: Terms { retries: Terms::MOST_RETRIES, ..Terms::default() },
        };
        let new =
            Submitted { task, milliseconds, accepted: None, is_answered: false, starts: 0, has_run: false };
        self.jobs.submitted.entry(key).or_insert(new).is_answered = false;
        self.with_jobs(JobEvent::Submit(key))
    }

    /// How often any job's container was started, at most.
    pub fn most_starts(&self) -> u32 {
        self.jobs.submitted.values().map(|job| job.starts).max().unwrap_or(0)
    }

    /// Whether every job is on two gateways, for all that the operator has been told.
    pub fn jobs_are_safe(&self) -> bool {
        self.jobs.submitted.values().all(|job| job.accepted == Some(2) || job.has_run)
    }

    pub fn remembered_jobs(&self) -> usize {
        self.nodes.iter().map(|node| node.shed.files.len()).max().unwrap_or(0)
    }

    pub fn restart_agent(&mut self, node: usize) {
        self.nodes[node].agent = None;
        self.within(50..2000, Event::Boot(node));
    }

    /// Delivers the first so many messages about jobs again.
    pub fn replay(&mut self, count: usize) {
        for (at, (from, to, bytes)) in self.jobs.recorded.clone().into_iter().take(count).enumerate() {
            self.within(at as u64 * 100..at as u64 * 100 + 1, Event::Packet { from, to, bytes });
        }
    }

    pub(super) fn overhear(
        &mut self,
        from: PublicKey,
        audience: Audience,
        message: &wire::Message,
    ) -> Result<()> {
        let (Audience::One(reader), wire::Message::Job(about)) = (audience, message) else { return Ok(()) };
        if let Some(to) = self.nodes.iter().position(|node| node.id() == reader) {
            self.jobs.recorded.push((from, to, postcard::to_allocvec(message)?));
        }
        let Message::View(view) = about else { return Ok(()) };
        let disks = self.nodes.iter().filter(|node| node.shed.files.contains_key(&view.key)).count() as u32;
        let job = self.jobs.submitted.get_mut(&view.key).context("a job that nobody submitted")?;
        let is_open = view.state.outcome().is_none();
        if job.accepted.is_none() && is_open && self.sabotage.is_none() {
            ensure!(view.accepted <= Some(disks), "job {} is accepted on {disks} disks: {view:?}", view.id);
        }
        job.accepted = job.accepted.max(view.accepted);
        job.is_answered |= view.accepted.is_some() || !is_open;
        Ok(())
    }

    pub(super) fn with_jobs(&mut self, event: JobEvent) -> Result<()> {
        match event {
            JobEvent::Submit(key) => self.offer_job(key),
            JobEvent::Exit { node, run, container } => {
                let engine = &mut self.nodes[node].engine;
                let Some(container) = engine.containers.get_mut(&container).filter(|it| it.is_active())
                else {
                    return Ok(());
                };
                container.state = State::Exited(0);
                self.jobs.submitted.entry(run.key).and_modify(|job| job.has_run = true);
                let inputs = self.report_end(node, run);
                self.feed(node, inputs)
            }
        }
    }

    fn offer_job(&mut self, key: JobKey) -> Result<()> {
        let Some(job) = self.jobs.submitted.get(&key).filter(|job| !job.is_answered) else { return Ok(()) };
        let (task, node) = (job.task.clone(), self.pick(self.nodes.len()));
        if let Some(record) = &self.nodes[node].record {
            let (gateway, epoch) = (record.id(), record.jobs.epoch);
            let order = Order { site: self.site.id(), gateway, epoch, is_fresh: false, task };
            let submit = Message::Submit(Signed::new(&order, &self.operator)?.unchecked().clone());
            self.publish(None, Audience::One(gateway), &wire::Message::Job(submit))?;
            self.publish(None, Audience::All, &wire::Message::Job(Message::Watch(key)))?;
        }
        self.within(500..2500, Event::Job(JobEvent::Submit(key)));
        Ok(())
    }

    pub(super) fn perform_for_job(&mut self, at: usize, action: Action) {
        match action {
            Action::Forget(keys) => self.nodes[at].shed.files.retain(|key, _| !keys.contains(key)),
            Action::Save(_) => self.later(at, 1..40, AgentEvent::Job(Box::new(action))),
            // After any `Run` that came before it.
            Action::Stop(_) => self.later(at, 300..600, AgentEvent::Job(Box::new(action))),
            action => self.later(at, 20..300, AgentEvent::Job(Box::new(action))),
        }
    }

    pub(super) fn carry_out_for_job(&mut self, at: usize, action: Action) -> Result<Vec<CoreInput>> {
        let node = &mut self.nodes[at];
        Ok(match action {
            Action::Save(entry) => {
                let (key, stamp) = (entry.job.key(), Some(entry.state.stamp()));
                // Through JSON, as on a real disk.
                node.shed
                    .files
                    .insert(key, (self.now, serde_json::from_str(&serde_json::to_string(&entry)?)?));
                self.activity += 1;
                self.strike_after_write(at);
                vec![CoreInput::Job(Input::Saved { key, stamp })]
            }
            Action::Run { run, pod, input, .. } => {
                if let Some(pod) = pod.filter(|_| !node.shed.containers.contains_key(&run)) {
                    ensure!(
                        input.blob().is_none_or(|it| node.blobs.contains(&it.digest)),
                        "a job lacks its input"
                    );
                    self.start_job(at, run, &pod)?;
                }
                self.nodes[at].shed.followed.insert(run);
                let started = CoreInput::Job(Input::Started { run, ran: seconds(0) });
                [started].into_iter().chain(self.report_end(at, run)).collect()
            }
            Action::Stop(run) => {
                let container =
                    node.shed.containers.get(&run).and_then(|id| node.engine.containers.get_mut(id));
                container.into_iter().for_each(|container| container.state = State::Exited(137));
                self.report_end(at, run)
            }
            Action::Discard(id) => {
                node.engine.containers.remove(&id);
                let run = node.shed.containers.extract_if(.., |_, other| *other == id).next();
                let view = node.engine.view();
                run.map_or(vec![view], |(run, _)| self.report_end(at, run))
            }
            _ => Vec::new(),
        })
    }

    fn start_job(&mut self, node: usize, run: RunId, pod: &Pod) -> Result<()> {
        let job = self.jobs.submitted.get_mut(&run.key).context("a job that nobody submitted")?;
        job.starts += 1;
        let (id, length): (ContainerId, _) = (format!("j{}", self.scheduled).parse()?, job.milliseconds);
        self.within(length..length + 1, Event::Job(JobEvent::Exit { node, run, container: id.clone() }));
        let engine = &mut self.nodes[node].engine;
        ensure!(engine.tags.contains_key(&pod.image.tag()), "a job lacks its image");
        let container = Container {
            state: State::Running,
            ..super::engine::created(&id, id.to_string(), run.badge(pod))
        };
        engine.containers.insert(id.clone(), container);
        let running = engine
            .containers
            .values()
            .filter(|it| it.badge.project == ProjectName::of_jobs() && it.is_active());
        // One that has been given to another gateway meanwhile may be on its way out.
        ensure!(
            running.count() <= 2 || self.faults.partitions,
            "gw{node} runs more jobs than it has room for"
        );
        self.nodes[node].shed.containers.insert(run, id);
        Ok(())
    }

    /// The engine's view, and the run's end if it has ended and the agent is following it.
    fn report_end(&mut self, at: usize, run: RunId) -> Vec<CoreInput> {
        let node = &mut self.nodes[at];
        let container = node.shed.containers.get(&run).and_then(|id| node.engine.containers.get(id));
        let end = match container.map(|container| container.state) {
            Some(State::Running) => None,
            Some(State::Exited(0)) => Some(End::Exited { code: 0, cause: None, output: Default::default() }),
            _ => Some(End::Lost),
        };
        let finished =
            end.filter(|_| node.shed.followed.remove(&run)).map(|end| Input::Finished { run, end });
        [node.engine.view()].into_iter().chain(finished.map(CoreInput::Job)).collect()
    }

    pub(super) fn tamper_with_job(&self, message: &mut Message, to: usize) {
        match (self.sabotage, message, &self.nodes[to].record) {
            (Some(Sabotage::Epoch), Message::Sync { job: Some((epoch, _)), .. }, Some(record)) => {
                *epoch = record.jobs.epoch;
            }
            (Some(Sabotage::Poll), Message::Poll { wants_it, .. }, _) => *wants_it = false,
            _ => {}
        }
    }

    /// Every job has run to its end, and no live gateway thinks otherwise.
    pub(super) fn check_jobs(&self) -> Result<()> {
        for (key, job) in &self.jobs.submitted {
            let files =
                self.nodes.iter().filter(|node| !node.is_dead).filter_map(|node| node.shed.files.get(key));
            let states: Vec<_> = files.map(|(_, entry)| &entry.state).collect();
            let is_done =
                states.iter().all(|it| it.outcome().is_some_and(|end| end.ending == Ending::Exited(0)));
            ensure!(job.has_run && is_done, "job {} has not run to its end: {states:#?}", job.task.id);
        }
        Ok(())
    }
}
