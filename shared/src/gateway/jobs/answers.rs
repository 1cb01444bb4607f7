//! Tells operators and devices what has become of their jobs.

use std::time::Duration;

use super::custody::Held;
use super::leading::Refusals;
use super::{Jobs, Scene};
use crate::jobs::{Action, Address, Ending, Job, JobKey, Message, Reply, Stage, Via, View};
use crate::jobs::{Outcome, Stamp};
use crate::names::JobId;
use crate::trust::PublicKey;
use crate::units::Time;

/// An operator that still wants to know says so again within this time.
const ATTENTION: Duration = Duration::from_secs(30);
/// For a result that is on another gateway.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) enum Asker {
    Operator(PublicKey),
    Device(Address, Via),
}

#[derive(Default)]
pub(super) struct Askers {
    /// With when it last asked.
    operator: Option<(PublicKey, Time)>,
    /// What it was last told.
    shown: Option<(Stamp, Option<u32>, Refusals)>,
    device: Option<(Address, Via)>,
    /// The device has heard that its job is accepted.
    is_assured: bool,
    fetching_since: Option<Time>,
}

impl Askers {
    pub fn add(&mut self, asker: Asker, now: Time) {
        match asker {
            Asker::Operator(key) => (self.operator, self.shown) = (Some((key, now)), None),
            Asker::Device(address, via) => {
                (self.device, self.is_assured, self.fetching_since) = (Some((address, via)), false, None);
            }
        }
    }

    /// A device needs this gateway to hear of the job's end.
    pub fn wait(&self) -> bool {
        self.device.is_some()
    }
}

impl Held {
    pub fn view(&self, key: JobKey, accepted: Option<u32>, now: Time) -> View {
        let job = &self.entry.job;
        View {
            key,
            id: job.task().id.clone(),
            work: job.task().work.to_string(),
            device: if let Job::Offloaded { address, .. } = job {
                Some(address.device.clone())
            } else {
                None
            },
            state: self.state().clone(),
            accepted,
            refusals: self.lead.refusals.clone(),
            age: self.since.map(|since| now - since),
        }
    }

    fn show(&mut self, key: JobKey, leads: bool, scene: &mut Scene) {
        self.askers.operator.take_if(|(_, asked)| scene.now() - *asked > ATTENTION);
        let is_first_word = self.askers.shown.is_none() && !self.is_open();
        let Some((operator, _)) = self.askers.operator.filter(|_| leads || is_first_word) else {
            self.askers.shown.get_or_insert((self.entry.state.stamp(), None, Vec::new()));
            return;
        };
        let news = (self.state().stamp(), self.copies(scene), self.lead.refusals.clone());
        if self.askers.shown.as_ref() != Some(&news) {
            scene.send(operator, Message::View(Box::new(self.view(key, news.1, scene.now()))));
            self.askers.shown = Some(news);
        }
    }

    fn reply(&mut self, leads: bool, scene: &mut Scene) {
        // The gateway that the device spoke to may be gone. On a broker, another can answer for it.
        if let Job::Offloaded { address, via, .. } = &self.entry.job
            && leads
            && self.is_open()
            && self.askers.device.is_none()
            && !self.peers.iter().any(|(id, peer)| peer.watches && scene.record(*id).is_some())
        {
            (self.askers.device, self.askers.is_assured) = (Some((address.clone(), *via)), true);
        }
        let Some((address, via)) = self.askers.device.clone() else { return };
        let id = self.entry.job.task().id.clone();
        let answer = |result, reply| Action::Answer { address: address.clone(), via, result, reply };
        if !self.askers.is_assured
            && self.is_open()
            && let Some(copies) = self.copies(scene)
        {
            self.askers.is_assured = true;
            scene.act(answer(None, Reply::Accepted { id: id.clone(), copies }));
        }
        let Some(outcome) = self.entry.state.outcome() else { return };
        let result = (outcome.ending == Ending::Exited(0)).then(|| outcome.output[0].clone());
        if let Some(blob) = result.as_ref().and_then(|result| result.blob())
            && !self.fetch(blob, scene)
        {
            if !scene.context.clock.reached(*self.askers.fetching_since.get_or_insert(scene.now()) + PATIENCE)
            {
                return;
            }
            scene.act(answer(None, unreachable_result(id)));
        } else {
            scene.act(answer(result, Reply::of(id, outcome)));
        }
        self.askers.device = None;
    }
}

fn unreachable_result(id: JobId) -> Reply {
    let reason = "it has run, and no live gateway has its result".into();
    Reply::Failed { id, reason, exit_code: Some(0), stderr: String::new() }
}

impl Jobs {
    pub(super) fn answer(&mut self, scene: &mut Scene) {
        for (key, held) in self.held.iter_mut().filter(|(_, held)| held.is_durable()) {
            if held.is_open() || held.askers.operator.is_some() || held.askers.device.is_some() {
                let leads = held.leader(scene) == Some(self.me);
                held.show(*key, leads, scene);
                held.reply(leads, scene);
            }
        }
    }

    /// In a list of many, each goes without its output and its scores.
    pub(super) fn list(&self, ended: u32, id: Option<&JobId>, now: Time) -> Vec<View> {
        let mut all: Vec<_> = self
            .held
            .iter()
            .filter(|(_, held)| id.is_none_or(|id| held.entry.job.task().id == *id))
            .collect();
        all.sort_by_key(|(_, held)| (!held.is_open(), std::cmp::Reverse(held.entry.serial)));
        let open = all.iter().filter(|(_, held)| held.is_open()).count();
        let views = all.into_iter().take(open.saturating_add(ended as usize)).map(|(key, held)| {
            let mut view = held.view(*key, None, now);
            if id.is_none() {
                view.state.choice = None;
                view.refusals.truncate(1);
                if let Stage::Ended(Outcome { output, .. }) = &mut view.state.stage {
                    *output = Default::default();
                }
            }
            view
        });
        views.collect()
    }
}
