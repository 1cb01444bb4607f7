//! What a policy saw, what it chose and how that turned out: the stuff of retraining.

use serde::{Deserialize, Serialize};

use super::Task;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub task: Task,
    /// The model's input: one row for each gateway that it could choose.
    pub rows: Vec<Vec<f32>>,
    /// Indices into `rows`: the gateway of a placement, or those of a wave.
    pub chosen: Vec<u32>,
    /// From the decision until the job had ended, the replica was ready or the wave had settled.
    pub seconds: f32,
    /// Jobs that it interrupted, or that had to be tried again.
    pub interrupted: u32,
}
