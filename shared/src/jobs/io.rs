//! What passes between gateways, operators and drivers about jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Address, Entry, Job, JobKey, Parcel, Reply, RunId, Stamp, State, Unfit, Via, View, Work};
use crate::names::{ContainerId, DeviceName};
use crate::pods::Pod;
use crate::spec::Pass;
use crate::trust::{GatewayId, PublicKey, Unchecked, raw};
use crate::units::Bytes;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    /// A signed [`super::Order`].
    Submit(Unchecked),
    Rejected(JobKey, Rejection),
    /// An operator wants a view now, and of each change for a while.
    Watch(JobKey),
    View(Box<View>),
    /// For the jobs that have not ended and the latest `ended` that have, or for those with this id.
    List {
        nonce: u64,
        ended: u32,
        id: Option<crate::names::JobId>,
    },
    Listing {
        nonce: u64,
        views: Vec<View>,
    },
    Cancel(JobKey),
    /// For the next output of a run. The answer waits until there is some.
    Read {
        run: RunId,
        offsets: [u64; 2],
    },
    Output {
        run: RunId,
        offsets: [u64; 2],
        #[serde(with = "raw")]
        stdout: Vec<u8>,
        #[serde(with = "raw")]
        stderr: Vec<u8>,
    },
    /// A gateway asks all others whether they know a job. With `wants_it`, those that do keep it informed.
    Poll {
        key: JobKey,
        nonce: u64,
        wants_it: bool,
    },
    Known {
        key: JobKey,
        nonce: u64,
        state: Option<Box<State>>,
    },
    /// A state that is on the sender's disk. `job` comes with the reader's epoch, for a reader that may lack it.
    Sync {
        key: JobKey,
        job: Option<(u64, Box<Job>)>,
        state: Box<State>,
        copy: Receipt,
        /// A device is waiting on the sender for the result.
        watches: bool,
    },
    /// `None` if the sender does not have the job.
    Synced(JobKey, Option<Receipt>),
    /// Tells all gateways how long work took at speed 1, and so which images are wanted.
    Ran(Work, Option<Duration>),
}

/// What is on a gateway's disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Receipt {
    pub incarnation: u64,
    pub stamp: Stamp,
    /// It has all that only the submitter had.
    pub is_whole: bool,
}

/// Why a job was not taken in.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Rejection {
    #[error("the order is out of date")]
    Stale { epoch: u64 },
    #[error("the gateway cannot read the order: {0}")]
    Unreadable(String),
    #[error("there is no such template")]
    NoTemplate,
    #[error("no gateway can run it")]
    Unfit(Vec<(GatewayId, Unfit)>),
    #[error("the queue is full, with {0} jobs")]
    QueueFull(u32),
    #[error("the payload takes {size}, and the limit is {limit}")]
    TooLarge { size: Bytes, limit: Bytes },
    #[error("over the rate of {count} in {seconds} s")]
    TooFast { count: u32, seconds: u64 },
    #[error("an id has up to 128 ASCII letters, digits, '_', '-' and '.'")]
    BadId,
    #[error("the gateway cannot hear the rest of the site")]
    CutOff,
    #[error("the gateway cannot write to its disk")]
    CannotWrite,
}

#[derive(Debug)]
pub enum Input {
    /// `stamp` is `None` if the write failed.
    Saved {
        key: JobKey,
        stamp: Option<Stamp>,
    },
    /// Its container has been running for so long.
    Started {
        run: RunId,
        ran: Duration,
    },
    Finished {
        run: RunId,
        end: End,
    },
    /// A device has published. The payload is its size alone if that is past every limit.
    Request {
        topic: String,
        payload: Result<Vec<u8>, Bytes>,
        via: Via,
    },
}

/// How a run ended on its gateway.
#[derive(Debug)]
pub enum End {
    Exited {
        code: i64,
        cause: Option<Cause>,
        output: [Parcel; 2],
    },
    /// Its gateway or engine went down under it, or it may not have had all its input.
    Lost,
    /// The engine would not run it.
    Refused(String),
    /// It may still be running.
    EngineAway,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    OutOfMemory,
    TooMuchOutput,
}

#[derive(Debug)]
pub enum Action {
    /// One at a time for each job.
    Save(Box<Entry>),
    Forget(Vec<JobKey>),
    /// Puts a device's payload in the store, and answers with the store's blobs.
    Store(Vec<u8>),
    /// Follows the run's container to its end. If there is none, it first makes one of `pod`.
    Run {
        run: RunId,
        pod: Option<Pod>,
        input: Parcel,
        max_output: Bytes,
    },
    Stop(RunId),
    /// Removes a job's container, whatever its state.
    Discard(ContainerId),
    Read {
        reader: PublicKey,
        run: RunId,
        offsets: [u64; 2],
    },
    Open(Doors),
    /// A result comes before the status that announces it.
    Answer {
        address: Address,
        via: Via,
        result: Option<Parcel>,
        reply: Reply,
    },
}

/// The ways in for devices.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Doors {
    /// Who may log in to the gateway's own port.
    pub devices: BTreeMap<DeviceName, Pass>,
    /// What this gateway subscribes to on outside brokers. Each payload then crosses the uplink once.
    pub filters: BTreeSet<String>,
}
