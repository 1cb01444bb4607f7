//! A gateway's whole state, as it tells the site. It is published when it changes, and not otherwise.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::images::{Month, Stock};
use crate::models::{Held, Task};
use crate::names::{ProjectName, ServiceName};
use crate::placement::{Claims, Fact};
use crate::pods::{PodKey, PodState, Wait};
use crate::release::{DirectionsId, ReleaseId};
use crate::rollout::{GateStatus, PlanId};
use crate::trust::{GatewayId, Member};
use crate::units::{Bytes, Resources};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    /// Raised on disk at each start.
    pub incarnation: u64,
    pub sequence: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub version: Version,
    pub member: Member,
    pub profile: Profile,
    /// False once the engine has been away for a while.
    pub engine_up: bool,
    pub load: Load,
    /// Gateways that this one found silent, with the last version that it heard.
    pub lost: BTreeMap<GatewayId, Version>,
    /// Those of the facts that matter to its projects which hold here.
    pub facts: BTreeSet<Fact>,
    pub stock: Stock,
    /// Models that the operator has signed.
    #[serde(default)]
    pub models: BTreeMap<Task, Held>,
    /// Over the uplink.
    pub downloaded: Option<(Month, Bytes)>,
    pub projects: BTreeMap<ProjectName, ProjectStatus>,
    #[serde(default)]
    pub upkeep: crate::upkeep::Status,
    pub jobs: crate::jobs::Status,
    pub readings: super::Readings,
}

impl Record {
    /// Of a gateway that runs nothing yet.
    pub fn new(version: Version, member: Member, profile: Profile) -> Self {
        let (load, lost, facts, stock, downloaded, projects, upkeep) = Default::default();
        Self {
            version,
            member,
            profile,
            engine_up: true,
            load,
            lost,
            facts,
            stock,
            models: BTreeMap::new(),
            downloaded,
            projects,
            upkeep,
            jobs: Default::default(),
            readings: Default::default(),
        }
    }

    pub fn id(&self) -> GatewayId {
        self.member.enrolment.gateway
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// Where neighbours reach it.
    pub address: Option<SocketAddr>,
    pub capacity: Resources,
    pub labels: BTreeMap<String, String>,
}

/// Taken whenever the record changes for another reason.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// Zero where unknown; reservations then stand alone.
    pub used: Resources,
    /// What each rigid pod could lend.
    pub slack: Vec<Resources>,
    /// And what elastic pods could still have of what nobody has reserved.
    #[serde(default)]
    pub unreserved: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProjectStatus {
    /// The latest release held.
    pub target: Option<ReleaseId>,
    /// Whether `facts` cover it.
    pub surveyed: bool,
    /// A release that was not taken, and why.
    pub refused: Option<(Digest, String)>,
    pub directions: Option<DirectionsId>,
    pub plan: Option<PlanId>,
    /// The assignment under that plan, and how far this gateway is with it.
    pub progress: Option<(Digest, Phase)>,
    pub claims: Claims,
    pub pods: Vec<PodStatus>,
    /// Services that can take traffic here.
    pub serving: BTreeSet<ServiceName>,
    /// And published ports that can.
    pub published: BTreeSet<SocketAddr>,
    pub gate: GateStatus,
    /// Moves whose replicas have stopped here for good, and moves whose data has arrived here.
    pub left: BTreeSet<u64>,
    pub arrived: BTreeSet<u64>,
    /// Services that stayed on a failed release, because they may have migrated their data.
    pub kept: BTreeSet<ServiceName>,
    /// Shipped files that the release changes, and that were left as a container had changed them.
    pub conflicts: BTreeSet<String>,
    #[serde(default)]
    pub patches: crate::patches::PatchStatus,
}

impl ProjectStatus {
    pub fn refuses(&self, release: Option<ReleaseId>) -> bool {
        self.refused.as_ref().zip(release).is_some_and(|((refused, _), release)| *refused == release.digest)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// `trouble` is the last error, if it is still being retried.
    Fetching {
        trouble: Option<String>,
    },
    /// Everything is verified. Switching would replace or stop ready replicas of these services.
    Prepared {
        interrupts: BTreeSet<ServiceName>,
    },
    Switching,
    /// Held up by something that another gateway or a person must do. It holds up no wave.
    Waiting(Wait),
    Settled,
    /// `pods` is empty if the failure came before the switch.
    Failed {
        reason: String,
        pods: Vec<PodKey>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodStatus {
    pub key: PodKey,
    pub name: String,
    pub hash: Digest,
    pub state: PodState,
    /// The rigid pod whose slack it lives in.
    pub peer: Option<String>,
}
