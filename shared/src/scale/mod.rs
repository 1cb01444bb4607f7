//! Replicas and CPU limits under a latency target.
//!
//! Each tick, the [`Controller`] learns how the service answers to load (`response`), forecasts the load
//! ([`forecast`]), and takes the smallest size that is likely to carry it (`sizing`).

mod controller;
mod fit;
pub mod forecast;
pub mod history;
mod reason;
mod recent;
mod response;
pub mod site;
mod sizing;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::Millicores;
pub use controller::{Controller, Learnt, Step};
pub use reason::{Constraint, Outlook, Reason};

/// What the operator allows. Either range may be a single value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bounds {
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub min_cpu: Millicores,
    pub max_cpu: Millicores,
    /// A target for the mean response time over a tick.
    pub latency: Option<Duration>,
}

impl Bounds {
    /// The nearest size within the bounds. Where they contradict each other, the minimum wins.
    pub fn clamp(&self, size: Size) -> Size {
        Size {
            replicas: size.replicas.min(self.max_replicas).max(self.min_replicas).max(1),
            cpu: size.cpu.min(self.max_cpu).max(self.min_cpu).max(Millicores(1)),
        }
    }

    pub fn smallest(&self) -> Size {
        self.clamp(Size { replicas: 0, cpu: Millicores(0) })
    }

    pub fn largest(&self) -> Size {
        self.clamp(Size { replicas: u32::MAX, cpu: Millicores(u32::MAX) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub replicas: u32,
    /// The limit of each replica.
    pub cpu: Millicores,
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} x {}", self.replicas, self.cpu)
    }
}

/// What happened since the last step. `None` is unknown, never zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Observation {
    pub elapsed: Duration,
    /// What was asked for.
    pub size: Size,
    pub ready: u32,
    /// Requests a second.
    pub rate: Option<f32>,
    /// The mean response time.
    pub latency: Option<Duration>,
    /// By all replicas together.
    pub cpu_used: Option<Millicores>,
    /// The share of scheduler periods in which a replica ran out of quota.
    pub throttled: Option<f32>,
    /// How long the last new replica took to be ready.
    pub start_up: Option<Duration>,
}

fn cores(cpu: Millicores) -> f32 {
    cpu.0 as f32 / 1000.0
}

fn millicores(cores: f32) -> Millicores {
    Millicores((cores * 1000.0).round() as u32)
}

/// Whether stored numbers are ones that learning could have given. A NaN is not.
fn all_within(values: &[f32], low: f32, high: f32) -> bool {
    values.iter().all(|value| (low..=high).contains(value))
}

/// Moves a running mean towards `value`. `ticks` have passed, and the mean remembers about `memory` ticks.
fn blend(mean: &mut f32, value: f32, ticks: f32, memory: f32) {
    *mean += (value - *mean) * ticks / (ticks + memory);
    // Decay would otherwise end in subnormal numbers, which are slow.
    if mean.abs() < 1e-20 {
        *mean = 0.0;
    }
}
