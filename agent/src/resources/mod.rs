//! Measures the gateway and its containers.

pub mod caps;
mod cgroups;
mod host;
mod ports;

pub use cgroups::Cgroups;
pub use host::{Host, capacity};
pub use ports::taken_ports;
