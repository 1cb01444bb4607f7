//! A threshold rule that moves both replicas and limits, and learns nothing.

use std::fmt;

use covey_shared::scale::{Observation, Size};
use covey_shared::units::Millicores;

use super::hpa::Stabiliser;
use super::simulator::{ONE_CORE, cores};

/// Keeps a fading peak of the CPU use at a set share of the limits.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub utilisation: f32,
    /// In ticks: how slowly the peak fades.
    pub memory: f32,
    /// Replicas are counted for this multiple of the need, so that limits have room to rise.
    pub reserve: f32,
}

/// Cores that each replica has on top, without which a small one is too slow even when idle.
const SPARE: f32 = 0.11;

impl Setting {
    pub fn grid() -> impl Iterator<Item = Self> {
        (4..=20).flat_map(|twentieths| {
            [2.0, 8.0, 32.0, 128.0, 512.0].into_iter().flat_map(move |memory| {
                [1.0, 1.5].map(|reserve| Self { utilisation: twentieths as f32 / 20.0, memory, reserve })
            })
        })
    }

    pub fn policy(self) -> impl FnMut(&Observation) -> Size {
        let (mut peak, mut recent) = (0.0, Stabiliser::default());
        move |seen| {
            let used = seen.cpu_used.map_or(0.0, cores);
            let saturated = used >= 0.99 * cores(seen.size.cpu) * seen.ready as f32;
            peak = (peak + (used - peak) / self.memory).max(used).max(1e-6);
            let need = (peak / self.utilisation).max(if saturated { 2.0 * used } else { 0.0 });
            let replicas = (need * self.reserve / (cores(ONE_CORE) - SPARE)).ceil() as u32;
            let replicas = recent.replicas(replicas, seen).max(1);
            let limit = need / replicas.min(seen.ready) as f32 + SPARE;
            Size { replicas, cpu: Millicores((limit * 100.0).ceil() as u32 * 10) }
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { utilisation, memory, reserve } = self;
        write!(
            f,
            "{:.0}% of a peak that fades over {memory} ticks, replicas for {reserve} times that",
            100.0 * utilisation
        )
    }
}
