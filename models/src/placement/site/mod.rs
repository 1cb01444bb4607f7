//! A site that runs one episode, and stops whenever a task needs a gateway.
//!
//! It follows the paper with its errors mended. An image is downloaded only where it is absent, and once. An
//! evicted task keeps its progress, but pays for its input and image again. A task that fits nowhere waits,
//! and the wait counts. Latency runs from a task's arrival.

mod ahead;
mod question;
mod store;

use std::collections::VecDeque;
use std::time::Duration;

use covey_shared::placement::policy::{Popularity, Upgrade, crowding};
use covey_shared::units::{Resources, Time};

pub use question::{Offer, Question};
use store::{Source, Store};

use super::scenario::{Episode, GB, Physics};
use crate::report::Metrics;

/// How often an idle gateway looks for an image to fetch ahead, in seconds.
const LOOK_AHEAD_EVERY: f64 = 5.0;

pub struct Site<'a> {
    pub episode: &'a Episode,
    now: f64,
    stores: Vec<Store<'a>>,
    free: Vec<Resources>,
    /// How many upgrades have begun, and one more once the last has ended.
    turns: usize,
    arrived: usize,
    waiting: VecDeque<usize>,
    /// The seconds at speed 1 that each task has yet to run.
    left: Vec<f64>,
    /// Indices into `stays`.
    active: Vec<usize>,
    /// One for each decision, in order.
    pub stays: Vec<Stay>,
    /// Learnt from the arrivals so far.
    popularity: Popularity<usize>,
    /// `None` if nothing is fetched ahead.
    next_look: Option<f64>,
}

/// A task's time on one gateway.
#[derive(Clone, Copy, Debug)]
pub struct Stay {
    pub task: usize,
    pub gateway: usize,
    pub placed: f64,
    upload: f64,
    /// When it began to run, or will. Infinite until its image is there.
    pub started: f64,
    pub ended: f64,
    pub evicted: bool,
    /// Seconds at speed 1 that it runs in a second.
    pace: f64,
}

#[derive(Clone, Copy)]
enum Event {
    Ended(usize),
    Downloaded(usize),
    Turn,
    Arrival,
    Look,
}

impl<'a> Site<'a> {
    pub fn new(episode: &'a Episode, fetches_ahead: bool) -> Self {
        let Episode { gateways, catalogue, tasks, .. } = episode;
        let stores = gateways.iter().map(|gateway| {
            let cached = gateway.cached.iter().flat_map(|&image| &catalogue.images[image]);
            Store::new(&catalogue.layers, gateway.disk, cached.copied())
        });
        Self {
            episode,
            now: 0.0,
            stores: stores.collect(),
            free: gateways.iter().map(|gateway| gateway.capacity - gateway.background).collect(),
            turns: 0,
            arrived: 0,
            waiting: VecDeque::new(),
            left: tasks.iter().map(|task| task.duration * task.stretch).collect(),
            active: Vec::new(),
            stays: Vec::new(),
            popularity: Popularity::default(),
            next_look: fetches_ahead.then_some(0.0),
        }
    }

    /// Runs until a task can be placed, or to the end. Answer with [`Self::place`].
    pub fn ask(&mut self) -> Option<Question> {
        loop {
            if let Some(question) = self.waiting.iter().find_map(|&task| self.question(task)) {
                return Some(question);
            }
            let (time, event) = self.next_event()?;
            self.now = time;
            match event {
                Event::Ended(stay) => self.leave(stay),
                Event::Downloaded(gateway) => {
                    self.stores[gateway].complete(time);
                    self.start_ready(gateway);
                }
                Event::Turn => self.turn(),
                Event::Arrival => {
                    self.popularity.note(self.episode.tasks[self.arrived].image, self.time());
                    self.waiting.push_back(self.arrived);
                    self.arrived += 1;
                }
                Event::Look => {
                    self.fetch_ahead();
                    self.next_look = Some(time + LOOK_AHEAD_EVERY.max(time / 2000.0));
                }
            }
        }
    }

    /// `offer` is an index into the question's offers.
    pub fn place(&mut self, question: &Question, offer: usize) {
        let (task, Offer { gateway, upload, .. }) = (question.task, question.offers[offer]);
        self.waiting.retain(|&other| other != task);
        self.free[gateway] = self.free[gateway] - question.work.demand;
        let image = self.image(task);
        self.stores[gateway].pin(image);
        self.download(gateway, image);
        self.active.push(self.stays.len());
        let (placed, started, ended) = (self.now, f64::INFINITY, f64::INFINITY);
        self.stays.push(Stay { task, gateway, placed, upload, started, ended, evicted: false, pace: 0.0 });
        self.start_ready(gateway);
    }

    fn next_event(&self) -> Option<(f64, Event)> {
        let arrival = self.episode.tasks.get(self.arrived).map(|task| (task.arrival, Event::Arrival));
        if arrival.is_none() && self.active.is_empty() && self.waiting.is_empty() {
            return None;
        }
        let ends = self.active.iter().map(|&stay| (self.stays[stay].ended, Event::Ended(stay)));
        let downloads = self.stores.iter().enumerate();
        let downloads =
            downloads.filter_map(|(at, store)| Some((store.next_arrival()?, Event::Downloaded(at))));
        let turn = self.episode.upgrade.filter(|_| self.turns <= self.stores.len());
        let turn = turn.map(|length| (length * self.turns as f64, Event::Turn));
        let look = self.next_look.map(|time| (time, Event::Look));
        ends.chain(downloads).chain(turn).chain(arrival).chain(look).min_by(|a, b| a.0.total_cmp(&b.0))
    }

    fn time(&self) -> Time {
        Time(Duration::from_secs_f64(self.now))
    }

    fn image(&self, task: usize) -> &'a [usize] {
        &self.episode.catalogue.images[self.episode.tasks[task].image]
    }

    /// `None` while it is being upgraded.
    fn upgrade(&self, gateway: usize) -> Option<Upgrade> {
        match self.turns {
            turns if turns == 0 || turns > self.stores.len() => Some(Upgrade::None),
            turns if gateway + 1 < turns => Some(Upgrade::Done),
            turns if gateway + 1 == turns => None,
            turns if gateway == turns => Some(Upgrade::Next),
            _ => Some(Upgrade::Due),
        }
    }

    /// The bytes that a gateway's link really carries in a second.
    fn rate(&self, gateway: usize) -> f64 {
        let link = self.episode.gateways[gateway].link;
        match self.episode.physics {
            Physics::Paper => link,
            Physics::Wired { download_stretch } => link / download_stretch,
        }
    }

    fn download(&mut self, gateway: usize, image: &[usize]) {
        let registry = Source { neighbour: None, rate: self.rate(gateway) };
        self.stores[gateway].request(image, registry, self.now);
    }

    fn staying_on(&self, gateway: usize) -> Vec<usize> {
        self.active.iter().copied().filter(|&stay| self.stays[stay].gateway == gateway).collect()
    }

    fn start_ready(&mut self, gateway: usize) {
        let host = &self.episode.gateways[gateway];
        let busy = 1.0 - self.free[gateway].cpu.0 as f32 / host.capacity.cpu.0 as f32;
        let slowdown = if self.episode.physics == Physics::Paper { 1.0 } else { crowding(busy).into() };
        for at in self.staying_on(gateway) {
            let Stay { task, started, .. } = self.stays[at];
            if started.is_infinite() && self.stores[gateway].has(self.image(task)) {
                let stay = &mut self.stays[at];
                stay.pace = host.speed / slowdown;
                stay.started = self.now + stay.upload;
                stay.ended = stay.started + self.left[task] / stay.pace;
            }
        }
    }

    fn leave(&mut self, at: usize) {
        let Stay { task, gateway, .. } = self.stays[at];
        self.active.retain(|&other| other != at);
        self.free[gateway] += self.episode.tasks[task].demand;
        let image = self.image(task);
        self.stores[gateway].release(image, self.now);
    }

    /// One gateway comes back, and the next goes down with its tasks, its downloads and what it was sending.
    fn turn(&mut self) {
        let (gateway, now) = (self.turns, self.now);
        self.turns += 1;
        for at in self.staying_on(gateway) {
            self.leave(at);
            let stay = &mut self.stays[at];
            (stay.started, stay.ended, stay.evicted) = (stay.started.min(now), now, true);
            self.left[stay.task] = (self.left[stay.task] - (now - stay.started) * stay.pace).max(0.0);
            self.waiting.push_back(stay.task);
        }
        for (at, store) in self.stores.iter_mut().enumerate() {
            store.abort(|source| at == gateway || source.neighbour == Some(gateway), now);
        }
        for at in self.active.clone() {
            self.download(self.stays[at].gateway, self.image(self.stays[at].task));
        }
    }

    /// Of each task, once the episode is over.
    pub fn latencies(&self) -> Vec<f64> {
        let mut latencies = vec![f64::NAN; self.episode.tasks.len()];
        for stay in self.stays.iter().filter(|stay| !stay.evicted) {
            latencies[stay.task] = stay.ended - self.episode.tasks[stay.task].arrival;
        }
        latencies
    }

    pub fn metrics(&self) -> Metrics {
        let mut latencies = self.latencies();
        latencies.sort_by(f64::total_cmp);
        let count = latencies.len() as f64;
        let mean = |of: fn(&Stay) -> f64| self.stays.iter().map(of).sum::<f64>() / count;
        let gigabytes = |of: fn(&Store) -> f64| self.stores.iter().map(of).sum::<f64>() / GB;
        vec![
            ("mean_latency", latencies.iter().sum::<f64>() / count),
            ("p99_latency", latencies[(count * 0.99).ceil() as usize - 1]),
            ("start_latency", mean(|stay| stay.started - stay.placed)),
            ("run_latency", mean(|stay| stay.ended - stay.started)),
            ("evictions", self.stays.iter().filter(|stay| stay.evicted).count() as f64),
            ("downloaded_gb", gigabytes(|store| store.downloaded)),
            ("copied_gb", gigabytes(|store| store.copied)),
        ]
    }
}

/// Runs sites side by side to their ends, so that a network can answer their questions as one batch.
/// `answer` gets each question with its site's index, and returns an offer for each.
pub fn play(
    sites: &mut [Site],
    mut answer: impl FnMut(&[Site], &[(usize, Question)]) -> anyhow::Result<Vec<usize>>,
) -> anyhow::Result<()> {
    loop {
        let questions: Vec<_> =
            sites.iter_mut().enumerate().filter_map(|(at, site)| Some((at, site.ask()?))).collect();
        if questions.is_empty() {
            return Ok(());
        }
        for ((at, question), offer) in questions.iter().zip(answer(sites, &questions)?) {
            sites[*at].place(question, offer);
        }
    }
}
