//! How long work would take on a gateway: the paper's Eq. 5, with guesses for what is unknown.

use std::time::Duration;

use super::{Candidate, Work};
use crate::units::Bytes;

/// 100 Mbit/s, the slowest Ethernet on a gateway.
const ASSUMED_LINK: Bytes = Bytes(12_500_000);
const ASSUMED_DURATION: Duration = Duration::from_secs(10);
const ASSUMED_ROUND_TRIP: Duration = Duration::from_millis(1);

/// The parts of a latency, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Latency {
    pub round_trip: f32,
    pub input: f32,
    /// Behind other downloads. Work whose image is there does not wait for them.
    pub queue: f32,
    pub download: f32,
    pub run: f32,
}

impl Latency {
    pub fn estimate(work: &Work, gateway: &Candidate) -> Self {
        let (cpu, free) = (gateway.capacity.cpu, gateway.free.cpu);
        let busy = (cpu - free + work.demand.cpu).0 as f32 / cpu.0.max(1) as f32;
        let transfer = |bytes| transfer(bytes, gateway.link);
        Self {
            round_trip: gateway.round_trip.unwrap_or(ASSUMED_ROUND_TRIP).as_secs_f32(),
            input: transfer(work.input),
            queue: if gateway.missing > Bytes(0) { transfer(gateway.queued) } else { 0.0 },
            download: transfer(gateway.missing),
            run: run(work.duration, gateway.speed) * crowding(busy),
        }
    }

    /// Never zero, so that latencies can be divided.
    pub fn total(&self) -> f32 {
        (self.round_trip + self.input + self.queue + self.download + self.run).max(0.001)
    }

    pub fn duration(&self) -> Duration {
        Duration::try_from_secs_f32(self.total()).unwrap_or(Duration::MAX)
    }
}

/// By how much work slows on a gateway of which the share `busy` is in use: hardly at half, twofold when full.
pub fn crowding(busy: f32) -> f32 {
    1.0 + busy.min(2.0).powi(4)
}

pub(super) fn link_rate(link: Option<Bytes>) -> f32 {
    link.filter(|rate| rate.0 > 0).unwrap_or(ASSUMED_LINK).0 as f32
}

pub(super) fn transfer(bytes: Bytes, link: Option<Bytes>) -> f32 {
    bytes.0 as f32 / link_rate(link)
}

/// Speeds come from the network, so one that makes no sense counts as unknown.
pub(super) fn speed(speed: Option<f32>) -> f32 {
    speed.filter(|speed| (1e-3..=1e3).contains(speed)).unwrap_or(1.0)
}

pub(super) fn run(duration: Option<Duration>, gateway_speed: Option<f32>) -> f32 {
    duration.unwrap_or(ASSUMED_DURATION).as_secs_f32() / speed(gateway_speed)
}
