//! Draining gateways and upgrading them.

use serde::{Deserialize, Serialize};

/// In a gateway's record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {}

impl Status {
    /// It takes no new work, and hands over what can move.
    pub fn is_draining(&self) -> bool {
        false
    }

    /// It will be drained soon.
    pub fn is_due(&self) -> bool {
        false
    }
}

/// On disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stored {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {}

#[derive(Debug)]
pub struct Input {}

#[derive(Debug)]
pub struct Action {}
