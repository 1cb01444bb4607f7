//! A project's patches on one gateway: the proposer's queue, and each replica's files.

mod conditions;
mod install;
mod queue;
mod swap;
mod watch;

use std::collections::BTreeMap;

pub(super) use conditions::Senses;
use serde::{Deserialize, Serialize};

use self::swap::Swap;
use self::watch::Watch;
use super::project::Project;
use crate::digest::Digest;
use crate::names::ServiceName;
use crate::patches::{Conditions, Patch, PatchId, Priority, Stage};
use crate::spec::Layer;
use crate::units::Time;

/// What the paths of one service hold here. It is on disk before they are changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Installed {
    pub contents: Vec<Layer>,
    /// The replicas have had their signal.
    pub is_told: bool,
    /// How they did before.
    pub accuracy: Option<f32>,
    pub was_healthy: bool,
}

#[derive(Default)]
pub(super) struct Patches {
    /// By lineage, like [`Installed`].
    swaps: BTreeMap<Digest, Swap>,
    watches: BTreeMap<(PatchId, ServiceName), Watch>,
    /// Kept until the plan has heard of it.
    worse: BTreeMap<PatchId, String>,
    pub stages: BTreeMap<PatchId, Stage>,
    pub conditions: BTreeMap<ServiceName, Conditions>,
    measured: Time,
    /// Since when a new replica has been unable to get its current patch.
    lacking: BTreeMap<Digest, Time>,
    /// A patch that is good waits until the gateway is less busy.
    is_delayed: bool,
    /// Since when each service has had a patch waiting.
    waiting_since: BTreeMap<ServiceName, Time>,
    /// While this gateway is the proposer.
    pub queue: Vec<(PatchId, Priority)>,
}

impl Project {
    pub fn all_patches(&self) -> &[Patch] {
        self.ledger.papers.patches()
    }

    /// What the store must keep.
    pub fn patch_blobs(&self) -> impl Iterator<Item = Digest> {
        let installed = self.ledger.installed.values().flat_map(|installed| &installed.contents);
        let is_removed =
            self.ledger.papers.planned().is_some_and(|(plan, it)| plan.is_proven() && it.spec.is_empty());
        let patches = self.all_patches().iter().filter(move |_| !is_removed).flat_map(Patch::digests);
        patches.chain(installed.flat_map(|layer| [layer.blob.digest, layer.diff_id]))
    }
}
