//! Messages and inputs about jobs, and who may send which.

use std::time::Duration;

use super::answers::Asker;
use super::intake::Poll;
use super::{Jobs, Projects, recipe};
use crate::gateway::{self, Gateway};
use crate::jobs::{Action, Ending, Input, Job, JobKey, Message, Order, Receipt, Rejection, State, Work};
use crate::trust::{GatewayId, PublicKey, Unchecked};
use crate::units::Time;
use crate::wire::Audience;

const ASKED_ABOUT: usize = 256;

impl Gateway {
    /// True if it could change a decision.
    pub(in crate::gateway) fn hear_of_jobs(&mut self, from: PublicKey, message: Message, now: Time) -> bool {
        let (is_operator, member) = (self.setup.site.is_operator(&from), self.roster.get(&from));
        let is_peer = member.is_some() && from != self.me;
        let is_gateway = is_peer && member.is_some_and(|member| !member.cloud);
        let (jobs, was_news) =
            (&mut self.jobs, !matches!(message, Message::List { .. } | Message::Read { .. }));
        let answer = match message {
            Message::Submit(order) if is_operator && !self.setup.member.cloud => self.hear_order(order, now),
            Message::Watch(key) if is_operator => {
                let Some(held) = jobs.held.get_mut(&key) else { return false };
                held.askers.add(Asker::Operator(from), now);
                None
            }
            Message::Cancel(key) if is_operator => {
                let Some(held) = jobs.held.get_mut(&key) else { return false };
                held.askers.add(Asker::Operator(from), now);
                if held.is_open() {
                    held.end(self.me, Ending::Cancelled);
                }
                None
            }
            Message::List { nonce, ended, id } if is_operator => {
                Some(Message::Listing { nonce, views: jobs.list(ended, id.as_ref(), now) })
            }
            Message::Read { run, offsets } if is_operator => {
                self.actions.push(gateway::Action::Job(Action::Read { reader: from, run, offsets }));
                None
            }
            Message::Poll { key, nonce, wants_it } if is_gateway => {
                jobs.hear_poll(from, key, nonce, wants_it)
            }
            Message::Known { key, nonce, state } if is_peer => {
                jobs.hear_known(from, (key, nonce), state.map(|state| *state), is_gateway);
                None
            }
            Message::Sync { key, job, state, copy, watches } if is_peer => {
                if is_gateway {
                    let site = &self.setup.site;
                    let job = job.filter(|(epoch, job)| {
                        *epoch == jobs.epoch && job.key() == key && job.is_genuine(site)
                    });
                    jobs.hear_sync(from, key, (job.map(|(_, job)| *job), *state, copy, watches), now)
                } else {
                    jobs.hear_cloud(from, key, *state, copy)
                }
            }
            Message::Synced(key, copy) if is_peer => {
                if let Some(peer) = jobs.held.get_mut(&key).and_then(|held| held.peers.get_mut(&from)) {
                    peer.has = copy.max(peer.has.filter(|_| copy.is_some()));
                }
                None
            }
            Message::Ran(work, took) if is_gateway => {
                let signer =
                    if let Work::Own(release) = &work { Some(release.unchecked().signer()) } else { None };
                if signer.is_none_or(|signer| self.setup.site.is_operator(&signer)) {
                    jobs.learn_of_run(&work, took, &self.projects, now);
                }
                None
            }
            _ => return false,
        };
        self.actions.extend(answer.map(|answer| answer.to(Audience::One(from))));
        was_news
    }

    fn hear_order(&mut self, order: Unchecked, now: Time) -> Option<Message> {
        let order = match self.setup.site.open::<Order>(order) {
            Ok(order) => order,
            Err(why) => {
                return Some(Message::Rejected(JobKey([0; 16]), Rejection::Unreadable(why.to_string())));
            }
        };
        let key = JobKey::of_operator(&order.task.id);
        let is_ours = order.site == self.setup.site.id();
        is_ours.then(|| self.jobs.order(order, now))?.err().map(|why| Message::Rejected(key, why))
    }

    /// True if it could change a decision.
    pub(in crate::gateway) fn learn_of_jobs(&mut self, input: Input, now: Time) -> bool {
        let jobs = &mut self.jobs;
        match input {
            Input::Saved { key, stamp } => {
                jobs.failed_write = stamp.is_none().then_some(now);
                jobs.held.get_mut(&key).map(|held| held.saved(stamp, now)).is_some()
            }
            Input::Started { run: id, ran } => {
                jobs.runs.get_mut(&id.key).filter(|run| run.id == id).map(|run| run.start(ran, now)).is_some()
            }
            Input::Finished { run: id, end } => jobs
                .runs
                .get_mut(&id.key)
                .filter(|run| run.id == id)
                .map(|run| run.finish(end, now))
                .is_some(),
            Input::Request { topic, payload, via } => {
                jobs.request((&topic, payload, via), &self.projects, now, &mut self.actions)
            }
        }
    }
}

impl Jobs {
    /// Of two gateways that take in one id at once, the lower key goes first. `None` has the asker ask again.
    fn hear_poll(&mut self, from: GatewayId, key: JobKey, nonce: u64, wants_it: bool) -> Option<Message> {
        if let Some(held) = self.held.get_mut(&key) {
            if wants_it {
                held.peers.insert(from, Default::default());
                held.peers.get_mut(&from)?.watches = true;
                return None;
            }
            let state = held.is_durable().then(|| Box::new(held.state().clone()))?;
            return Some(Message::Known { key, nonce, state: Some(state) });
        }
        if let Some(pending) = self.intake.pending.get_mut(&key).filter(|_| wants_it) {
            if self.me < from {
                return None;
            }
            // What the asker said before it took the job in no longer holds.
            pending.poll = Some(Poll::new(&mut self.rng));
        }
        self.intake.asked_about.push_front(key);
        self.intake.asked_about.truncate(ASKED_ABOUT);
        Some(Message::Known { key, nonce, state: None })
    }

    fn hear_known(
        &mut self,
        from: GatewayId,
        (key, nonce): (JobKey, u64),
        state: Option<State>,
        is_gateway: bool,
    ) {
        let poll = match self.held.get_mut(&key) {
            Some(held) => {
                match state {
                    Some(state) if is_gateway => held.merge(state),
                    Some(state) => held.take_report(self.me, from, state),
                    None => {}
                }
                held.lead.poll.as_mut()
            }
            None => self.intake.pending.get_mut(&key).and_then(|pending| pending.poll.as_mut()),
        };
        if let Some(poll) = poll.filter(|poll| poll.nonce == nonce) {
            poll.answered.insert(from);
        }
    }

    fn hear_sync(
        &mut self,
        from: GatewayId,
        key: JobKey,
        (job, state, copy, watches): (Option<Job>, State, Receipt, bool),
        now: Time,
    ) -> Option<Message> {
        let held = match (self.held.get_mut(&key), job) {
            (Some(held), _) => held,
            (None, Some(job)) => self.hold(job, state.clone(), now),
            (None, None) => return Some(Message::Synced(key, None)),
        };
        held.merge(state);
        let peer = held.peers.entry(from).or_default();
        (peer.has, peer.awaits_receipt) = (peer.has.max(Some(copy)), true);
        peer.watches |= watches;
        None
    }

    /// A cloud agent brings no job, and is told only of those that may overflow. What it says in vain is
    /// confirmed all the same, or it would say it for ever.
    fn hear_cloud(&mut self, from: GatewayId, key: JobKey, state: State, copy: Receipt) -> Option<Message> {
        let echo = Message::Synced(key, Some(Receipt { incarnation: u64::MAX, is_whole: true, ..copy }));
        let Some(held) = self.held.get_mut(&key).filter(|held| held.entry.job.task().terms.cloud) else {
            return Some(echo);
        };
        held.take_report(self.me, from, state);
        let (ours, peer) = (held.entry.state.stamp(), held.peers.entry(from).or_default());
        peer.has = peer.has.max(Some(Receipt { stamp: copy.stamp.min(ours), ..copy }));
        peer.awaits_receipt = copy.stamp <= ours;
        (copy.stamp > ours).then_some(echo)
    }

    pub(super) fn learn_of_run(
        &mut self,
        work: &Work,
        took: Option<Duration>,
        projects: &Projects,
        now: Time,
    ) {
        self.history.note(work, took);
        if let Ok(recipe) = recipe(work, projects) {
            self.history.count(&recipe.template.service, now);
        }
    }
}
