//! What the agent, the trainer and the simulator share: specs, messages and every decision.
//!
//! Nothing here does I/O or reads a clock.

pub mod digest;
pub mod names;
pub mod slack;
pub mod routes;
pub mod spec;
pub mod trust;
pub mod units;
