//! The highest load of the last few dozen ticks, which bounds what a forecast may ask for.
//!
//! The model remembers an old surge for hours. Without this bound, so would the replicas.

use serde::{Deserialize, Serialize};

use super::all_within;

const BLOCK_TICKS: f32 = 12.0;
/// As multiples of the highest load: the reach of a flat load, and what lone bursts add to it.
const FLAT_REACH: f32 = 1.2;
const BURST_REACH: f32 = 5.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recent {
    /// The highest load in each block of ticks, newest first.
    blocks: [f32; 3],
    /// The ticks in the newest block.
    filled: f32,
}

impl Recent {
    pub fn is_valid(&self) -> bool {
        all_within(&self.blocks, 0.0, 1e6) && all_within(&[self.filled], 0.0, 1e6)
    }

    pub fn record(&mut self, load: f32, ticks: f32) {
        if self.filled >= BLOCK_TICKS {
            self.blocks.rotate_right(1);
            (self.blocks[0], self.filled) = (0.0, 0.0);
        }
        self.blocks[0] = self.blocks[0].max(load);
        self.filled += ticks;
    }

    /// The most that is worth planning for, given the `mean` load of about the same span.
    pub fn reach(&self, mean: f32) -> f32 {
        let highest = self.blocks.into_iter().fold(f32::MIN_POSITIVE, f32::max);
        let burstiness = 1.0 - (mean / highest).min(1.0);
        highest * (FLAT_REACH + BURST_REACH * burstiness.powi(3))
    }
}
