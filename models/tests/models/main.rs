//! The trainer, the simulators and the shipped models, through their public API.

mod network;
mod patch;
mod peer;
mod placement;
mod rollout;
mod scale;
mod slack;
