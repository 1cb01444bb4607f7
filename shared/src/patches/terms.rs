//! What a release says of a service's patches.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Weights;
use crate::spec::{Layer, Origin};

/// Where an application writes `report.json`.
pub const REPORT_FOLDER: &str = "/run/covey/out";

/// A file or a folder that patches replace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patchable {
    /// In the container.
    pub path: String,
    /// What the release ships: a tar with the file or folder as `item`.
    pub base: Layer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    /// How long a replica is watched before a patch has passed.
    pub watch: Duration,
    /// By how much the reported accuracy may fall.
    pub tolerance: f32,
    /// A gateway with more of its CPU or memory in use delays its patch.
    pub busy_permille: u16,
    pub weights: Weights,
    /// Where patches wait until the site wants them.
    pub origin: Origin,
}
