//! Makes a release of a spec: homes, a check that the site can run it, sealed secrets, and the signature.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use covey_shared::digest::Digest;
use covey_shared::names::{ProjectName, ServiceName};
use covey_shared::placement::{Placement, Problem, Request, choose_homes, preflight};
use covey_shared::release::{Directions, Homes, Papers, Release};
use covey_shared::spec::{Content, Copies, Origin, Spec};
use covey_shared::trust::{Contents, GatewayId, Locker, SecretBytes, Signed};
use covey_shared::wire::Dossier;

use super::Session;

impl Session {
    pub fn papers_of(&self, project: &ProjectName) -> Papers {
        self.papers.get(project).cloned().unwrap_or_default()
    }

    /// The next release, with no vault yet, and where it would run. The survey must have had its facts.
    pub fn next_release(
        &self,
        project: &ProjectName,
        spec: Spec,
        told: Option<GatewayId>,
    ) -> Result<(Release, Placement), Problem> {
        let (papers, gateways) = (self.papers_of(project), self.gateways());
        let latest = papers.target();
        let homes = choose_homes(project, &spec, papers.all_homes(), &gateways, told)?;
        let mut deltas = Vec::new();
        for delta in papers.releases().iter().flat_map(|release| &release.deltas) {
            let is_needed =
                spec.images().flat_map(|image| &image.layers).any(|layer| layer.diff_id == delta.tar.digest);
            deltas.extend((is_needed && !deltas.contains(delta)).then(|| delta.clone()));
        }
        let release = Release {
            site: self.home.site.id(),
            project: project.clone(),
            generation: latest.map_or(1, |latest| latest.generation.saturating_add(1)),
            parent: latest.map(Signed::digest),
            spec,
            homes: homes.0.clone(),
            directions: papers.directions_generation(),
            vault: Vec::new(),
            deltas,
            is_rollback: false,
        };
        let before = papers.plan.as_ref().map(|plan| plan.placement.clone()).unwrap_or_default();
        let request = Request {
            release: &release,
            homes: &homes,
            gateways: &gateways,
            before: &before,
            steady: &BTreeSet::new(),
            slack_known: true,
            committed: false,
            advisor: &self.advisor,
        };
        let placement = preflight(
            &request,
            gateways.len() < self.roster.members().filter(|member| !member.cloud).count(),
        )?;
        Ok((release, placement))
    }

    /// A locker for each group that has secrets or a registry login, sealed to the gateways that may run it.
    pub fn seal(&mut self, release: &Release, secrets: &BTreeMap<Digest, Vec<u8>>) -> Result<Vec<Locker>> {
        let (homes, mut logins, mut vault) = (Homes::of(release, None), BTreeMap::new(), Vec::new());
        for group in release.spec.all_groups() {
            let mut contents = Contents::default();
            for (_, service) in &group.services {
                for file in &service.container.files {
                    if let Content::Secret(print) = file.content {
                        contents
                            .secrets
                            .extend(secrets.get(&print).map(|bytes| (print, SecretBytes(bytes.clone()))));
                    }
                }
                let origins = service.images.values().map(|image| &image.origin);
                for origin in origins.chain(service.patching.iter().map(|terms| &terms.origin)) {
                    let Origin::Registry { host, .. } = origin else { continue };
                    if !logins.contains_key(host) {
                        logins.insert(
                            host,
                            covey_oci::credential(host)?.map(serde_json::to_value).transpose()?,
                        );
                    }
                    contents
                        .credentials
                        .extend(logins.get(host).cloned().flatten().map(|login| (host.clone(), login)));
                }
            }
            if contents == Contents::default() {
                continue;
            }
            let live = self
                .records
                .values()
                .filter(|record| release.trusts(&group, &homes, record))
                .map(|record| record.id());
            let slots = if let Copies::Homed(count) = group.copies { 0..count } else { 0..0 };
            let readers: BTreeSet<_> =
                live.chain(slots.filter_map(|slot| homes.home(&group, slot))).collect();
            let readers =
                readers.into_iter().filter_map(|id| Some((id, self.roster.get(&id)?.enrolment.seal_key)));
            // The operator can then hand the key to a new home, even when the old one is dead.
            let operator = (self.home.identity.public(), self.home.identity.seal_key());
            let services: BTreeSet<ServiceName> =
                group.services.iter().map(|(name, _)| (*name).clone()).collect();
            vault.push(Locker::seal(services, &contents, readers.chain([operator]), &mut self.rng));
        }
        Ok(vault)
    }

    /// With `now` it will wait for no window, lock or budget.
    pub fn sign(&mut self, release: &Release, now: bool) -> Result<Signed<Release>> {
        let release = Signed::new(release, &self.home.identity).context("the release cannot be sent")?;
        if now {
            self.direct(&release.project, |directions| directions.urgent = Some(release.id()))?;
        }
        Ok(release)
    }

    /// The next directions of a project, after `change`.
    pub fn direct(
        &mut self,
        project: &ProjectName,
        change: impl FnOnce(&mut Directions),
    ) -> Result<Signed<Directions>> {
        let first = || Directions {
            site: self.home.site.id(),
            project: project.clone(),
            generation: 0,
            moves: Vec::new(),
            shifts: Vec::new(),
            paused: None,
            urgent: None,
            patches: Vec::new(),
        };
        let mut directions = self.papers_of(project).directions.as_deref().cloned().unwrap_or_else(first);
        directions.generation = directions.generation.saturating_add(1);
        change(&mut directions);
        let directions = Signed::new(&directions, &self.home.identity)?;
        self.papers.entry(project.clone()).or_default().directions = Some(directions.clone());
        Ok(directions)
    }

    /// Takes a release into the session's own papers, and gives the dossier that delivers it.
    pub fn adopt(&mut self, project: &ProjectName, release: Option<&Signed<Release>>) -> Dossier {
        let papers = self.papers.entry(project.clone()).or_default();
        let dossier = Dossier {
            project: project.clone(),
            releases: release.map(|release| release.unchecked().clone()).into_iter().collect(),
            directions: papers.directions.as_ref().map(|directions| directions.unchecked().clone()),
            plan: None,
        };
        papers.merge(&self.home.site, dossier.clone());
        dossier
    }
}
