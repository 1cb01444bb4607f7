//! The paper's four methods, its authors' random one, the agent's own, and three that show what the model adds.

use covey_shared::models::Advisor;
use covey_shared::slack::peer::{Fitness, Guest, choose_peer, fittest, steps};
use covey_shared::units::Resources;
use rand::seq::IndexedRandom;

use super::gateway::{self, Candidate, Outcome};
use super::imitation;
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
    /// The tightest fit, and then the host that ends first, whose slack is about to be lost anyway.
    Soonest,
    /// The paper's network.
    Imitation,
    Model,
}

impl Policy {
    pub const RANDOM: Self = Self { among: Among::All, rank: Rank::Random };
    pub const BOTTOM_UP: Self = Self { among: Among::Bucket, rank: Rank::Random };
    pub const BOTTOM_UP_NN: Self = Self { among: Among::Bucket, rank: Rank::Imitation };
    pub const BOTTOM_UP_EXACT: Self = Self { among: Among::Bucket, rank: Rank::Exact };
    pub const NN_BASIC: Self = Self { among: Among::All, rank: Rank::Imitation };
    pub const BEST: Self = Self { among: Among::Unpaired, rank: Rank::Exact };
    /// What the agent does without its model.
    pub const RULE: Self = Self { among: Among::All, rank: Rank::Exact };
    pub const SOONEST: Self = Self { among: Among::All, rank: Rank::Soonest };
    pub const COVEY: Self = Self { among: Among::All, rank: Rank::Model };

    pub const ALL: [(&str, Self); 9] = [
        ("random", Self::RANDOM),
        ("bottom-up", Self::BOTTOM_UP),
        ("bottom-up-nn", Self::BOTTOM_UP_NN),
        ("bottom-up-exact", Self::BOTTOM_UP_EXACT),
        ("nn-basic", Self::NN_BASIC),
        ("best", Self::BEST),
        ("rule", Self::RULE),
        ("soonest", Self::SOONEST),
        ("covey", Self::COVEY),
    ];

    /// `model` is the agent's. The paper's network is built in.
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
        let among = running.iter().enumerate().filter(|(_, candidate)| self.among.includes(guest, candidate));
        let is_blind = matches!(self.rank, Rank::Random);
        let (indices, hosts): (Vec<_>, Vec<_>) = among
            .map(|(at, candidate)| (at, candidate.host))
            .filter(|(_, host)| is_blind || guest.demand.fits_in(host.slack))
            .unzip();
        let exact = hosts.iter().map(|host| Fitness::exact(guest, host));
        let chosen = match self.rank {
            Rank::Random => return indices.choose(random).copied(),
            Rank::Exact => fittest(exact.enumerate()),
            Rank::Soonest => {
                let soonest =
                    exact.zip(&hosts).map(|(fit, host)| Fitness { mismatch: steps(host.remaining), ..fit });
                fittest(soonest.enumerate())
            }
            Rank::Imitation => imitation::choose(guest, &hosts),
            Rank::Model => choose_peer(guest, &hosts, model).map(|choice| choice.host),
        };
        chosen.map(|at| indices[at])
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
