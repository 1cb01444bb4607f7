//! From a forecast to a size. A limit changes at once, so it follows the next tick; replicas look further.

use serde::{Deserialize, Serialize};

use super::forecast::{Quantiles, TAILS};
use super::response::Curve;
use super::{Bounds, all_within, cores, millicores};
use crate::units::Millicores;

/// A tick over the target is worth this many ticks of the service's usual CPU.
pub const LIMIT_PRICE: f32 = 60.0;
/// Higher, since a spare replica's limit can stay low until it is needed.
pub const REPLICA_PRICE: f32 = 150.0;
/// A replica goes only if the others could take this much more than the forecast.
const KEEP_MARGIN: f32 = 1.25;
/// A limit stays while it is at most this much above the need. Each change is a write to the engine's disk.
const LIMIT_BAND: f32 = 1.2;
const LIMIT_STEP: u32 = 10;

/// The quantile at which more CPU would cost more than the violations that it prevents.
pub fn worth_covering(quantiles: &Quantiles, price: f32) -> f32 {
    let mut covered = quantiles[0];
    for at in 1..TAILS.len() {
        let step = quantiles[at] - quantiles[at - 1];
        // A step that nearly pays is taken in part, so that the size does not jump.
        let gain = price * (TAILS[at - 1] - TAILS[at]);
        covered += step * (gain / step.max(1e-9) - 0.5).clamp(0.0, 1.0);
    }
    covered
}

/// How many replicas at their widest carry `work`.
pub fn replicas_for(work: f32, curve: &Curve) -> u32 {
    (work / curve.full_capacity()).ceil() as u32
}

/// The limit under which a replica carries `work`. It is `current` if that is near enough.
pub fn limit_for(work: f32, current: Millicores, curve: &Curve, bounds: &Bounds) -> Millicores {
    let least = bounds.smallest().cpu;
    let most = millicores(curve.widest).min(bounds.largest().cpu).max(least);
    let (mut low, mut high) = (least.0, most.0);
    while low < high {
        let middle = low + (high - low) / 2;
        if curve.capacity(cores(Millicores(middle))) >= work {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    let needed = cores(Millicores(high));
    let at_rest = high == least.0 && curve.capacity(cores(least) / LIMIT_BAND) >= work;
    if at_rest {
        return least;
    }
    if (needed..=needed * LIMIT_BAND).contains(&cores(current)) {
        return current;
    }
    let middle_of_band = millicores(needed * LIMIT_BAND.sqrt()).0;
    Millicores(middle_of_band.div_ceil(LIMIT_STEP).saturating_mul(LIMIT_STEP)).min(most)
}

/// Adds replicas at once, and removes them only when they have been spare for a while.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Patience {
    /// For how many seconds a replica has been spare.
    spare_for: f32,
    /// The most replicas that were of use in that time.
    most: u32,
}

impl Patience {
    pub fn is_valid(&self) -> bool {
        all_within(&[self.spare_for], 0.0, 1e6)
    }

    /// `seconds` have passed, and a replica must be spare for `wait` seconds.
    pub fn replicas(&mut self, current: u32, work: f32, curve: &Curve, seconds: f32, wait: f32) -> u32 {
        let of_use = replicas_for(work * KEEP_MARGIN, curve).max(1);
        if of_use >= current {
            *self = Self::default();
            return replicas_for(work, curve).max(current);
        }
        self.spare_for += seconds;
        self.most = self.most.max(of_use);
        if self.spare_for < wait { current } else { std::mem::take(self).most.min(current) }
    }
}
