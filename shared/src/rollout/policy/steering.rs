//! Where a new job goes while a rollout is under way.

use super::row::known_speed;
use crate::units::Resources;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Waiting,
    /// Chosen for a wave, and takes no job until it is back.
    Switching,
    Updated,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Host {
    pub stage: Stage,
    pub capacity: Resources,
    pub free: Resources,
    /// As in [`super::Candidate`].
    pub speed: Option<f32>,
}

impl Host {
    #[inline]
    pub fn takes(&self, need: Resources) -> bool {
        self.stage != Stage::Switching && need.fits_in(self.free)
    }

    /// The score of the LECU paper's resource-balanced allocation (RBA), from 0 to 2.
    #[inline]
    pub fn emptiness(&self) -> f32 {
        self.free.cpu.0 as f32 / self.capacity.cpu.0.max(1) as f32
            + self.free.memory.0 as f32 / self.capacity.memory.0.max(1) as f32
    }
}

/// The emptiest updated gateway that has room. Failing that, jobs gather on the fastest and then the
/// fullest of those that wait, so that the others run empty before their turn.
#[inline]
pub fn steer(need: Resources, hosts: &[Host]) -> Option<usize> {
    let merit = |host: &Host| match host.stage {
        Stage::Updated => (f32::INFINITY, host.emptiness()),
        _ => (known_speed(host.speed), -host.emptiness()),
    };
    let open = hosts.iter().enumerate().filter(|(_, host)| host.takes(need));
    let best = open
        .map(|(at, host)| (at, merit(host)))
        .reduce(|best, next| if next.1 > best.1 { next } else { best });
    best.map(|(at, _)| at)
}
