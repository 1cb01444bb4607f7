//! This gateway's part in drains and upgrades.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Action, Gateway};
use crate::clock::Clock;
use crate::names::ContainerId;
use crate::pods::{Container, PodState};
use crate::rollout::Verdict;
use crate::trust::{PublicKey, Signed};
use crate::units::Time;
use crate::upkeep::{self, Hold, Input, Message, Orders, Presence, Scene, Status, Walk};
use crate::wire::{self, Record};

/// Orders that a record speaks of are usually on their way already.
const IN_THE_POST: Duration = Duration::from_millis(300);
const ASK_AGAIN: Duration = Duration::from_secs(2);
/// Of a pod's state, in a record.
const LONGEST_STATE: usize = 300;

pub(super) struct Upkeep {
    /// Lent to the walk for each step.
    pub stored: upkeep::Stored,
    walk: Walk,
    /// When to ask for newer orders, and how often that has been done.
    asking: Option<(Time, usize)>,
}

impl Upkeep {
    pub fn new(stored: upkeep::Stored) -> Self {
        Self { stored, walk: Walk::default(), asking: None }
    }
}

impl Gateway {
    pub(super) fn hear_of_upkeep(&mut self, from: PublicKey, message: Message, _now: Time) {
        match (message, &mut self.upkeep.stored.orders) {
            (Message::Orders(offered), held) => Orders::adopt(held, &self.setup.site, offered),
            (Message::WantOrders, Some(held)) => {
                let orders = Message::Orders(held.unchecked().clone());
                self.reply(from, wire::Message::Upkeep(orders));
            }
            (Message::WantOrders, None) => {}
        }
    }

    pub(super) fn learn_of_upkeep(&mut self, input: Input, _now: Time) {
        self.upkeep.walk.learn(input);
    }

    /// True if another pass could decide more.
    pub(super) fn keep_up(&mut self, locks: &mut BTreeSet<ContainerId>, clock: &Clock) -> bool {
        self.ask_for_orders(clock);
        let mut walk = std::mem::take(&mut self.upkeep.walk);
        walk.stored = std::mem::take(&mut self.upkeep.stored);
        let before = walk.stored.clone();
        if !walk.is_idle() {
            let others: Vec<_> = self.members.live().collect();
            let scene = self.scene(&others, &walk);
            walk.step(&scene, clock);
            locks.extend(self.lockable().filter(|_| walk.wants_locks).map(|container| container.id.clone()));
        }
        let mut status = walk.status(self.me, self.voice.brokers);
        // The operator overrode locks for the drain, and not for a later update of what stays.
        let mut plans = self.projects.values().filter_map(|project| project.ledger.papers.plan.as_ref());
        status.urgent &= plans.all(|plan| plan.verdict != Verdict::Pending);
        let news = self.news(&status).map(upkeep::Action::Tell);
        self.actions.extend(news.into_iter().chain(walk.actions.drain(..)).map(Action::Upkeep));
        self.upkeep.stored = std::mem::take(&mut walk.stored);
        self.upkeep.walk = walk;
        std::mem::replace(&mut self.record.upkeep, status) != self.record.upkeep
            || before != self.upkeep.stored
    }

    fn ask_for_orders(&mut self, clock: &Clock) {
        let held = self.upkeep.stored.orders.as_ref().map(Signed::<Orders>::id);
        let ahead: Vec<_> =
            self.members.live().filter(|it| it.upkeep.orders > held).map(Record::id).collect();
        if ahead.is_empty() {
            self.upkeep.asking = None;
            return;
        }
        let (due, tries) = self.upkeep.asking.get_or_insert((clock.now + IN_THE_POST, 0));
        if let Some(&holder) = ahead.get(*tries % ahead.len()).filter(|_| clock.reached(*due)) {
            // Orders that this version cannot read would be asked for without end, so ever less often.
            (*due, *tries) = (clock.now + ASK_AGAIN * (1 << (*tries / 4).min(8)), *tries + 1);
            clock.reached(*due);
            self.reply(holder, wire::Message::Upkeep(Message::WantOrders));
        }
    }

    /// Ready containers whose applications can ask not to be stopped.
    fn lockable(&self) -> impl Iterator<Item = &Container> {
        self.engine.iter().flat_map(|view| &view.containers).filter(|container| {
            let project = self.projects.get(&container.badge.project);
            container.badge.lock
                && project.is_some_and(|it| it.keeper.is_ready(container, &it.ledger.journal))
        })
    }

    fn scene<'a>(&self, others: &'a [&'a Record], walk: &Walk) -> Scene<'a> {
        let all = others.iter().copied().chain([&self.record]);
        let gateways: Vec<_> = all.filter(|it| it.engine_up && !it.member.cloud).collect();
        let present: Vec<_> = self
            .projects
            .values()
            .filter_map(|project| Presence::of(&project.ledger.papers, &gateways))
            .collect();
        // It has no plan yet, or this gateway has not heard the latest.
        let unknown = self.projects.iter().find(|(name, project)| {
            let mut theirs = gateways.iter().filter_map(|record| record.projects.get(*name));
            (project.target().is_some() && project.ledger.papers.plan.is_none())
                || theirs.any(|status| project.lags_behind(status))
        });
        let pods = self
            .record
            .projects
            .iter()
            .flat_map(|(name, status)| status.pods.iter().map(move |pod| (name, pod)));
        let trouble = |state: &PodState| match state {
            PodState::Ready | PodState::Completed | PodState::Stopping => None,
            _ if state.awaits_slack() => None,
            PodState::Failing(why) => Some(format!("failing: {why:.LONGEST_STATE$}")),
            PodState::Waiting(wait) => Some(format!("waiting for {wait}")),
            PodState::Creating | PodState::Starting => Some("starting".into()),
        };
        Scene {
            me: self.me,
            others,
            enrolled: self.roster.members().filter(|it| !it.cloud).map(|it| it.enrolment.gateway).collect(),
            informed: self.informed,
            site_brokers: self.setup.site.charter.brokers.len(),
            connected_brokers: self.voice.brokers,
            window_is_open: self.openings.switch,
            engine_is_up: self.engine.is_ok(),
            unrest: present
                .iter()
                .find_map(Presence::unrest)
                .or(unknown.map(|(name, _)| Hold::Moves(name.clone()))),
            leaving: present
                .iter()
                .find_map(|project| project.leaving(self.me, |of, name| walk.expects(of, name))),
            jobs: upkeep::unfinished_jobs(&self.record),
            locked: self
                .lockable()
                .find(|container| !container.unlocked)
                .map(|it| Hold::Lock(it.badge.project.clone(), it.badge.pod.service.clone())),
            ready: pods
                .clone()
                .filter(|(_, pod)| pod.state == PodState::Ready)
                .map(|(project, pod)| (project.clone(), pod.key.service.clone()))
                .collect(),
            unready: pods
                .filter_map(|(project, pod)| {
                    Some((project.clone(), pod.key.service.clone(), trouble(&pod.state)?))
                })
                .collect(),
            awaited: present
                .iter()
                .find(|it| !self.record.upkeep.drained && it.is_awaited(self.me))
                .map(Presence::project),
        }
    }

    /// A line for the log.
    fn news(&self, status: &Status) -> Option<String> {
        let before = &self.record.upkeep;
        let stage = |status: &Status| status.stage.map(|stage| stage.to_string());
        match &status.halt {
            Some(halt) if status.halt != before.halt => {
                Some(format!("the upgrade has halted: {}", halt.describe(&self.roster)))
            }
            _ if status.is_down() && before.orders.is_none() => {
                Some(format!("upgrade: it was {} when the agent ended", stage(status)?))
            }
            _ if stage(status) != stage(before) => {
                Some(format!("upgrade: {}", stage(status).unwrap_or_else(|| "its turn is over".into())))
            }
            _ if status.drained == before.drained => None,
            _ if status.drained => Some("this gateway is drained, and takes no new work".into()),
            _ => Some("this gateway is drained no more".into()),
        }
    }
}
