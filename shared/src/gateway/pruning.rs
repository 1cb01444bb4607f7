//! Clears out of the store and the engine what no release needs, and keeps the store within its bound.

use std::collections::{BTreeMap, BTreeSet};

use super::Action;
use super::jobs::Kept;
use super::project::Project;
use super::supplies::Supplies;
use crate::digest::Digest;
use crate::names::ProjectName;
use crate::pods::EngineView;
use crate::release::{Papers, Release, ReleaseId};
use crate::rollout::Verdict;
use crate::spec::Origin;
use crate::trust::Signed;
use crate::units::Bytes;

#[derive(Default)]
pub(super) struct Pruning {
    /// The releases for which the store was last cleared out, and their images' tags.
    kept: Option<(Vec<ReleaseId>, BTreeSet<String>)>,
    unloading: BTreeSet<String>,
    for_jobs: Kept,
}

impl Pruning {
    pub fn prune(
        &mut self,
        projects: &BTreeMap<ProjectName, Project>,
        (supplies, limit): (&mut Supplies, Bytes),
        (engine, for_jobs): (Option<&EngineView>, Kept),
        actions: &mut Vec<Action>,
    ) {
        let is_removed = |papers: &&Papers| {
            papers.committed() == papers.target() && papers.target().is_some_and(|last| last.spec.is_empty())
        };
        let papers: Vec<_> = projects
            .values()
            .map(|project| &project.ledger.papers)
            .filter(|papers| !is_removed(papers))
            .collect();
        let releases = || papers.iter().flat_map(|papers| papers.releases());
        let ids: Vec<_> = releases().map(Signed::<Release>::id).collect();

        // Neighbours may still want a layer for as long as a rollout lasts.
        let is_at_rest = supplies.is_idle()
            && papers.iter().all(|papers| {
                papers.plan.as_ref().is_some_and(|plan| {
                    plan.verdict != Verdict::Pending
                        && papers.target().is_some_and(|last| last.id() == plan.target)
                })
            });
        let held = supplies.fetches.held();
        let evicted =
            if is_at_rest { evictions(&papers, held, &for_jobs.blobs, limit) } else { BTreeSet::new() };
        let is_let_go = self.for_jobs.blobs.difference(&for_jobs.blobs).next().is_some();
        self.for_jobs = for_jobs;
        if self.kept.as_ref().is_none_or(|(before, _)| *before != ids) || !evicted.is_empty() || is_let_go {
            let keep = releases()
                .flat_map(|release| release.digests())
                .filter(|blob| !evicted.contains(blob))
                .chain(self.for_jobs.blobs.iter().copied())
                .collect();
            supplies.fetches.retain(&keep);
            actions.push(Action::Retain(keep));
            self.kept = Some((
                ids,
                releases().flat_map(|release| release.spec.images()).map(|image| image.tag()).collect(),
            ));
            self.unloading.clear();
        }

        let (Some(engine), Some((_, kept)), false) = (engine, &self.kept, supplies.is_loading) else {
            return;
        };
        let (shelf, kept) = (&mut supplies.shelf, &(kept | &self.for_jobs.tags));
        shelf.loaded.retain(|tag| kept.contains(tag) || engine.tags.contains(tag));
        shelf.unsynced.retain(|tag, _| shelf.loaded.contains(tag));
        for tag in shelf.loaded.difference(kept) {
            if engine.containers.iter().all(|container| container.badge.image != *tag)
                && self.unloading.insert(tag.clone())
            {
                actions.push(Action::Unload(tag.clone()));
            }
        }
    }
}

/// Only what a registry can give again goes. What the site runs goes last, since the next delta starts from it.
fn evictions(
    projects: &[&Papers],
    held: &BTreeMap<Digest, Bytes>,
    for_jobs: &BTreeSet<Digest>,
    limit: Bytes,
) -> BTreeSet<Digest> {
    let mut excess = held.values().copied().sum::<Bytes>() - limit;
    if excess == Bytes(0) {
        return BTreeSet::new();
    }
    let (mut is_running, mut pinned) = (BTreeMap::new(), for_jobs.clone());
    for papers in projects {
        for release in papers.releases() {
            let runs = papers.planned().is_some_and(|(_, running)| running == release);
            release.digests().for_each(|blob| *is_running.entry(blob).or_default() |= runs);
            pinned.extend(
                release.spec.all_services().flat_map(|service| service.file_blobs()).map(|blob| blob.digest),
            );
            pinned.extend(
                release
                    .spec
                    .images()
                    .filter(|image| runs && image.origin == Origin::Operator)
                    .flat_map(|image| image.digests()),
            );
        }
    }
    let mut candidates: Vec<_> = held.iter().filter(|(blob, _)| !pinned.contains(blob)).collect();
    candidates.sort_by_key(|(blob, size)| (is_running.get(blob) == Some(&true), std::cmp::Reverse(**size)));
    let needed = candidates.into_iter().take_while(|(_, size)| {
        let is_over = excess > Bytes(0);
        excess = excess - **size;
        is_over
    });
    needed.map(|(blob, _)| *blob).collect()
}
