//! How far a job is. Of any two states of one job, every gateway keeps the same.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Job, JobKey, Parcel, Unfit};
use crate::names::{DeviceName, JobId};
use crate::placement::policy::Chooser;
use crate::spec::Class;
use crate::trust::GatewayId;
use crate::units::{Bytes, Resources};

/// A job's file on a gateway.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The order in which this gateway got its jobs, or heard of their ends.
    pub serial: u64,
    pub job: Job,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub stage: Stage,
    /// How often it has been placed.
    pub attempt: u32,
    pub round: u32,
    pub author: GatewayId,
    pub keepers: Vec<GatewayId>,
    /// The keepers have had all that only its submitter had.
    pub has_arrived: bool,
    pub losses: u32,
    pub evictions: u32,
    /// The gateways on which it could not start, and why.
    #[serde(default)]
    pub unable: Vec<(GatewayId, String)>,
    /// Of the latest attempt.
    pub choice: Option<Choice>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Queued,
    Placed(Berth),
    Ended(Outcome),
}

/// Where a job runs, and with what claim.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Berth {
    pub runner: GatewayId,
    pub class: Class,
    pub reservation: Resources,
}

/// The greater wins. An end beats all else, and a return to the queue beats the attempt that it follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub has_ended: bool,
    attempt: u32,
    is_queued: bool,
    round: u32,
    author: GatewayId,
}

impl State {
    pub fn new(keeper: GatewayId, has_arrived: bool) -> Self {
        let (attempt, round, losses, evictions, unable) = Default::default();
        let (stage, keepers) = (Stage::Queued, vec![keeper]);
        Self {
            stage,
            attempt,
            round,
            author: keeper,
            keepers,
            has_arrived,
            losses,
            evictions,
            unable,
            choice: None,
        }
    }

    pub fn stamp(&self) -> Stamp {
        Stamp {
            has_ended: self.outcome().is_some(),
            attempt: self.attempt,
            is_queued: self.stage == Stage::Queued,
            round: self.round,
            author: self.author,
        }
    }

    pub fn berth(&self) -> Option<Berth> {
        if let Stage::Placed(berth) = self.stage { Some(berth) } else { None }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        if let Stage::Ended(outcome) = &self.stage { Some(outcome) } else { None }
    }

    pub fn runner(&self) -> Option<GatewayId> {
        self.berth().map(|berth| berth.runner).or_else(|| self.outcome()?.runner)
    }

    /// The gateways that must have this state.
    pub fn holders(&self) -> impl Iterator<Item = GatewayId> {
        self.keepers.iter().copied().chain(self.runner())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub ending: Ending,
    pub runner: Option<GatewayId>,
    pub ran: Duration,
    /// Standard output, and standard error.
    pub output: [Parcel; 2],
}

#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    #[error("exited with code {0}")]
    Exited(i64),
    #[error("ran out of memory")]
    OutOfMemory,
    #[error("timed out")]
    TimedOut,
    #[error("was stopped, since its output passed {0}")]
    TooMuchOutput(Bytes),
    #[error("was cancelled")]
    Cancelled,
    #[error("waited too long: {0}")]
    Expired(String),
    #[error("lost its gateway, and has no retry left")]
    Lost,
    #[error("could not start: {0}")]
    Failed(String),
}

impl Ending {
    /// Whether an engine's reason for not starting a container is that its command cannot be run.
    pub fn blames_the_command(reason: &str) -> bool {
        reason.contains("executable file") || reason.contains("exec: ")
    }
}

/// Each live gateway's score, of which the highest wins, or why it got none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub by: Chooser,
    pub verdicts: Vec<(GatewayId, Result<Score, Unfit>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    pub points: f32,
    /// The estimate, from now until the job's end.
    pub latency: Duration,
}

/// What an operator is told of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub key: JobKey,
    pub id: JobId,
    pub work: String,
    pub device: Option<DeviceName>,
    pub state: State,
    /// On how many gateways' disks it is, once that is enough. Only the leader knows.
    pub accepted: Option<u32>,
    /// Why it is not placed.
    pub refusals: Vec<(GatewayId, Unfit)>,
    /// Unknown after a restart.
    pub age: Option<Duration>,
}
