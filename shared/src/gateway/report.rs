//! What a gateway tells the site of itself: its record when that changes, a beat, and reports when asked.

use std::collections::BTreeMap;

use super::{Action, Gateway};
use crate::clock::Clock;
use crate::slack::{Lodging, Offer};
use crate::spec::Image;
use crate::units::{Bytes, Millicores, Resources, Time};
use crate::wire::{Audience, Dossier, Load, Message, Readings, Record, Version};

pub(super) struct Voice {
    pub brokers: u32,
    /// As the others know it.
    pub published: Record,
    pub published_at: Time,
    /// Shared by records and beats.
    sequence: u64,
    last_beat: Option<Time>,
    /// The next record goes out even if nothing has changed, and with `hello` it asks for everyone's.
    pub speak_up: bool,
    pub hello: bool,
}

impl Voice {
    pub fn new(published: Record) -> Self {
        Self {
            brokers: 0,
            published,
            published_at: Time::default(),
            sequence: 0,
            last_beat: None,
            speak_up: false,
            hello: false,
        }
    }
}

impl Gateway {
    pub(super) fn count_brokers(&mut self, count: u32, now: Time) {
        self.voice.hello |= count > std::mem::replace(&mut self.voice.brokers, count);
        if count == 0 { self.members.disconnected() } else { self.members.connected(now) }
    }

    /// True if it has changed.
    pub(super) fn update_record(&mut self) -> bool {
        let mut projects = BTreeMap::new();
        for (name, project) in &self.projects {
            let mut status = project.status.clone();
            status.surveyed = self.facts.cover(name, status.target);
            for pod in &mut status.pods {
                pod.peer = match self.lending.loan(&(name.clone(), pod.key.clone())).map(|loan| &loan.lodging)
                {
                    Some(Lodging::Peer(peer)) => Some(peer.clone()),
                    _ => None,
                };
            }
            projects.insert(name.clone(), status);
        }
        self.record.lost.clone_from(self.members.lost());
        self.record.stock = self.supplies.fetches.stock();
        self.record.downloaded = self.supplies.shelf.meter.reading(&self.me);
        let changed = self.record.projects != projects;
        self.record.projects = projects;
        if changed {
            self.record.load = self.load();
        }
        changed
    }

    fn load(&self) -> Load {
        let capacity = self.record.profile.capacity;
        let share = |all: u64, permille: Option<u16>| all / 1000 * u64::from(permille.unwrap_or(0));
        let cpu = Millicores(share(capacity.cpu.0.into(), self.host.cpu_permille) as u32);
        let used = Resources { cpu, memory: Bytes(share(capacity.memory.0, self.host.memory_permille)) };
        let Offer { slack, unreserved } = self.lending.offer().clone();
        Load { used, slack, unreserved }
    }

    fn take_readings(&mut self, now: Time) {
        // A core that is idle runs slower than it can.
        let by_clock = self
            .host
            .frequency_mhz
            .map(|mhz| (mhz as f32 / 1500.0).max(self.record.readings.speed.unwrap_or(0.0)));
        let tags = self.engine.iter().flat_map(|view| &view.tags);
        self.record.readings = Readings {
            speed: self.setup.speed.or(by_clock),
            link: self.supplies.fetches.link(),
            queued: if self.jobs.is_fetching_ahead() { Bytes(0) } else { self.supplies.fetches.queued() },
            round_trip: self.members.round_trip,
            images: tags.filter_map(|tag| Image::prefix_in(tag)).collect(),
        };
        self.jobs.refresh(&mut self.record.jobs, now);
    }

    pub(super) fn publish(&mut self, now: Time) {
        for (name, project) in &mut self.projects {
            let Some(plan) = &project.ledger.papers.plan else { continue };
            if std::mem::take(&mut project.plan_is_news) {
                let dossier = Dossier {
                    project: name.clone(),
                    releases: Vec::new(),
                    directions: None,
                    plan: Some(plan.clone()),
                };
                self.actions.push(Action::Send(Audience::All, Message::Project(Box::new(dossier))));
            }
        }
        let voice = &self.voice;
        if voice.brokers == 0 || (self.record == voice.published && !voice.speak_up && !voice.hello) {
            return;
        }
        self.record.version = self.next_version();
        self.record.load = self.load();
        self.take_readings(now);
        (self.voice.published, self.voice.published_at) = (self.record.clone(), now);
        self.voice.speak_up = false;
        let record = Box::new(self.record.clone());
        let message = if std::mem::take(&mut self.voice.hello) {
            self.members.said_hello(now);
            Message::Hello { record, roster: self.roster.digest() }
        } else {
            Message::Record(record)
        };
        self.actions.push(Action::Send(Audience::All, message));
    }

    fn next_version(&mut self) -> Version {
        self.voice.sequence += 1;
        Version { sequence: self.voice.sequence, ..self.record.version }
    }

    pub(super) fn view(&self) -> u64 {
        self.members.view(self.voice.published.version, self.roster.ids().count())
    }

    pub(super) fn beat(&mut self, clock: &Clock) {
        if self.voice.brokers == 0 {
            return;
        }
        let is_due = self.voice.last_beat.is_none_or(|last| {
            let proof_needed =
                self.members.next_verdict().is_some_and(|due| due > last && clock.reached(due));
            proof_needed || clock.reached(last + self.setup.heartbeat)
        });
        if is_due {
            let (version, view) = (self.next_version(), self.view());
            self.actions.push(Action::Send(
                Audience::Watchers,
                Message::Beat(self.members.beat(version, view, clock.now)),
            ));
            self.voice.last_beat = Some(clock.now);
            self.beat(clock);
        }
    }
}
