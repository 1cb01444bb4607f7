//! What is known of a project: its releases, its directions and its plan. Gateways and operators keep one alike.

use serde::{Deserialize, Serialize};

use super::{Directions, Homes, Release, ReleaseId};
use crate::digest::Digest;
use crate::names::ProjectName;
use crate::rollout::Plan;
use crate::spec::{Anchor, Copies};
use crate::trust::{BadDocument, Locker, Signed, Site, Unchecked};
use crate::wire::{Dossier, ProjectStatus, Record};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Papers {
    releases: Vec<Signed<Release>>,
    pub directions: Option<Signed<Directions>>,
    pub plan: Option<Plan>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BadRelease {
    #[error(transparent)]
    Document(#[from] BadDocument),
    #[error("it was signed for another site or project")]
    Misplaced,
    #[error("it gives {0} another home than the committed release does")]
    Home(Anchor),
}

impl Papers {
    /// The latest release.
    pub fn target(&self) -> Option<&Signed<Release>> {
        self.releases.iter().max_by_key(|release| release.id())
    }

    pub fn release(&self, id: ReleaseId) -> Option<&Signed<Release>> {
        self.releases.iter().find(|release| release.id() == id)
    }

    pub fn releases(&self) -> &[Signed<Release>] {
        &self.releases
    }

    /// The plan, with the release that the site should run under it.
    pub fn planned(&self) -> Option<(&Plan, &Signed<Release>)> {
        let plan = self.plan.as_ref()?;
        Some((plan, self.release(plan.release())?))
    }

    pub fn committed(&self) -> Option<&Signed<Release>> {
        self.release(self.plan.as_ref()?.committed?)
    }

    pub fn homes(&self, release: &Release) -> Homes {
        Homes::of(release, self.directions.as_deref())
    }

    /// The homes that the next release must keep. What was committed wins over what was not.
    pub fn all_homes(&self) -> Homes {
        let mut all = Homes::default();
        for (anchor, slots) in
            self.committed().into_iter().chain(self.target()).flat_map(|release| self.homes(release).0)
        {
            let known = all.0.entry(anchor).or_default();
            known.extend(slots.into_iter().skip(known.len()));
        }
        all
    }

    pub fn patches(&self) -> &[crate::patches::Patch] {
        self.directions.as_ref().map_or(&[], |directions| &directions.patches)
    }

    pub fn directions_generation(&self) -> u64 {
        self.directions.as_ref().map_or(0, |directions| directions.generation)
    }

    /// A locker, if the signed release lets this gateway run one of its services.
    pub fn locker_for(&self, id: Digest, gateway: &Record) -> Option<&Locker> {
        self.releases.iter().find_map(|release| {
            let locker = release.vault.iter().find(|locker| locker.id() == id)?;
            let (groups, homes) = (release.spec.all_groups(), self.homes(release));
            let mut served =
                groups.iter().filter(|group| locker.services.iter().any(|service| group.contains(service)));
            served.any(|group| release.trusts(group, &homes, gateway)).then_some(locker)
        })
    }

    /// Takes in what is newer. Returns the releases that it refused.
    pub fn merge(&mut self, site: &Site, dossier: Dossier) -> Vec<(Digest, BadRelease)> {
        if let Some(Ok(directions)) = dossier.directions.map(|directions| site.open::<Directions>(directions))
            && (directions.site, &directions.project) == (site.id(), &dossier.project)
            && self.directions.as_ref().is_none_or(|held| held.id() < directions.id())
        {
            self.directions = Some(directions);
        }
        let mut refused = Vec::new();
        for release in dossier.releases {
            let digest = release.digest();
            if self.releases.iter().all(|held| held.digest() != digest) {
                refused.extend(self.add(site, &dossier.project, release).err().map(|why| (digest, why)));
            }
        }
        let is_next = |plan: &Plan| {
            self.plan.as_ref().is_none_or(|held| held.id() < plan.id())
                && plan.releases().all(|id| self.release(id).is_some())
        };
        if let Some(plan) = dossier.plan.filter(is_next) {
            self.plan = Some(plan);
        }
        refused
    }

    fn add(&mut self, site: &Site, project: &ProjectName, release: Unchecked) -> Result<(), BadRelease> {
        let release = site.open::<Release>(release)?;
        if (release.site, &release.project) != (site.id(), project) || *project == ProjectName::of_jobs() {
            return Err(BadRelease::Misplaced);
        }
        // Its homes cannot be judged yet. It comes again, with its directions.
        if release.directions > self.directions_generation() {
            return Ok(());
        }
        if let Some(committed) = self.committed().filter(|committed| committed.id() < release.id()) {
            let (homes, earlier) = (self.homes(&release), self.homes(committed));
            let groups = release.spec.groups();
            let mut homed = groups.iter().filter(|group| matches!(group.copies, Copies::Homed(_)));
            if let Some(anchor) = homed.find_map(|group| homes.contradiction(&earlier, group)) {
                return Err(BadRelease::Home(anchor));
            }
        }
        self.releases.push(release);
        Ok(())
    }

    /// Drops the releases that are neither the latest, nor in the plan, nor `in_use`.
    pub fn prune(&mut self, in_use: impl Fn(ReleaseId) -> bool) {
        let named = self.plan.iter().flat_map(Plan::releases).chain(self.target().map(Signed::<Release>::id));
        let named: Vec<_> = named.collect();
        self.releases.retain(|release| named.contains(&release.id()) || in_use(release.id()));
    }

    /// Whether a gateway holds something newer.
    pub fn lags_behind(&self, status: &ProjectStatus) -> bool {
        status.target > self.target().map(Signed::<Release>::id)
            || status.plan > self.plan.as_ref().map(Plan::id)
            || status.directions > self.directions.as_ref().map(Signed::<Directions>::id)
    }

    pub fn digests(&self) -> Vec<Digest> {
        self.releases.iter().map(Signed::digest).collect()
    }

    /// For a reader who has the releases in `have`.
    pub fn dossier(&self, project: &ProjectName, have: &[Digest]) -> Dossier {
        let named = self.plan.iter().flat_map(Plan::releases).chain(self.target().map(Signed::<Release>::id));
        let named: Vec<_> = named.filter(|id| !have.contains(&id.digest)).collect();
        let releases = self.releases.iter().filter(|release| named.contains(&release.id()));
        Dossier {
            project: project.clone(),
            releases: releases.map(|release| release.unchecked().clone()).collect(),
            directions: self.directions.as_ref().map(|directions| directions.unchecked().clone()),
            plan: self.plan.clone(),
        }
    }
}
