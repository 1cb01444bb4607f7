//! The paper's four methods, the agent's own, and two that show what the model adds.

use covey_shared::models::Advisor;
use covey_shared::slack::peer::{Guest, choose_peer};
use covey_shared::units::Resources;
use rand::seq::IndexedRandom;

use super::gateway::{self, Candidate, Outcome};
use super::workload::{Episode, resources};
use crate::seed::Random;

/// From here up, CPU or memory counts as high.
const HIGH: Resources = resources((5, 5));

#[derive(Clone, Copy)]
pub struct Policy {
    among: Among,
    rank: Rank,
}

#[derive(Clone, Copy)]
enum Among {
    All,
    /// Pods whose slack at their start was high or low in the same resources as the guest's demand.
    Bucket,
    /// Pods that have lent nothing yet, which is how the authors run Best.
    Unpaired,
}

#[derive(Clone, Copy)]
enum Rank {
    /// One blind pick, which may have no room.
    Random,
    Exact,
    Model,
}

impl Policy {
    pub const BOTTOM_UP: Self = Self { among: Among::Bucket, rank: Rank::Random };
    pub const BOTTOM_UP_NN: Self = Self { among: Among::Bucket, rank: Rank::Model };
    pub const BOTTOM_UP_EXACT: Self = Self { among: Among::Bucket, rank: Rank::Exact };
    pub const NN_BASIC: Self = Self { among: Among::All, rank: Rank::Model };
    pub const BEST: Self = Self { among: Among::Unpaired, rank: Rank::Exact };
    /// What the agent does without its model.
    pub const RULE: Self = Self { among: Among::All, rank: Rank::Exact };
    /// The agent offers every rigid pod to the model.
    pub const COVEY: Self = Self::NN_BASIC;

    pub const ALL: [(&str, Self); 7] = [
        ("bottom-up", Self::BOTTOM_UP),
        ("bottom-up-nn", Self::BOTTOM_UP_NN),
        ("bottom-up-exact", Self::BOTTOM_UP_EXACT),
        ("nn-basic", Self::NN_BASIC),
        ("best", Self::BEST),
        ("rule", Self::RULE),
        ("covey", Self::COVEY),
    ];

    pub fn run(self, episode: &Episode, model: &Advisor) -> Outcome {
        gateway::simulate(episode, &mut |guest, running, random| self.propose(guest, running, model, random))
    }

    pub fn propose(
        self,
        guest: &Guest,
        running: &[Candidate],
        model: &Advisor,
        random: &mut Random,
    ) -> Option<usize> {
        let (indices, hosts): (Vec<_>, Vec<_>) = running
            .iter()
            .enumerate()
            .filter(|(_, candidate)| self.among.includes(guest, candidate))
            .map(|(at, candidate)| (at, candidate.host))
            .unzip();
        let model = match self.rank {
            Rank::Random => return indices.choose(random).copied(),
            Rank::Exact => &Advisor::rules_only(),
            Rank::Model => model,
        };
        choose_peer(guest, &hosts, model).map(|choice| indices[choice.host])
    }
}

impl Among {
    fn includes(self, guest: &Guest, candidate: &Candidate) -> bool {
        match self {
            Self::All => true,
            Self::Bucket => bucket(candidate.slack_at_start) == bucket(guest.demand),
            Self::Unpaired => candidate.host.slack == candidate.slack_at_start,
        }
    }
}

fn bucket(amount: Resources) -> (bool, bool) {
    (amount.cpu >= HIGH.cpu, amount.memory >= HIGH.memory)
}
