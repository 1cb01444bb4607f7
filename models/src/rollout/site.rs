//! One rollout on a site that is running tasks, event by event.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;
use std::time::Duration;

use covey_shared::rollout::policy::{Candidate, Host, INTERRUPTION_COST, Job, Rest, SECOND_COST, Stage};
use covey_shared::units::{Bytes, Millicores, Resources};

use super::downloads::Downloads;
use super::scenario::{Episode, GIGABYTES_PER_CORE, Gateway, Mechanics};
use super::scheduler::{Hosts, Scheduler};
use super::workload::Task;
use crate::report::Metrics;

/// How a policy updates, apart from its choice of gateways.
#[derive(Clone, Copy)]
pub struct Method {
    pub sharing: bool,
    pub scheduler: Scheduler,
    /// Whether it fetches ahead and drains, in a scenario that does.
    pub gentle: bool,
}

impl Method {
    pub const PAPER: Self = Self { sharing: true, scheduler: Scheduler::Rba, gentle: true };
    pub const COVEY: Self = Self { scheduler: Scheduler::Steering, ..Self::PAPER };
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Running {
    /// The bits of a time, which sort as it does.
    end: u64,
    arrival: u64,
    gateway: usize,
    task: usize,
}

/// Tasks come from the first `count` of the episode's, over and over.
#[derive(Clone, Copy)]
struct Arrivals {
    next: usize,
    count: usize,
    period: f64,
    offset: f64,
}

#[derive(Clone)]
pub struct Site {
    pub episode: Rc<Episode>,
    pub hosts: Hosts,
    pub interrupted: u32,
    pub offloaded: u32,
    now: f64,
    scheduler: Scheduler,
    mechanics: Mechanics,
    arrivals: Arrivals,
    running: BinaryHeap<Reverse<Running>>,
    downloads: Downloads,
    /// The gateways that are switching, and when each is back.
    switching: Vec<(usize, f64)>,
    /// The sum and the number of the latencies that count.
    latency: (f64, u32),
}

impl Site {
    /// The site at the moment when its first gateway may switch.
    pub fn new(episode: &Rc<Episode>, method: Method) -> Self {
        let host = |gateway: &Gateway| {
            let capacity = resources(gateway.cores, gateway.cores * GIGABYTES_PER_CORE);
            Host { stage: Stage::Updated, capacity, free: capacity, speed: Some(gateway.speed as f32) }
        };
        let all: Vec<_> = episode.gateways.iter().map(host).collect();
        let given = episode.scenario.mechanics;
        let mut site = Self {
            episode: episode.clone(),
            hosts: Hosts { tasks: vec![0; all.len()], all, last: 0 },
            interrupted: 0,
            offloaded: 0,
            now: 0.0,
            scheduler: method.scheduler,
            mechanics: if method.gentle { given } else { Mechanics { prefetch: false, grace: 0.0, ..given } },
            arrivals: Arrivals {
                next: 0,
                count: episode.tasks.len(),
                period: 2.0 * episode.release,
                offset: 0.0,
            },
            running: BinaryHeap::new(),
            downloads: Downloads::new(episode, method.sharing),
            switching: Vec::new(),
            latency: (0.0, 0),
        };
        site.run_until(episode.release);
        site.offloaded = 0;
        site.hosts.all.iter_mut().for_each(|host| host.stage = Stage::Waiting);
        if site.mechanics.prefetch {
            let fetched = (0..episode.gateways.len()).map(|at| site.downloads.fetch(episode, at, site.now));
            let all_fetched = fetched.fold(site.now, f64::max);
            site.run_until(all_fetched);
        }
        site
    }

    /// A copy in which the tasks from before the release come again, from `phase` (0 to 1) of the way in.
    pub fn forecast(&self, phase: f64) -> Self {
        let period = self.episode.release;
        let before = |time: f64| self.episode.tasks.partition_point(|task| task.arrival < time);
        let (next, count) = (before(phase * period), before(period));
        Self { arrivals: Arrivals { next, count, period, offset: self.now - phase * period }, ..self.clone() }
    }

    pub fn waiting(&self) -> Vec<usize> {
        (0..self.hosts.all.len()).filter(|&at| self.hosts.all[at].stage == Stage::Waiting).collect()
    }

    pub fn most(&self) -> usize {
        self.episode.scenario.most.min(self.hosts.all.len())
    }

    /// The paper's algorithm 2: whenever fewer than `at_once` gateways are switching, `next` names another.
    pub fn slide(&mut self, at_once: usize, mut next: impl FnMut(&Self) -> Option<usize>) {
        let at_once = at_once.clamp(1, self.most());
        while let Some(gateway) = next(self) {
            self.switch(gateway);
            if self.switching.len() >= at_once {
                self.await_one();
            }
        }
        self.wave([]);
    }

    /// As in the agent, a wave ends when all of its gateways are back.
    pub fn wave(&mut self, gateways: impl IntoIterator<Item = usize>) {
        gateways.into_iter().for_each(|gateway| self.switch(gateway));
        while !self.switching.is_empty() {
            self.await_one();
        }
    }

    /// What the agent would know between waves. The candidates are those of [`Self::waiting`].
    pub fn view(&self) -> (Vec<Candidate>, Rest) {
        let mut jobs = vec![Vec::new(); self.hosts.all.len()];
        for Reverse(running) in &self.running {
            let task = &self.episode.tasks[running.task];
            let remaining =
                task.declared.then(|| Duration::from_secs_f64(f64::from_bits(running.end) - self.now));
            jobs[running.gateway].push(Job { cpu: need(task).cpu, remaining });
        }
        let [grace, settle] = [self.mechanics.grace, self.mechanics.settle].map(Duration::from_secs_f64);
        let (mut candidates, mut rest) = (Vec::new(), Rest { grace, settle, ..Rest::default() });
        let any_updated = self.hosts.all.iter().any(|host| host.stage == Stage::Updated);
        for (at, (host, jobs)) in self.hosts.all.iter().zip(jobs).enumerate() {
            let load = host.capacity.cpu - host.free.cpu;
            if host.stage == Stage::Waiting {
                let neighbour = if any_updated { self.episode.gateways[at].link } else { 0.0 };
                let [missing, link] = [self.missing(at), neighbour.max(self.episode.scenario.uplink)]
                    .map(|megabytes| Bytes((megabytes * 1e6) as u64));
                let (capacity, speed) = (host.capacity.cpu, host.speed);
                candidates.push(Candidate { capacity, load, jobs, missing, link: Some(link), speed });
            } else {
                rest.gateways += 1;
                rest.jobs += jobs.len() as u32;
                (rest.free, rest.jobs_cpu) = (rest.free + host.free.cpu, rest.jobs_cpu + load);
            }
        }
        (candidates, rest)
    }

    /// In megabytes.
    pub fn missing(&self, gateway: usize) -> f64 {
        self.downloads.missing(&self.episode, gateway)
    }

    /// Since the release.
    pub fn seconds(&self) -> f64 {
        self.now - self.episode.release
    }

    pub fn cost(&self) -> f64 {
        f64::from(SECOND_COST) * self.seconds() + f64::from(INTERRUPTION_COST) * f64::from(self.interrupted)
    }

    /// Once every gateway is updated.
    pub fn metrics(mut self) -> Metrics {
        let mut metrics = vec![
            ("total_cost", self.cost()),
            ("update_cost", self.seconds()),
            ("interrupted", self.interrupted.into()),
            ("offloaded", self.offloaded.into()),
        ];
        self.run_until(self.now.max(2.0 * self.episode.release));
        metrics.push(("task_latency", self.latency.0 / f64::from(self.latency.1.max(1))));
        metrics
    }

    /// Latency is that of the same tasks under every policy, however long its rollout takes.
    fn counts(&self, arrival: f64) -> bool {
        (0.5 * self.episode.release..2.0 * self.episode.release).contains(&arrival)
    }

    fn switch(&mut self, gateway: usize) {
        let deadline = self.now + self.mechanics.grace;
        let own = self.running.iter().map(|running| running.0).filter(|running| running.gateway == gateway);
        let stop =
            own.clone().map(|running| f64::from_bits(running.end)).fold(self.now, f64::max).min(deadline);
        let doomed = |running: &Running| running.gateway == gateway && f64::from_bits(running.end) > deadline;
        for running in own.filter(doomed).collect::<Vec<_>>() {
            let arrival = f64::from_bits(running.arrival);
            // It has to run again, so what it had done is lost.
            self.latency.0 += if self.counts(arrival) { stop - arrival } else { 0.0 };
            self.interrupted += 1;
            self.free(running);
        }
        self.running.retain(|running| !doomed(&running.0));
        self.hosts.all[gateway].stage = Stage::Switching;
        let back = self.downloads.fetch(&self.episode, gateway, stop) + self.mechanics.settle;
        self.switching.push((gateway, back));
    }

    fn await_one(&mut self) {
        self.switching.sort_by(|a, b| b.1.total_cmp(&a.1));
        if let Some((gateway, back)) = self.switching.pop() {
            self.run_until(back);
            self.hosts.all[gateway].stage = Stage::Updated;
        }
    }

    fn run_until(&mut self, time: f64) {
        while self.arrivals.count > 0 {
            let Arrivals { next, count, period, offset } = self.arrivals;
            if next == count {
                (self.arrivals.next, self.arrivals.offset) = (0, offset + period);
                continue;
            }
            let arrival = offset + self.episode.tasks[next].arrival;
            if arrival >= time {
                break;
            }
            self.pass_to(arrival);
            self.admit(next);
            self.arrivals.next += 1;
        }
        self.pass_to(time);
    }

    fn pass_to(&mut self, time: f64) {
        self.now = time;
        while let Some(&Reverse(running)) = self.running.peek().filter(|first| first.0.end <= time.to_bits())
        {
            self.running.pop();
            self.free(running);
        }
    }

    fn admit(&mut self, at: usize) {
        let task = self.episode.tasks[at];
        let latency = if let Some(gateway) = self.scheduler.choose(need(&task), &self.hosts, task.dice) {
            let Gateway { speed, link, .. } = self.episode.gateways[gateway];
            let latency = task.input / link + task.seconds / speed;
            let (end, arrival) = ((self.now + latency).to_bits(), self.now.to_bits());
            self.running.push(Reverse(Running { end, arrival, gateway, task: at }));
            let free = &mut self.hosts.all[gateway].free;
            *free = *free - need(&task);
            self.hosts.tasks[gateway] += 1;
            self.hosts.last = gateway;
            latency
        } else {
            self.offloaded += 1;
            task.input / self.episode.gateways[0].link
                + task.input / self.episode.scenario.uplink
                + task.seconds
        };
        if self.counts(self.now) {
            self.latency = (self.latency.0 + latency, self.latency.1 + 1);
        }
    }

    fn free(&mut self, Running { gateway, task, .. }: Running) {
        self.hosts.all[gateway].free += need(&self.episode.tasks[task]);
        self.hosts.tasks[gateway] -= 1;
    }
}

fn need(task: &Task) -> Resources {
    resources(task.cores, task.gigabytes)
}

fn resources(cores: f64, gigabytes: f64) -> Resources {
    Resources { cpu: Millicores((cores * 1e3) as u32), memory: Bytes((gigabytes * 1e9) as u64) }
}
