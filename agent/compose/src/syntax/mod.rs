//! The small languages inside a Compose file's strings.

pub mod command;
pub mod mounts;
pub mod paths;
pub mod ports;
pub mod units;
