//! Autoscaling across a site. Each tick the proposer polls the gateways that run a service, steps its
//! controller, and tells everyone the size. Only a change of replicas reaches the plan, and so the disks.

mod meter;
mod note;
mod scaler;
mod steering;

use std::time::Duration;

pub use meter::*;
pub use note::*;
pub use scaler::*;
use serde::{Deserialize, Serialize};
pub use steering::Standing;

use super::Bounds;

/// `x-covey.autoscale`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Autoscale {
    pub bounds: Bounds,
    pub interval: Duration,
    /// It only says what it would do.
    pub recommend: bool,
}

#[cfg(test)]
mod tests;
