//! The size and order of a wave, and where jobs go meanwhile. This only proposes: `update_config`, the
//! canary and the gate cap whatever it chooses.

mod row;
mod situation;
mod steering;

use std::time::Duration;

pub use row::*;
pub use situation::*;
pub use steering::*;

use crate::models::{Advisor, Task};
use crate::units::{Bytes, Millicores};

/// What a second of rollout costs. With [`INTERRUPTION_COST`], these are the weights of the LECU paper.
pub const SECOND_COST: f32 = 0.6;
pub const INTERRUPTION_COST: f32 = 0.4;

/// A gateway that still has to switch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Candidate {
    pub capacity: Millicores,
    /// What its replicas and jobs have reserved.
    pub load: Millicores,
    pub jobs: Vec<Job>,
    /// Layers that it has yet to fetch.
    pub missing: Bytes,
    /// In a second, from its best source.
    pub link: Option<Bytes>,
    /// Against a typical gateway of the site, which has 1.
    pub speed: Option<f32>,
}

/// A running job that its gateway's switch would wait for, and then interrupt.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Job {
    pub cpu: Millicores,
    pub remaining: Option<Duration>,
}

/// The gateways that have switched or need not, and the rollout's settings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rest {
    pub gateways: u32,
    pub free: Millicores,
    pub jobs: u32,
    /// What those jobs have reserved.
    pub jobs_cpu: Millicores,
    /// How long a gateway waits for its jobs before it switches.
    pub grace: Duration,
    /// What a wave takes with no job and no download: the restart, the stay-up period and the delay.
    pub settle: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wave {
    /// Indices of candidates, most urgent first. Empty only if there is no candidate.
    pub gateways: Vec<usize>,
    pub chooser: Chooser,
    /// One for each candidate, for the record of decisions.
    pub rows: Vec<Vec<f32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chooser {
    /// No candidate has a job to wait for, or only one is left, so as many go as may.
    Unhindered,
    Model,
    /// The model gave no usable answer.
    Rule,
}

/// At least one of `candidates`, and at most `most`.
pub fn next_wave(candidates: &[Candidate], rest: &Rest, most: u32, advisor: &Advisor) -> Wave {
    let situation = Situation::new(candidates, rest, most);
    let (gateways, chooser) = if let Some(all) = situation.unhindered() {
        (all, Chooser::Unhindered)
    } else if let Some(&[output]) =
        advisor.ask(Task::Rollout, &[situation.summary()], -100.0..=100.0).as_deref()
    {
        (situation.by_action(output.map(f32::tanh)), Chooser::Model)
    } else {
        (situation.by_rule(), Chooser::Rule)
    };
    Wave { gateways, chooser, rows: situation.rows().iter().map(Row::to_vec).collect() }
}

/// One whole decision on a busy site, to be timed.
pub fn sample_decision(gateways: u32) -> impl FnMut(&Advisor) -> Wave {
    let candidate = |at: u32| {
        let job = |job| Job {
            cpu: Millicores(200),
            remaining: Some(Duration::from_secs(u64::from(1 + (at + 7 * job) % 40))),
        };
        let jobs = 4 + at * 7 % 15;
        Candidate {
            capacity: Millicores(4000),
            load: Millicores(200 * jobs),
            jobs: (0..jobs).map(job).collect(),
            missing: Bytes::mib(u64::from(at % 4) * 20),
            link: Some(Bytes::mib(10)),
            speed: Some(1.0),
        }
    };
    let candidates: Vec<_> = (0..gateways).map(candidate).collect();
    let rest = Rest { grace: Duration::from_secs(30), settle: Duration::from_secs(5), ..Rest::default() };
    move |advisor| next_wave(&candidates, &rest, gateways, advisor)
}

#[cfg(test)]
mod tests;
