//! What the agent, the trainer and the simulator share: specs, messages and every decision.
//!
//! Nothing here does I/O or reads a clock. [`gateway::Gateway`] ties the parts together.

pub mod clock;
pub mod digest;
pub mod gateway;
pub mod images;
pub mod jobs;
pub mod membership;
pub mod models;
pub mod names;
pub mod patches;
pub mod placement;
pub mod pods;
pub mod release;
pub mod rollout;
pub mod routes;
pub mod scale;
pub mod slack;
pub mod spec;
pub mod trust;
pub mod units;
pub mod upkeep;
pub mod wire;
