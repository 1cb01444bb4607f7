//! The load so far, as running figures over short and long spans. Time is counted in ticks.

use serde::{Deserialize, Serialize};

use super::{all_within, blend};

const MEAN_MEMORIES: [f32; 5] = [1.0, 4.0, 16.0, 64.0, 512.0];
const MEMORIES: [f32; 3] = [6.0, 40.0, 400.0];
const OLDEST: f32 = 2048.0;
/// In cores. Smaller moves of the load mean nothing.
const RESOLUTION: f32 = 0.002;
/// The farthest that a forecast looks.
pub const FARTHEST: f32 = 16.0;
pub const FEATURES: usize = 21;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    age: f32,
    last: f32,
    means: [f32; 5],
    /// The mean distance of the load from its level.
    errors: [f32; 3],
    /// The highest load, fading.
    peaks: [f32; 3],
    /// The largest rise above the level, fading.
    jumps: [f32; 3],
}

impl History {
    pub fn is_valid(&self) -> bool {
        let figures = [&[self.age, self.last][..], &self.means, &self.errors, &self.peaks, &self.jumps];
        figures.iter().all(|figures| all_within(figures, 0.0, 1e6))
    }

    pub fn record(&mut self, load: f32, ticks: f32) {
        let rise = if self.age > 0.0 { load - self.level() } else { 0.0 };
        // While the history is short, a mean is that of all of it.
        for (mean, memory) in self.means.iter_mut().zip(MEAN_MEMORIES) {
            blend(mean, load, ticks, memory.min(self.age));
        }
        for (at, memory) in MEMORIES.into_iter().enumerate() {
            blend(&mut self.errors[at], rise.abs(), ticks, memory.min((self.age - 1.0).max(0.0)));
            blend(&mut self.peaks[at], load, ticks, memory);
            self.peaks[at] = self.peaks[at].max(load);
            blend(&mut self.jumps[at], 0.0, ticks, memory);
            self.jumps[at] = self.jumps[at].max(rise);
        }
        self.last = load;
        self.age = (self.age + ticks).min(OLDEST);
    }

    pub fn age(&self) -> f32 {
        self.age
    }

    pub fn last(&self) -> f32 {
        self.last
    }

    /// The load of the last few ticks.
    pub fn level(&self) -> f32 {
        self.means[0]
    }

    /// The load of the last few dozen ticks.
    pub fn recent_mean(&self) -> f32 {
        self.means[2]
    }

    /// The highest load of the last hundreds of ticks.
    pub fn peak(&self) -> f32 {
        self.peaks[2]
    }

    /// How far the load tends to move in a tick: the unit of features and forecasts.
    pub fn spread(&self) -> f32 {
        (self.errors[0] + self.errors[1]) / 2.0 + 0.01 * self.level() + RESOLUTION
    }

    /// The model's input for a look `ahead` ticks ahead. Each lies from 0 to 1, whatever the size of the load.
    pub fn features(&self, ahead: f32) -> [f32; FEATURES] {
        let (level, spread) = (self.level(), self.spread());
        let signed = |load: f32| 0.5 + ((load - level) / spread).asinh() / 8.0;
        let size = |amount: f32| (amount / spread).asinh() / 5.5;
        let ([_, m1, m2, m3, m4], [e0, e1, e2]) = (self.means, self.errors);
        let ([p0, p1, p2], [j0, j1, j2]) = (self.peaks, self.jumps);
        [
            ahead.ln() / FARTHEST.ln(),
            self.age.ln_1p() / OLDEST.ln_1p(),
            size(level),
            size(self.last),
            size(m4),
            signed(self.last),
            signed(m1),
            signed(m2),
            signed(m3),
            signed(m4),
            e0 / spread / 2.0,
            e1 / spread / 2.0,
            size(e2),
            size(p0 - level),
            size(p1 - level),
            size(p2 - level),
            size(j0),
            size(j1),
            size(j2),
            m2 / (p1 + RESOLUTION),
            m4 / (p2 + RESOLUTION),
        ]
        .map(|feature| feature.clamp(0.0, 1.0))
    }

    /// A load as the model gives it.
    pub fn encode(&self, load: f32) -> f32 {
        ((load - self.level()) / self.spread()).asinh()
    }

    pub fn decode(&self, output: f32) -> f32 {
        (self.level() + self.spread() * output.sinh()).max(0.0)
    }
}
