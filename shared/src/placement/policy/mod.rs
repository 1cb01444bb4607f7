//! Chooses among the gateways that the rules allow, and copies images to where work will want them.
//!
//! After Cui, Tang, Lou, Jia and Zhao, "Latency-Aware Container Scheduling in Edge Cluster Upgrades" (OCS).

mod ahead;
mod choice;
mod estimate;
pub mod features;
mod popularity;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use ahead::*;
pub use choice::*;
pub use estimate::*;
pub use popularity::*;

use crate::units::{Bytes, Resources};

/// A job or a replica that needs a gateway.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    pub demand: Resources,
    /// On a gateway of speed 1.
    pub duration: Option<Duration>,
    pub input: Bytes,
    /// Of its image, from [`Popularity`].
    pub popularity: f32,
}

/// What is known of a gateway that may take the work.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Candidate {
    pub capacity: Resources,
    pub free: Resources,
    /// Of one core. A gateway of speed 2 takes half of [`Work::duration`].
    pub speed: Option<f32>,
    /// What it downloads in a second.
    pub link: Option<Bytes>,
    /// What it lacks of the image.
    pub missing: Bytes,
    /// The downloads that would come before `missing`. What it only fetches ahead gives way.
    pub queued: Bytes,
    pub upgrade: Upgrade,
    /// From where the work's input is.
    pub round_trip: Option<Duration>,
}

/// Where a gateway stands in an upgrade of the site. One that is being upgraded takes no work at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Upgrade {
    /// The site is not being upgraded.
    #[default]
    None,
    Due,
    /// Due, and the next to be drained.
    Next,
    Done,
}
