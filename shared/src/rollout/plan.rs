//! What a project's proposer tells the site.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::names::ServiceName;
use crate::placement::Placement;
use crate::release::ReleaseId;
use crate::trust::GatewayId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub target: ReleaseId,
    pub verdict: Verdict,
    pub round: u64,
    pub proposer: GatewayId,
    /// The last release to be committed, which may be the target.
    pub committed: Option<ReleaseId>,
    /// The last one before that with another spec, for `covey rollback`.
    pub previous: Option<ReleaseId>,
    pub placement: Placement,
    /// The assignment that each gateway may switch to.
    pub cleared: BTreeMap<GatewayId, Digest>,
    /// Waves begun that interrupt something.
    pub wave: u32,
    /// The last of the operator's shifts that the placement has followed.
    pub shifted: u64,
    #[serde(default)]
    pub patching: crate::patches::Patching,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Pending,
    /// The release spreads no further, and what runs is left as it is.
    Halted(Failure),
    /// The site goes back to the committed release.
    Undone(Failure),
    Committed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub gateway: Option<GatewayId>,
    pub reason: String,
}

/// Orders plans. Between rival proposers a failure beats a rollout in progress, and a commit beats both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PlanId {
    pub target: ReleaseId,
    verdict: u8,
    round: u64,
    proposer: GatewayId,
}

/// One gateway's part of a plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub release: ReleaseId,
    /// Groups, each with a slot.
    pub seats: BTreeSet<(ServiceName, u32)>,
}

impl Assignment {
    pub fn digest(&self) -> Digest {
        Digest::of_json(self)
    }
}

impl Plan {
    pub fn id(&self) -> PlanId {
        let verdict = match self.verdict {
            Verdict::Pending => 0,
            Verdict::Halted(_) => 1,
            Verdict::Undone(_) => 2,
            Verdict::Committed => 3,
        };
        PlanId { target: self.target, verdict, round: self.round, proposer: self.proposer }
    }

    /// The release that the site should run.
    pub fn release(&self) -> ReleaseId {
        self.committed.filter(|_| self.is_going_back()).unwrap_or(self.target)
    }

    pub fn is_going_back(&self) -> bool {
        matches!(self.verdict, Verdict::Undone(_))
    }

    /// Whether the release that the site should run has proved itself.
    pub fn is_proven(&self) -> bool {
        self.committed == Some(self.release())
    }

    /// The releases that a gateway must hold to follow the plan.
    pub fn releases(&self) -> impl Iterator<Item = ReleaseId> + use<> {
        [Some(self.target), self.committed, self.previous].into_iter().flatten()
    }

    pub fn assignment(&self, gateway: GatewayId) -> Assignment {
        let seats = self.placement.seats.iter().filter(|seat| seat.gateway == gateway);
        Assignment {
            release: self.release(),
            seats: seats.map(|seat| (seat.group.clone(), seat.slot)).collect(),
        }
    }
}
