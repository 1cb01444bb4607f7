//! What gateways tell each other of an autoscaled service.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Meter;
use crate::scale::{Learnt, Reason, Size};
use crate::units::Millicores;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// From the proposer. `lessons` is the count of the lesson that it has.
    Poll {
        round: u64,
        lessons: u64,
    },
    /// With the gateway's lesson, if that is newer.
    Reading {
        round: u64,
        meter: Meter,
        lesson: Option<Lesson>,
    },
    /// The replicas here are overloaded, so the next tick should come early.
    Alarm,
    Sized {
        sizing: Sizing,
        lesson: Option<Lesson>,
    },
}

/// What a controller has learnt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lesson {
    /// Grows with each, so that the newest is known without a clock.
    pub count: u64,
    pub learnt: Learnt,
}

/// One step of the controller, with what it saw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sizing {
    pub from: Size,
    pub to: Size,
    pub reason: Reason,
    pub hindrance: Option<Hindrance>,
    pub rate: Option<f32>,
    pub latency: Option<Duration>,
    pub cpu_used: Option<Millicores>,
    pub throttled: Option<f32>,
}

/// Why the bounds were narrower than the file's.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Hindrance {
    #[error("replicas stay as they are until the release is committed")]
    Rollout,
    #[error("no gateway has room for another replica")]
    NoRoom,
}

/// What `covey explain` shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    /// How long ago each was. The last is the latest tick, and the others changed the size.
    pub steps: Vec<(Duration, Sizing)>,
    pub lessons: u64,
}
