//! From a forecast to a size. A limit changes at once, so it follows the next tick; replicas look further.

use serde::{Deserialize, Serialize};

use super::forecast::{Forecast, Quantiles, TAILS};
use super::history::History;
use super::response::{Curve, Demand};
use super::{Bounds, all_within, cores, millicores};
use crate::units::Millicores;

/// A tick over the target is worth this many ticks of the service's scale in CPU.
const LIMIT_PRICE: f32 = 15.0;
/// Higher, since a spare replica's limit can stay low until it is needed.
const REPLICA_PRICE: f32 = 45.0;
/// A service's scale is its peak load, moved by this share towards the most that its bounds allow.
const BOUNDS_SHARE: f32 = 0.2;
/// In ticks. At first the peak is unknown, and the bounds alone give the scale.
const YOUTH: f32 = 20.0;
/// By how much a service grows when saturation hides its demand.
const BLIND_GROWTH: f32 = 2.0;
/// A load that saturates may still be rising, so a forecast may ask for this multiple of it.
const OVERLOAD_REACH: f32 = 4.0;
/// A replica goes only if the others could take this much more than the forecast.
const KEEP_MARGIN: f32 = 1.2;
/// A load is calm if fewer replicas could take this multiple of it.
const CALM_MARGIN: f32 = 3.0;
/// A limit stays while it is at most this much above the need. Each change is a write to the engine's disk.
const LIMIT_BAND: f32 = 1.15;
/// A new limit is this much above the need, rounded up to a step.
const LIMIT_MARGIN: f32 = 1.03;
const LIMIT_STEP: u32 = 10;

/// The work that is worth being ready for, over all replicas.
pub struct Cover {
    load: f32,
    /// In the next tick.
    pub near: f32,
    /// The least for which the present limit may stay.
    bearable: f32,
    /// Until a new replica could be ready.
    pub far: f32,
}

impl Cover {
    pub fn of(forecast: &Forecast, past: &History, demand: Demand, bounds: &Bounds) -> Self {
        let (peak, largest) = (past.peak(), bounds.largest());
        let share = BOUNDS_SHARE + (1.0 - BOUNDS_SHARE) * (-past.age() / YOUTH).exp();
        let scale = peak + share * (cores(largest.cpu) * largest.replicas as f32 - peak).max(0.0);
        let most = forecast.reach.max(if demand.saturated { OVERLOAD_REACH * demand.work } else { 0.0 });
        let least = if demand.hidden { BLIND_GROWTH * demand.used } else { demand.work };
        let cover = |quantiles, price| worth_covering(quantiles, price * scale).min(most).max(least);
        let near = cover(&forecast.near, LIMIT_PRICE);
        // With a fixed limit, a spare replica costs all of it.
        let replica_price = if bounds.min_cpu < bounds.max_cpu { REPLICA_PRICE } else { LIMIT_PRICE };
        Self {
            load: demand.work,
            near,
            bearable: cover(&forecast.near, LIMIT_PRICE / 2.0),
            far: cover(&forecast.far, replica_price).max(near),
        }
    }

    /// The limit for each of `serving` replicas. It is `current` if that is near enough.
    pub fn limit(&self, serving: f32, current: Millicores, curve: &Curve, bounds: &Bounds) -> Millicores {
        let least = bounds.smallest().cpu;
        let most = millicores(curve.widest).min(bounds.largest().cpu).max(least);
        let needed = curve.limit_for(self.near / serving);
        if needed * LIMIT_BAND <= cores(least) {
            return least;
        }
        let suffices = curve.capacity(cores(current)) >= self.bearable / serving;
        if suffices && cores(current) <= needed * LIMIT_BAND {
            return current;
        }
        let steps = millicores(needed * LIMIT_MARGIN).0.div_ceil(LIMIT_STEP);
        Millicores(steps.saturating_mul(LIMIT_STEP)).clamp(least, most)
    }
}

/// The quantile at which more CPU would cost more than the violations that it prevents.
fn worth_covering(quantiles: &Quantiles, price: f32) -> f32 {
    let mut covered = quantiles[0];
    for at in 1..TAILS.len() {
        let step = quantiles[at] - quantiles[at - 1];
        // A step that nearly pays is taken in part, so that the size does not jump.
        let gain = price * (TAILS[at - 1] - TAILS[at]);
        covered += step * (gain / step.max(1e-9) - 0.5).clamp(0.0, 1.0);
    }
    covered
}

/// Adds replicas at once, and removes them only when they have been spare for a while.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Patience {
    replicas: u32,
    /// For how many seconds one of them has been spare.
    spare_for: f32,
}

impl Patience {
    pub fn is_valid(&self) -> bool {
        all_within(&[self.spare_for], 0.0, 1e6)
    }

    /// `seconds` have passed, and a replica must be spare for `wait` seconds.
    pub fn replicas(&mut self, current: u32, cover: &Cover, curve: &Curve, seconds: f32, wait: f32) -> u32 {
        let of_use = curve.replicas_for(cover.far * KEEP_MARGIN).max(1);
        // A calm load starts the count while the forecast is still wary, so that the two waits do not add up.
        let is_spare = of_use.min(curve.replicas_for(cover.load * CALM_MARGIN)).max(1) < current;
        let has_grown = current > std::mem::replace(&mut self.replicas, current);
        self.spare_for = if is_spare && !has_grown { (self.spare_for + seconds).min(wait) } else { 0.0 };
        let kept = if self.spare_for < wait { current } else { of_use.min(current) };
        kept.max(curve.replicas_for(cover.far))
    }
}
