//! What an operator signs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Patchable;
use crate::digest::Digest;
use crate::names::ServiceName;
use crate::spec::{Delta, Layer, Origin, Spec};
use crate::units::Bytes;

/// Drawn at random, so that two operators' patches are never taken for each other.
pub type PatchId = u64;

/// Its parts are applied together, and taken back together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    pub id: PatchId,
    /// For people.
    pub number: u64,
    pub parts: Vec<Part>,
    /// What is expected once it is applied.
    pub accuracy: Option<f32>,
    pub latency: Option<Duration>,
    pub urgent: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Part {
    pub service: ServiceName,
    pub path: String,
    /// The diff ID of what the release ships there. A release that ships something else ends the patch.
    pub base: Digest,
    pub content: Layer,
    pub deltas: Vec<Delta>,
    pub origin: Origin,
}

impl Part {
    pub fn is_for(&self, service: &ServiceName, patchable: &Patchable) -> bool {
        (&self.service, &self.path, self.base) == (service, &patchable.path, patchable.base.diff_id)
    }

    pub fn is_same_place(&self, other: &Self) -> bool {
        (&self.service, &self.path, self.base) == (&other.service, &other.path, other.base)
    }

    /// What crosses the uplink for a site that has `present`.
    pub fn cost(&self, present: &Layer) -> Bytes {
        let usable =
            self.deltas.iter().filter(|delta| delta.bases.iter().all(|base| base.diff_id == present.diff_id));
        usable.map(|delta| delta.patch.size).fold(self.content.blob.size, Ord::min)
    }
}

impl Patch {
    pub fn fits(&self, spec: &Spec) -> bool {
        self.parts.iter().all(|part| spec.patchable(part).is_some())
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.parts.iter().any(|part| other.parts.iter().any(|theirs| part.is_same_place(theirs)))
    }

    pub fn touches(&self, service: &ServiceName) -> bool {
        self.parts.iter().any(|part| part.service == *service)
    }

    /// Every name under which a store may hold a part of it.
    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        self.parts.iter().flat_map(|part| {
            part.deltas
                .iter()
                .map(|delta| delta.patch.digest)
                .chain([part.content.blob.digest, part.content.diff_id])
        })
    }
}

impl Spec {
    pub fn patchable(&self, part: &Part) -> Option<&Patchable> {
        self.services.get(&part.service)?.container.patchable.iter().find(|it| part.is_for(&part.service, it))
    }
}

/// What a path holds once these patches, the oldest first, are applied.
pub fn content<'a>(
    service: &ServiceName,
    patchable: &'a Patchable,
    applied: impl IntoIterator<Item = &'a Patch>,
) -> (&'a Layer, Option<&'a Part>) {
    let part = applied
        .into_iter()
        .flat_map(|patch| &patch.parts)
        .filter(|part| part.is_for(service, patchable))
        .last();
    (part.map_or(&patchable.base, |part| &part.content), part)
}
