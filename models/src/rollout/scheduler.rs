//! The gateway for a task: covey's steering, the paper's RBA, and the three that it compares RBA with.

use covey_shared::rollout::policy::{Host, steer};
use covey_shared::units::Resources;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    Steering,
    Rba,
    /// As the paper prints its algorithm: the fullest first.
    RbaAscending,
    Random,
    RoundRobin,
    LeastActive,
}

/// What a scheduler may look at.
#[derive(Clone)]
pub struct Hosts {
    pub all: Vec<Host>,
    pub tasks: Vec<u32>,
    /// The one that took the last task.
    pub last: usize,
}

impl Scheduler {
    /// `None` sends the task to the cloud.
    pub fn choose(self, need: Resources, hosts: &Hosts, dice: u32) -> Option<usize> {
        let count = hosts.all.len();
        let mut open = (0..count).filter(|&at| hosts.all[at].takes(need));
        // Scores are never negative, so their bits sort as they do.
        let emptiness = |&at: &usize| hosts.all[at].emptiness().to_bits();
        match self {
            Self::Steering => steer(need, &hosts.all),
            Self::Rba => open.max_by_key(emptiness),
            Self::RbaAscending => open.min_by_key(emptiness),
            Self::Random => open.nth(dice as usize % open.clone().count().max(1)),
            Self::RoundRobin => open.min_by_key(|at| (at + count - hosts.last - 1) % count),
            Self::LeastActive => open.min_by_key(|&at| hosts.tasks[at]),
        }
    }
}
