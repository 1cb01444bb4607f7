//! What a gateway's record says of jobs. It changes when one starts or ends there, and holds no payload.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Berth, JobKey, RunId};
use crate::names::ProjectName;
use crate::placement::{Claims, NOMINAL};
use crate::spec::Class;
use crate::wire::Record;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// A job that is new to the gateway must come with this. It is drawn afresh whenever the gateway forgets a
    /// job, so a replayed message is either known or out of date.
    pub epoch: u64,
    /// With those whose image or input is still on its way.
    pub running: Vec<Running>,
    /// Projects whose rollout is waiting for their jobs here.
    pub closed: BTreeSet<ProjectName>,
    /// An elastic job that it leads has no place, so gateways should tell their slack.
    pub awaits_slack: bool,
    /// A job's file could not be written, so it keeps and runs none until one can.
    pub cannot_write: bool,
    /// It is draining, and another gateway has yet to take over a job that it keeps.
    pub is_handing_over: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub run: RunId,
    /// `None` for an image from `covey run`.
    pub project: Option<ProjectName>,
    pub berth: Berth,
    /// Declared, or else what earlier runs took.
    pub life: Option<Duration>,
    /// As of the record.
    pub ran: Duration,
    /// What keeps it from starting.
    pub trouble: Option<String>,
}

impl Running {
    /// As of the record.
    pub fn remaining(&self) -> Option<Duration> {
        Some(self.life?.saturating_sub(self.ran))
    }
}

impl Status {
    /// The gateway can go down without costing a job anything.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && !self.is_handing_over
    }

    pub fn run(&self, key: JobKey) -> Option<&Running> {
        self.running.iter().find(|running| running.run.key == key)
    }

    pub fn claims(&self) -> Claims {
        Berth::claims(self.running.iter().map(|running| &running.berth))
    }
}

impl Record {
    pub fn can_keep_jobs(&self) -> bool {
        !self.member.cloud && !self.upkeep.is_draining() && !self.jobs.cannot_write
    }
}

impl Berth {
    pub fn claims<'a>(berths: impl Iterator<Item = &'a Self>) -> Claims {
        let mut claims = Claims::default();
        for berth in berths {
            if berth.class == Class::Rigid {
                claims.reserved += berth.reservation;
            }
            claims.expected += berth.reservation.max(NOMINAL);
        }
        claims
    }
}
