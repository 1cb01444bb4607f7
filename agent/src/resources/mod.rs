//! Measures the gateway and its containers.

pub mod caps;
mod cgroups;
mod host;
mod ports;
mod reports;

pub use self::reports::Reports;
pub use cgroups::Cgroups;
pub use host::{Host, capacity};
pub use ports::taken_ports;
