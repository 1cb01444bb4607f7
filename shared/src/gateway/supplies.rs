//! Gets a pod's image into the engine and its files into the store, and clears out what no release needs.

use std::collections::{BTreeMap, BTreeSet};

use super::project::{Context, Project};
use super::{Action, Supplier};
use crate::clock::Backoff;
use crate::digest::Digest;
use crate::images::{Fetches, Setback, Source, Want};
use crate::names::ProjectName;
use crate::pods::{EngineView, Pod};
use crate::release::{Release, ReleaseId};
use crate::routes::Neighbour;
use crate::spec::{Blob, Origin};
use crate::trust::{Contents, GatewayId, Signed};
use crate::units::Time;

/// Failed loads after which every layer is sent, and after which the image is given up.
const LOADS_WITH_GAPS: u32 = 2;
const LOADS: u32 = 4;

pub(super) struct Order<'a> {
    pub pod: &'a Pod,
    /// Gateways that have not heard of the plan, and may want the same blobs once they do.
    pub expected: Vec<GatewayId>,
    pub may_download: bool,
}

/// Why a pod cannot be created yet, the worst last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lack {
    UnderWay,
    Trouble(String),
    Lasting(String),
}

impl Lack {
    fn of(setback: Option<&Setback>) -> Self {
        match setback.cloned() {
            Some(Setback { reason, lasting: true }) => Self::Lasting(reason),
            Some(Setback { reason, .. }) => Self::Trouble(reason),
            None => Self::UnderWay,
        }
    }
}

#[derive(Default)]
pub(super) struct Supplies {
    pub fetches: Fetches,
    pub loaded: BTreeSet<String>,
    /// One at a time, for the SD card's sake.
    loading: bool,
    failed_loads: BTreeMap<String, (Backoff, Setback)>,
    unloading: BTreeSet<String>,
    /// The releases for which the store was last cleared out, and their images' tags.
    kept: Option<(Vec<ReleaseId>, BTreeSet<String>)>,
}

impl Supplies {
    pub fn new(loaded: BTreeSet<String>) -> Self {
        Self { loaded, ..Self::default() }
    }

    /// Adds the blobs that it takes to `needed`.
    pub fn supply(
        &mut self,
        order: &Order,
        context: &Context,
        needed: &mut BTreeSet<Blob>,
        actions: &mut Vec<Action>,
    ) -> Result<(), Lack> {
        let (pod, tag) = (order.pod, order.pod.image.tag());
        let engine = context.engine.ok_or_else(|| Lack::Trouble("the engine cannot be reached".into()))?;
        let mut fetch = |this: &mut Self, blobs: &mut dyn Iterator<Item = Blob>, origin| {
            let lacks = blobs.filter_map(|blob| {
                needed.insert(blob);
                let may_go_outside = order.may_download && pod.vault.is_some();
                let want = Want { blob, origin, expected: &order.expected, may_go_outside };
                this.fetch(&want, &pod.release, pod.vault.as_deref(), context, actions).err()
            });
            lacks.max()
        };
        let mut lack = fetch(self, &mut pod.service.file_blobs(), &Origin::Operator);
        if !engine.tags.contains(&tag) {
            let (backoff, setback) = self.failed_loads.get(&tag).cloned().unzip();
            let backoff = backoff.unwrap_or_default();
            let present = if backoff.failures < LOADS_WITH_GAPS { engine.present(&pod.image) } else { 0 };
            if let Some(setback) =
                setback.as_ref().filter(|setback| setback.lasting && backoff.failures >= LOADS)
            {
                return Err(Lack::Lasting(setback.reason.clone()));
            }
            let missing = fetch(self, &mut pod.image.blobs(present), &pod.image.origin);
            if missing.is_none() && !self.loading && backoff.is_over(context.clock) {
                self.loading = true;
                self.loaded.insert(tag);
                actions.push(Action::Load { image: pod.image.clone(), present });
            }
            lack = lack
                .max(missing)
                .max(Some(setback.map_or(Lack::UnderWay, |setback| Lack::Trouble(setback.reason))));
        }
        match lack {
            _ if pod.vault.is_none() => {
                Err(Lack::Trouble(format!("no gateway has passed on the secrets of {}", pod.key.service)))
            }
            Some(Lack::UnderWay) if !order.may_download => {
                Err(Lack::Trouble("the download window is closed".into()))
            }
            lack => lack.map_or(Ok(()), Err),
        }
    }

    /// Takes what only the operator has, for a gateway that will ask once the operator is gone.
    pub fn keep_for_others(
        &mut self,
        blobs: impl Iterator<Item = Blob>,
        release: &Signed<Release>,
        context: &Context,
        actions: &mut Vec<Action>,
    ) {
        for blob in blobs {
            let want = Want {
                blob,
                origin: &Origin::Operator,
                expected: &[],
                may_go_outside: context.openings.download,
            };
            let _ = self.fetch(&want, release, None, context, actions);
        }
    }

    fn fetch(
        &mut self,
        want: &Want,
        release: &Signed<Release>,
        vault: Option<&Contents>,
        context: &Context,
        actions: &mut Vec<Action>,
    ) -> Result<(), Lack> {
        if self.fetches.holds(&want.blob) {
            return Ok(());
        }
        if let Some(source) = self.fetches.want(want, context.me(), context.others, context.clock) {
            let address = |id| context.members.record(&id).and_then(|record| record.profile.address);
            let supplier = match (source, want.origin) {
                (Source::Neighbour(id), _) => address(id)
                    .map_or(Supplier::Broker(id), |address| Supplier::Neighbour(Neighbour { id, address })),
                (Source::Relay(id), _) => Supplier::Broker(id),
                (_, Origin::Operator) => Supplier::Broker(release.unchecked().signer()),
                (_, Origin::Registry { host, repository }) => Supplier::Registry {
                    host: host.clone(),
                    repository: repository.clone(),
                    credential: vault.and_then(|vault| vault.credentials.get(host).cloned()),
                },
            };
            actions.push(Action::Fetch(want.blob, supplier));
        }
        Err(Lack::of(self.fetches.setback(&want.blob)))
    }

    pub fn loaded(&mut self, tag: String, result: Result<(), Setback>, now: Time) {
        self.loading = false;
        let before = self.failed_loads.remove(&tag);
        if let Err(setback) = result {
            let mut backoff = before.map(|(backoff, _)| backoff).unwrap_or_default();
            backoff.fail(now);
            self.failed_loads.insert(tag, (backoff, setback));
        }
    }

    /// A new release deserves a fresh try.
    pub fn forget_setbacks(&mut self) {
        self.fetches.forget_setbacks();
        self.failed_loads.clear();
    }

    pub fn prune(
        &mut self,
        projects: &BTreeMap<ProjectName, Project>,
        engine: Option<&EngineView>,
        actions: &mut Vec<Action>,
    ) {
        let papers = projects.values().map(|project| &project.ledger.papers);
        let is_removed = |release: &Signed<Release>| release.spec.services.is_empty();
        let in_use = papers.filter(|papers| {
            !papers.committed().is_some_and(is_removed) || papers.committed() != papers.target()
        });
        let releases: Vec<_> = in_use.flat_map(|papers| papers.releases()).collect();
        let ids: Vec<_> = releases.iter().map(|release| release.id()).collect();
        if self.kept.as_ref().is_none_or(|(before, _)| *before != ids) {
            let blobs = releases.iter().flat_map(|release| release.spec.blobs());
            let blobs: BTreeSet<Digest> = blobs.map(|blob| blob.digest).collect();
            self.fetches.retain(&blobs);
            actions.push(Action::Retain(blobs));
            let images = releases.iter().flat_map(|release| release.spec.images());
            self.kept = Some((ids, images.map(|image| image.tag()).collect()));
            self.unloading.clear();
        }
        let (Some(engine), Some((_, kept)), false) = (engine, &self.kept, self.loading) else { return };
        self.loaded.retain(|tag| kept.contains(tag) || engine.tags.contains(tag));
        for tag in self.loaded.difference(kept) {
            if engine.containers.iter().all(|container| container.badge.image != *tag)
                && self.unloading.insert(tag.clone())
            {
                actions.push(Action::Unload(tag.clone()));
            }
        }
    }
}
