//! What a gateway learns from its own forecasts: whether wider or narrower margins would have cost less.

use std::time::Duration;

use super::PRICE;
use super::features::{margin, output};
use super::history::{Amounts, BIN, History, amounts};
use super::pool::Pool;

/// What may be added to the model's output. They scale a margin by 0.4 to 2.5.
const SHIFTS: [f32; 13] =
    [-0.15, -0.125, -0.1, -0.075, -0.05, -0.025, 0.0, 0.025, 0.05, 0.075, 0.1, 0.125, 0.15];
/// Times a shift squared, the misses that it must have saved before it is believed.
const DOUBT: f32 = 2000.0;
/// What is left of the past after each forecast: half after five days.
const MEMORY: f32 = 0.9995;
/// A near miss counts in part, so that one peak cannot decide between two shifts.
const BLUR: f32 = 0.015;

#[derive(Clone, Debug, Default)]
pub struct Calibration {
    /// What each shift would have cost so far, in misses, for CPU and for memory.
    costs: [[f32; SHIFTS.len()]; 2],
    /// Forecasts whose time is not over: one for each bin, so at most six hours' worth.
    open: Vec<Forecast>,
    next_in: Duration,
}

#[derive(Clone, Debug)]
struct Forecast {
    outputs: [f32; 2],
    /// Use at the time, as a share of `whole`.
    start: [f32; 2],
    whole: Amounts,
    peak: Amounts,
    pods: usize,
    left: Duration,
}

impl Calibration {
    /// The margins for `outputs`. The first forecast of each bin is kept, to be learnt from.
    pub fn margins(&mut self, outputs: [f32; 2], pool: &Pool, life: Duration) -> [f32; 2] {
        if self.next_in.is_zero() {
            self.next_in = BIN;
            let (whole, pods) =
                (pool.series.each_ref().map(|series| series.whole), pool.series[0].pods.len());
            self.open.push(Forecast { outputs, start: pool.now(), whole, peak: [0.0; 2], pods, left: life });
        }
        [0, 1].map(|resource| margin(outputs[resource] + self.shift(resource)))
    }

    fn shift(&self, resource: usize) -> f32 {
        let doubted = SHIFTS
            .iter()
            .zip(self.costs[resource])
            .map(|(shift, cost)| (*shift, cost + DOUBT * shift * shift));
        doubted.min_by(|(_, a), (_, b)| a.total_cmp(b)).map_or(0.0, |(shift, _)| shift)
    }

    pub fn observe(&mut self, pods: &[&History], elapsed: Duration) {
        self.next_in = self.next_in.saturating_sub(elapsed);
        let (mut used, mut count) = ([0.0; 2], 0);
        for pod in pods.iter().filter(|pod| pod.is_settled()) {
            let (Some(bin), reservation) = (pod.bins().first(), amounts(pod.reservation())) else { continue };
            used = [0, 1].map(|at| used[at] + bin[at].min(reservation[at]));
            count += 1;
        }
        // A forecast says nothing about another set of pods.
        self.open.retain(|forecast| forecast.pods == count);
        for forecast in &mut self.open {
            forecast.peak = [0, 1].map(|at| forecast.peak[at].max(used[at]));
            forecast.left = forecast.left.saturating_sub(elapsed);
        }
        for forecast in self.open.extract_if(.., |forecast| forecast.left.is_zero()) {
            for (resource, costs) in self.costs.iter_mut().enumerate() {
                for (cost, shift) in costs.iter_mut().zip(SHIFTS) {
                    *cost = MEMORY * *cost + forecast.cost(resource, shift);
                }
            }
        }
    }
}

impl Forecast {
    /// The cost that the model was trained on, had one resource's output been shifted.
    fn cost(&self, resource: usize, shift: f32) -> f32 {
        let holds = |at: usize, shift: f32| {
            let needed = output(self.peak[at] / self.whole[at] - self.start[at]);
            1.0 / (1.0 + ((needed - self.outputs[at] - shift) / BLUR).exp())
        };
        margin(self.outputs[resource] + shift) / PRICE + 1.0
            - holds(resource, shift) * holds(1 - resource, 0.0)
    }
}
