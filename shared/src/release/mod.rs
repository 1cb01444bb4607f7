//! What an operator signs for a project: releases, and directions that hold across releases.

mod homes;
mod papers;

use std::collections::BTreeMap;
use std::fmt;

pub use homes::*;
pub use papers::*;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::names::{ProjectName, ServiceName};
use crate::placement::may_run;
use crate::spec::{Anchor, Delta, Group, Image, Service, Spec};
use crate::trust::{Document, GatewayId, Locker, PublicKey, Signed};
use crate::wire::Record;

/// Later generations win, and ties break by hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReleaseId {
    pub generation: u64,
    pub digest: Digest,
}

impl fmt::Display for ReleaseId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "release {}", self.generation)
    }
}

/// A release with no services removes its project.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub site: PublicKey,
    pub project: ProjectName,
    pub generation: u64,
    pub parent: Option<Digest>,
    pub spec: Spec,
    /// The gateway of each copy, as of the directions of generation `directions`.
    pub homes: BTreeMap<Anchor, Vec<GatewayId>>,
    pub directions: u64,
    pub vault: Vec<Locker>,
    /// They stay for as long as their layers do, since a gateway may hold a layer only as a delta's tar.
    pub deltas: Vec<Delta>,
    /// Made by `covey rollback`, and so never rolled back.
    pub is_rollback: bool,
}

impl Document for Release {
    const PURPOSE: &str = "release";
}

impl Release {
    /// Every name under which a store may hold a part of it, for every platform.
    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        let files = self
            .spec
            .all_services()
            .flat_map(Service::file_blobs)
            .chain(self.deltas.iter().map(|delta| delta.patch));
        self.spec.images().flat_map(Image::digests).chain(files.map(|blob| blob.digest))
    }

    /// Whether a gateway may be given a group's secrets. A cloud agent gets only those of jobs that may overflow.
    pub fn trusts(&self, group: &Group, homes: &Homes, gateway: &Record) -> bool {
        let overflows = self.spec.jobs.get(group.name).is_some_and(|template| template.terms.cloud);
        (overflows || !gateway.member.cloud) && may_run(group, homes, gateway)
    }

    pub fn locker(&self, service: &ServiceName) -> Option<&Locker> {
        self.vault.iter().find(|locker| locker.services.contains(service))
    }
}

impl Signed<Release> {
    pub fn id(&self) -> ReleaseId {
        ReleaseId { generation: self.generation, digest: self.digest() }
    }
}

/// A rollback undoes none of these.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Directions {
    pub site: PublicKey,
    pub project: ProjectName,
    pub generation: u64,
    pub moves: Vec<Move>,
    pub shifts: Vec<Shift>,
    /// This release starts no further wave.
    pub paused: Option<ReleaseId>,
    /// This release waits for no window and no lock.
    pub urgent: Option<ReleaseId>,
    /// The oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<crate::patches::Patch>,
}

/// Asks the proposer, once, to seat a stateless replica elsewhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shift {
    /// The generation of the directions that first held it.
    pub number: u64,
    pub group: ServiceName,
    pub from: GatewayId,
    pub to: GatewayId,
}

impl Document for Directions {
    const PURPOSE: &str = "directions";
}

/// The latest move comes first, so that a pause made without knowing of it cannot undo it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DirectionsId {
    last_move: u64,
    generation: u64,
    digest: Digest,
}

impl Signed<Directions> {
    pub fn id(&self) -> DirectionsId {
        let last_move = self.moves.last().map_or(0, |last| last.number);
        DirectionsId { last_move, generation: self.generation, digest: self.digest() }
    }
}
