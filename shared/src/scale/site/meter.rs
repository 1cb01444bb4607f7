//! What a service's replicas on one gateway have done since the last poll.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::scale::{Observation, Size};
use crate::units::Millicores;
use crate::wire::Usage;

/// Requests that a gateway's replicas answered, wherever they entered the site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Served {
    pub requests: u64,
    /// Of all of them together.
    pub latency: Duration,
}

impl Served {
    /// Totals start anew when a route does.
    pub fn since(self, before: Self) -> Self {
        let both = self.requests.checked_sub(before.requests).zip(self.latency.checked_sub(before.latency));
        both.map_or(self, |(requests, latency)| Self { requests, latency })
    }

    pub fn plus(self, other: Self) -> Self {
        let latency = self.latency.saturating_add(other.latency);
        Self { requests: self.requests.saturating_add(other.requests), latency }
    }

    pub fn mean_latency(self) -> Option<Duration> {
        self.latency.checked_div(self.requests.try_into().ok()?)
    }
}

/// A sum of samples, each weighed by the time that it covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Integral {
    sum: f32,
    seconds: f32,
}

impl Integral {
    fn add(&mut self, value: Option<f32>, seconds: f32) {
        if let Some(value) = value {
            (self.sum, self.seconds) = (self.sum + value * seconds, self.seconds + seconds);
        }
    }

    fn mean(all: impl Iterator<Item = Self>) -> Option<f32> {
        let (sum, seconds) = all.fold((0.0, 0.0), |(sum, seconds), it| (sum + it.sum, seconds + it.seconds));
        Some(sum / seconds).filter(|mean| mean.is_finite() && *mean >= 0.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    elapsed: Duration,
    /// `None` for a service that has no HTTP route.
    served: Option<Served>,
    /// The ready replicas here, in the last sample.
    replicas: u32,
    cpu: Integral,
    throttled: Integral,
}

impl Meter {
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// `replicas` has the use of each that is ready.
    pub fn add(&mut self, elapsed: Duration, served: Option<Served>, replicas: &[Usage]) {
        self.elapsed = self.elapsed.saturating_add(elapsed);
        self.served = served.map(|served| served.plus(self.served.unwrap_or_default()));
        self.replicas = replicas.len() as u32;
        for usage in replicas {
            self.cpu.add(usage.cpu.map(|cpu| cpu.0 as f32), elapsed.as_secs_f32());
            self.throttled
                .add(usage.throttled_permille.map(|it| f32::from(it) / 1000.0), elapsed.as_secs_f32());
        }
    }
}

/// Replicas whose gateways gave no reading are taken to be like the others.
pub(super) fn observe(meters: &[Meter], size: Size, ready: u32, elapsed: Duration) -> Observation {
    let meters = meters.iter().filter(|meter| !meter.elapsed.is_zero());
    let covered: f32 = meters.clone().map(|meter| meter.replicas as f32).sum();
    let rates = meters.clone().filter_map(|it| Some(it.served?.requests as f32 / it.elapsed.as_secs_f32()));
    let rate = rates.reduce(|a, b| a + b).filter(|_| covered > 0.0);
    let each = Integral::mean(meters.clone().map(|meter| meter.cpu));
    Observation {
        elapsed,
        size,
        ready,
        rate: rate.map(|rate| rate * (ready as f32 / covered).max(1.0)),
        latency: meters
            .clone()
            .filter_map(|meter| meter.served)
            .reduce(Served::plus)
            .and_then(Served::mean_latency),
        cpu_used: each.map(|each| Millicores((each * ready as f32).round() as u32)),
        throttled: Integral::mean(meters.map(|meter| meter.throttled)),
        start_up: None,
    }
}
