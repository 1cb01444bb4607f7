//! The predictors of a group's peak, and their score.

use covey_shared::models::Advisor;
use covey_shared::slack::forecast::{BIN, Forecaster};

use super::usage::{AHEAD, Group, WARM_UP};
use crate::report::Metrics;

/// Of each pod's recent use, in the peak rule.
const PERCENTILE: f64 = 0.99;
/// Below any real difference, so that rounding makes no violation of use that stays flat.
const TIE: f64 = 1e-9;

/// The shares of CPU and memory that are kept back, at each scored sample.
pub type Predictions = Vec<[f64; 2]>;

/// The agent's forecaster. It learns online only if it is told how its forecasts turn out.
pub fn covey(group: &Group, model: &Advisor, learns: bool) -> Predictions {
    let (mut forecaster, mut predictions) = (Forecaster::default(), Vec::new());
    group.replay(|at, pods| {
        if learns {
            forecaster.observe(pods, BIN);
        }
        if group.scored().contains(&at) {
            predictions.push(group.shares(forecaster.peaks(pods, None, model).into_iter().sum()));
        }
    });
    predictions
}

/// The larger of N-sigma and summed percentiles over the last two hours, capped to the reservations: the
/// peak predictor of Bashir and others, "Take it to the limit".
pub struct PeakRule(Vec<[Window; 2]>);

struct Window {
    mean: f64,
    deviation: f64,
    percentiles: f64,
}

impl PeakRule {
    pub fn new(group: &Group) -> Self {
        let window = |at: usize, resource: usize| {
            let recent = |used: &[_]| -> Vec<f64> {
                used[at + 1 - WARM_UP..=at].iter().map(|&used| group.shares(used)[resource]).collect()
            };
            let sums = recent(&group.used);
            let mean = sums.iter().sum::<f64>() / WARM_UP as f64;
            let variance = sums.iter().map(|sum| (sum - mean).powi(2)).sum::<f64>() / (WARM_UP - 1) as f64;
            let percentiles = group.pods.iter().map(|pod| percentile(recent(&pod.used))).sum();
            Window { mean, deviation: variance.sqrt(), percentiles }
        };
        Self(group.scored().map(|at| [0, 1].map(|resource| window(at, resource))).collect())
    }

    pub fn at(&self, sigmas: f64) -> Predictions {
        let peak =
            |window: &Window| (window.mean + sigmas * window.deviation).max(window.percentiles).min(1.0);
        self.0.iter().map(|windows| windows.each_ref().map(peak)).collect()
    }
}

/// Interpolated between the two nearest values.
fn percentile(mut values: Vec<f64>) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    let rank = PERCENTILE * (values.len() - 1) as f64;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    below + rank.fract() * (above - below)
}

/// Each scored sample's peak over the next hour.
pub struct Truth(Predictions);

impl Truth {
    pub fn new(group: &Group) -> Self {
        Self(group.scored().map(|at| group.shares(group.peak_after(at, AHEAD))).collect())
    }

    pub fn score(&self, predictions: &Predictions) -> Metrics {
        let samples = self.0.len() as f64;
        let [cpu, memory] =
            [0, 1].map(|at| predictions.iter().map(|kept| 1.0 - kept[at]).sum::<f64>() / samples);
        let passed =
            |(peak, kept): &(&[f64; 2], &[f64; 2])| peak[0] > kept[0] + TIE || peak[1] > kept[1] + TIE;
        vec![
            ("reclaimed", (cpu + memory) / 2.0),
            ("violations", self.0.iter().zip(predictions).filter(passed).count() as f64 / samples),
            ("reclaimed_cpu", cpu),
            ("reclaimed_memory", memory),
        ]
    }
}
