//! Simulates, trains, exports and evaluates covey's models. None of this links into the agent.
//!
//! [`network`] is what all models share. Each task has a module with its simulator, baselines and data.

pub mod network;
pub mod peer;
pub mod report;
pub mod seed;

/// A decision that has a model.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Task {
    /// The choice of the rigid pod that hosts an elastic one
    Peer,
}
