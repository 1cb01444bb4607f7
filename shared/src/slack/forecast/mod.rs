//! How much of their reservations rigid pods will need while an elastic pod lives.
//!
//! Pods seldom peak together, so one margin is forecast for a gateway's [`Pool`], and then shared out.

mod calibration;
pub mod features;
mod history;
mod log_scale;
mod pool;
mod rule;

use std::time::Duration;

use crate::models::{Advisor, Task};
use crate::units::Resources;
use calibration::Calibration;
pub use history::{BIN, History};
pub use log_scale::LogScale;
pub use pool::Pool;

/// What an unbounded life counts as.
pub const HORIZON: Duration = Duration::from_hours(1);
/// A longer life counts as this long.
pub const LONGEST: Duration = Duration::from_hours(6);

/// Keeping this many hundredths more of one resource's reservations is worth one point less risk of a miss.
/// The model is trained for it.
pub const PRICE: f32 = 0.86;

/// One for each gateway.
#[derive(Clone, Debug, Default)]
pub struct Forecaster {
    calibration: Calibration,
}

impl Forecaster {
    /// What to keep back of each pod's reservation for `life`: at least its current use, and all of it if
    /// the pod has no sample. Give it all the rigid pods of a gateway, since they share one margin: one
    /// pod may well pass its own figure while the sum holds.
    pub fn peaks(&mut self, pods: &[&History], life: Option<Duration>, model: &Advisor) -> Vec<Resources> {
        let mut pooled = Pool::of(pods).map(|pool| self.pooled(&pool, life, model)).into_iter().flatten();
        let peak = |pod: &&History| {
            let share = if pod.is_settled() { pooled.next() } else { None };
            pod.bounded(share.unwrap_or_else(|| rule::young(pod)))
        };
        pods.iter().map(peak).collect()
    }

    fn pooled(&mut self, pool: &Pool, life: Option<Duration>, model: &Advisor) -> Vec<[f32; 2]> {
        let life = life.unwrap_or(HORIZON).clamp(BIN, LONGEST);
        let ahead = life.div_duration_f32(BIN).ceil() as usize;
        let outputs =
            match model.ask(Task::Slack, &[features::row(pool, ahead)], features::PLAUSIBLE).as_deref() {
                Some(&[outputs]) => outputs,
                _ => pool.series.each_ref().map(|series| features::output(rule::margin(series, ahead))),
            };
        pool.share_out(self.calibration.margins(outputs, pool, life))
    }

    /// Learns how the forecasts turned out. Call it after each round of [`History::record`], with the same
    /// pods as for [`Self::peaks`]. It costs next to nothing while no forecast is asked for.
    pub fn observe(&mut self, pods: &[&History], elapsed: Duration) {
        self.calibration.observe(pods, elapsed);
    }
}

#[cfg(test)]
mod tests;
