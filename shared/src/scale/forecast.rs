//! How high the load may go: the model's quantiles or the plain rule's, corrected by how often they were passed.

use serde::{Deserialize, Serialize};

use super::all_within;
use super::history::{FARTHEST, History};
use super::recent::Recent;
use crate::models::{Advisor, Task};

/// The chance that the load passes each quantile.
pub const TAILS: [f32; 7] = [0.5, 0.2, 0.08, 0.03, 0.01, 0.003, 0.001];
/// The quantile whose misses drive the correction.
const WATCHED: usize = 3;
/// By how much one miss widens the forecast.
const CORRECTION_RATE: f32 = 0.03;
const NARROWEST: f32 = 0.5;
const WIDEST: f32 = 3.0;

/// Of the highest load over some ticks, in the order of [`TAILS`].
pub type Quantiles = [f32; TAILS.len()];

pub struct Forecast {
    /// For the next tick.
    pub near: Quantiles,
    /// Until a replica that is started at the next tick would be ready.
    pub far: Quantiles,
    /// The most that recent loads make it worth planning for.
    pub reach: f32,
    pub by_model: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Forecaster {
    pub history: History,
    recent: Recent,
    /// Multiplies each quantile's distance from the median.
    stretch: f32,
    /// The watched quantile of the last forecast.
    promised: Option<f32>,
}

impl Default for Forecaster {
    fn default() -> Self {
        Self { history: History::default(), recent: Recent::default(), stretch: 1.0, promised: None }
    }
}

impl Forecaster {
    pub fn is_valid(&self) -> bool {
        self.history.is_valid()
            && self.recent.is_valid()
            && all_within(&[self.stretch], NARROWEST, WIDEST)
            && all_within(self.promised.as_slice(), 0.0, f32::MAX)
    }

    pub fn record(&mut self, load: f32, ticks: f32) {
        if let Some(promised) = self.promised.take() {
            let surprise = f32::from(load > promised) - TAILS[WATCHED];
            self.stretch *= (CORRECTION_RATE * surprise * ticks.min(1.0)).exp();
            self.stretch = self.stretch.clamp(NARROWEST, WIDEST);
        }
        self.history.record(load, ticks);
        self.recent.record(load, ticks);
    }

    pub fn forecast(&mut self, ahead: f32, advisor: &Advisor) -> Forecast {
        let history = &self.history;
        let spans = [1.0, ahead.clamp(1.0, FARTHEST)];
        let rows = spans.map(|ahead| history.features(ahead));
        let answer: Option<Vec<Quantiles>> = advisor.ask(Task::Scale, &rows, -12.0..=16.0);
        let [near, far] = [0, 1].map(|row| {
            let modelled = answer.as_ref().map(|answer| answer[row].map(|output| history.decode(output)));
            self.corrected(modelled.unwrap_or_else(|| plain_rule(history, spans[row])))
        });
        self.promised = Some(near[WATCHED]);
        Forecast { near, far, reach: self.recent.reach(history.recent_mean()), by_model: answer.is_some() }
    }

    fn corrected(&self, quantiles: Quantiles) -> Quantiles {
        let mut highest = quantiles[0];
        quantiles.map(|quantile| {
            highest = highest.max(quantiles[0] + self.stretch * (quantile - quantiles[0]));
            highest
        })
    }
}

/// The recent level, and above it an exponential tail as wide as the recent errors.
pub fn plain_rule(history: &History, ahead: f32) -> Quantiles {
    // A short history has not shown its errors yet.
    let spread = history.spread() + 0.2 * history.level() / history.age().max(1.0);
    let level = history.level().max(history.last());
    TAILS.map(|tail| level + spread * (0.5 * ahead / tail).ln())
}
