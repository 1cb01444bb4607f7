//! Runs a policy against a service and a load, tick by tick.

use std::collections::VecDeque;
use std::time::Duration;

use covey_shared::scale::{Bounds, Observation, Size};
use covey_shared::units::Millicores;

use crate::report::Metrics;

/// What every policy is given alike.
#[derive(Clone)]
pub struct Scenario {
    pub bounds: Bounds,
    pub tick: Duration,
    /// From asking for a replica until it serves. It is paid for meanwhile.
    pub start_up: Duration,
    pub first: Size,
}

pub const TICK: Duration = Duration::from_secs(15);
pub const ONE_CORE: Millicores = Millicores(1000);

impl Default for Scenario {
    fn default() -> Self {
        Self {
            bounds: Bounds {
                min_replicas: 1,
                max_replicas: 10,
                min_cpu: Millicores(100),
                max_cpu: ONE_CORE,
                latency: Some(Duration::from_millis(50)),
            },
            tick: TICK,
            start_up: Duration::from_secs(30),
            first: Size { replicas: 1, cpu: ONE_CORE },
        }
    }
}

pub fn cores(cpu: Millicores) -> f32 {
    cpu.0 as f32 / 1000.0
}

/// What a service did in a tick.
pub struct Served {
    pub rate: f32,
    /// In seconds. There is none without a request.
    pub latency: Option<f32>,
    /// In cores, by all replicas.
    pub used: f32,
    pub throttled: Option<f32>,
}

/// The paper's service: each replica is an M/D/1 queue with an equal share of `rate`.
pub fn queue(rate: f32, Size { replicas, cpu }: Size) -> Served {
    const COST: f32 = 1.0 / 200.0;
    let granted = replicas as f32 * cores(cpu);
    let busy = rate * COST / granted;
    // The formula has no value at saturation. There, add the mean wait behind a backlog that grows all tick.
    let stable = busy.min(0.99);
    let backlog = (busy - 1.0).max(0.0) * TICK.as_secs_f32() / 2.0;
    let latency = COST / cores(cpu) * (1.0 + stable / (2.0 * (1.0 - stable))) + backlog;
    Served { rate, latency: (rate > 0.0).then_some(latency), used: busy.min(1.0) * granted, throttled: None }
}

/// Runs through `load`, a rate for each tick. `serve` is given the ready replicas. A new limit holds at once.
pub fn run(
    scenario: &Scenario,
    load: &[f32],
    mut serve: impl FnMut(f32, Size) -> Served,
    mut decide: impl FnMut(&Observation) -> Size,
) -> Outcome {
    let delay = scenario.start_up.div_duration_f64(scenario.tick).ceil() as usize;
    let (mut size, mut start_up) = (scenario.first, None);
    // The tick at which each starting replica will be ready. The newest are the first to be removed.
    let mut starting = VecDeque::new();
    let mut outcome = Outcome::default();
    for (now, &rate) in load.iter().enumerate() {
        while starting.pop_front_if(|ready_at| *ready_at <= now).is_some() {
            start_up = Some(scenario.start_up);
        }
        let ready = size.replicas - starting.len() as u32;
        let served = serve(rate, Size { replicas: ready, ..size });
        let latency = served.latency.map(Duration::from_secs_f32);
        let next = scenario.bounds.clamp(decide(&Observation {
            elapsed: scenario.tick,
            size,
            ready,
            rate: Some(served.rate),
            latency,
            cpu_used: Some(Millicores((served.used * 1000.0).round() as u32)),
            throttled: served.throttled,
            start_up,
        }));
        starting.resize(next.replicas.saturating_sub(ready) as usize, now + 1 + delay);

        let late = latency.zip(scenario.bounds.latency).is_some_and(|(latency, target)| latency > target);
        outcome.count(scenario.tick, late, size, next);
        size = next;
    }
    outcome
}

/// Sums over a run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outcome {
    hours: f64,
    ticks: f64,
    late: f64,
    cores: f64,
    replicas: f64,
    replica_changes: f64,
    limit_changes: f64,
}

impl Outcome {
    fn count(&mut self, tick: Duration, late: bool, size: Size, next: Size) {
        self.hours += tick.as_secs_f64() / 3600.0;
        self.ticks += 1.0;
        self.late += f64::from(late);
        self.cores += f64::from(size.replicas) * f64::from(size.cpu.0) / 1000.0;
        self.replicas += f64::from(size.replicas);
        self.replica_changes += f64::from(next.replicas != size.replicas);
        self.limit_changes += f64::from(next.cpu != size.cpu);
    }

    /// The share of ticks over the latency target.
    pub fn violations(&self) -> f64 {
        self.late / self.ticks
    }

    /// The mean of the cores granted, used or not.
    pub fn cpu(&self) -> f64 {
        self.cores / self.ticks
    }

    /// In an hour.
    pub fn replica_changes(&self) -> f64 {
        self.replica_changes / self.hours
    }

    /// In an hour.
    pub fn limit_changes(&self) -> f64 {
        self.limit_changes / self.hours
    }

    pub fn metrics(&self) -> Metrics {
        vec![
            ("violations", self.violations()),
            ("cpu", self.cpu()),
            ("replicas", self.replicas / self.ticks),
            ("replica_changes", self.replica_changes()),
            ("limit_changes", self.limit_changes()),
        ]
    }
}
