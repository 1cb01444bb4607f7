//! Simulates, trains, exports and evaluates covey's models. None of this links into the agent.
//!
//! [`network`] is what all models share. Each task has a module with its simulator, baselines and data.

pub mod network;
pub mod patch;
pub mod peer;
pub mod placement;
pub mod plot;
pub mod reinforcement;
pub mod report;
pub mod rollout;
pub mod scale;
pub mod seed;
pub mod slack;
pub mod traces;

use std::path::Path;

use covey_shared::models::{Advisor, Decision};

/// What `scripts/eval` asks of any task.
pub struct Evaluation<'a> {
    pub seed: u64,
    pub trace: Option<&'a Path>,
    /// The shipped models, or with `--model` one in place of the task's.
    pub advisor: &'a Advisor,
    /// A site's own decisions, of this task.
    pub records: &'a [Decision],
}

/// What `scripts/train` asks of any task.
pub struct Training<'a> {
    pub seed: u64,
    /// Where the model and its check vectors go.
    pub folder: &'a Path,
    pub progress: &'a dyn Fn(String),
    /// A site's own decisions, of this task.
    pub records: &'a [Decision],
}
