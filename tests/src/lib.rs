//! The rig, the site simulator, end-to-end tests and benchmarks.

pub mod images;
pub mod rig;
pub mod simulator;
pub mod site;
pub mod swarm;
