//! How far each patch has come: in the plan, and on each gateway.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Conditions, Patch, PatchId};
use crate::names::ServiceName;
use crate::rollout::Failure;
use crate::spec::Spec;
use crate::trust::GatewayId;

/// In the plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Patching {
    /// Waiting, and red.
    pub held: BTreeSet<PatchId>,
    /// Under way, with the gateways that may apply it.
    pub trials: BTreeMap<PatchId, BTreeSet<GatewayId>>,
    pub good: BTreeSet<PatchId>,
    pub failed: BTreeMap<PatchId, Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State<'a> {
    Waiting,
    Applying,
    Applied,
    TakenBack(&'a Failure),
    /// By a later patch, or by a release.
    Replaced,
}

impl Patching {
    /// `all` has the project's patches, the oldest first.
    pub fn state(&self, patch: &Patch, all: &[Patch], spec: &Spec) -> State<'_> {
        let later = || all.iter().skip_while(|other| other.id != patch.id).skip(1);
        let is_covered = |part| {
            let good = later().filter(|other| self.good.contains(&other.id));
            good.flat_map(|other| &other.parts).any(|theirs| theirs.is_same_place(part))
        };
        match self.failed.get(&patch.id) {
            Some(failure) => State::TakenBack(failure),
            None if self.good.contains(&patch.id) => {
                let holds =
                    patch.parts.iter().any(|part| spec.patchable(part).is_some() && !is_covered(part));
                if holds { State::Applied } else { State::Replaced }
            }
            None if !patch.fits(spec) => State::Replaced,
            None if self.trials.contains_key(&patch.id) => State::Applying,
            None if later().any(|other| other.overlaps(patch)) => State::Replaced,
            None => State::Waiting,
        }
    }

    /// Whether all that it applies is among these.
    pub fn is_within(&self, all: &[Patch]) -> bool {
        self.good.iter().chain(self.trials.keys()).all(|id| all.iter().any(|patch| patch.id == *id))
    }

    /// Moves a patch under way on, by what the live gateways with a replica say. Each has its services.
    pub fn advance(&mut self, patch: &Patch, hosts: &[Host]) {
        let worse = hosts.iter().find_map(|host| match host.stage {
            Some(Stage::Worse(reason)) => Some(Failure { gateway: Some(host.id), reason: reason.clone() }),
            _ => None,
        });
        if let Some(failure) = worse {
            self.trials.remove(&patch.id);
            self.failed.insert(patch.id, failure);
            return;
        }
        let Some(cleared) = self.trials.get_mut(&patch.id) else { return };
        let of = |service| hosts.iter().filter(move |host| host.services.contains(service));
        let has_passed = |host: &Host| host.stage == Some(&Stage::Passed);
        let services = || patch.parts.iter().map(|part| &part.service);
        if services().all(|service| of(service).any(has_passed)) {
            // A gateway that delays holds nobody up, and follows when it can.
            let is_done = |host: &Host| has_passed(host) || matches!(host.stage, Some(Stage::Delayed(_)));
            cleared.extend(hosts.iter().map(|host| host.id));
            if hosts.iter().all(is_done) {
                self.trials.remove(&patch.id);
                self.good.insert(patch.id);
            }
            return;
        }
        // A canary for each service, and all in one step.
        let is_trying =
            |host: &Host| cleared.contains(&host.id) && !matches!(host.stage, Some(Stage::Delayed(_)));
        let lacking = services().filter(|service| !of(service).any(is_trying));
        let canary = |service| of(service).find(|host| host.stage == Some(&Stage::Ready)).map(|host| host.id);
        let canaries: Option<Vec<_>> = lacking.map(canary).collect();
        cleared.extend(canaries.into_iter().flatten());
    }
}

pub struct Host<'a> {
    pub id: GatewayId,
    pub services: BTreeSet<&'a ServiceName>,
    pub stage: Option<&'a Stage>,
}

/// In a gateway's record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PatchStatus {
    pub stages: BTreeMap<PatchId, Stage>,
    /// Of the services for which a patch is waiting.
    pub conditions: BTreeMap<ServiceName, Conditions>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Stage {
    #[error("downloading")]
    Fetching,
    #[error("delayed: {0}")]
    Delayed(String),
    #[error("waiting for its replicas to settle")]
    Settling,
    #[error("verified, waiting for its turn")]
    Ready,
    #[error("applied, and being watched")]
    Watching,
    #[error("passed")]
    Passed,
    #[error("taken back: {0}")]
    Worse(String),
}
