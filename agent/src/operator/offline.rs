//! Sites that no link reaches: a report comes out on a stick, and a bundle goes back in.
//!
//! Both are tars. The first entry is sealed under the site's secret, and a bundle's blobs follow it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use covey_oci::Registries;
use covey_shared::digest::Digest;
use covey_shared::names::ProjectName;
use covey_shared::placement::{Fact, facts_of};
use covey_shared::release::{Papers, Release};
use covey_shared::spec::{Blob, Resource, Spec};
use covey_shared::trust::{Roster, Signed, Unchecked, raw};
use covey_shared::wire::{self, Dossier, Record};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Session;
use crate::{deltas, disk};

const REPORT: &str = "covey-report-1";
const BUNDLE: &str = "covey-bundle-1";
const LARGEST_HEAD: u64 = 64 << 20;

/// Records in their wire form, which another version of covey may not read.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Records(u8, #[serde(with = "raw")] Vec<u8>);

impl Records {
    pub fn of<'a>(records: impl Iterator<Item = &'a Record>) -> Self {
        Self(wire::VERSION, postcard::to_allocvec(&Vec::from_iter(records)).unwrap_or_default())
    }

    fn open(&self) -> Vec<Record> {
        postcard::from_bytes(&self.1).ok().filter(|_| self.0 == wire::VERSION).unwrap_or_default()
    }
}

#[derive(Serialize, Deserialize)]
struct Report {
    roster: Roster,
    records: Records,
    dossiers: Vec<Dossier>,
}

#[derive(Serialize, Deserialize)]
struct Bundle {
    project: ProjectName,
    release: Unchecked,
    directions: Option<Unchecked>,
    blobs: BTreeSet<Blob>,
}

impl Session {
    pub fn write_report(&mut self, path: &Path) -> Result<()> {
        let dossiers = self.papers.iter().map(|(name, papers)| papers.dossier(name, &[])).collect();
        let report =
            Report { roster: self.roster.clone(), records: Records::of(self.records.values()), dossiers };
        self.write(path, REPORT, &report, &BTreeSet::new())
    }

    /// Takes the site to be as it was last heard of, in a report or by a command, and as bundles since have left it.
    pub fn imagine(&mut self, report: Option<&Path>) -> Result<()> {
        let mut records: Records = self.home.recall("records");
        if let Some(path) = report {
            let report: Report = self.read(path, REPORT, |_, _| Ok(()))?;
            self.roster.merge(&self.home.site, &report.roster.members().cloned().collect::<Vec<_>>());
            report.dossiers.into_iter().for_each(|dossier| self.take_dossier(dossier));
            records = report.records;
        }
        self.records = records.open().into_iter().map(|record| (record.id(), record)).collect();
        ensure!(
            !self.records.is_empty(),
            "nothing is known of this site's gateways\n  help: run `covey report FILE` on one of them, and give that file with --report"
        );
        self.put_away();
        let exported: BTreeMap<ProjectName, Papers> = self.home.recall("bundles");
        exported.iter().for_each(|(name, papers)| self.take_dossier(papers.dossier(name, &[])));
        Ok(())
    }

    /// What nobody has looked for is taken to be there. True if there was any such thing.
    pub fn assume_facts(&mut self, project: &ProjectName, spec: &Spec) -> bool {
        let known = self
            .papers_of(project)
            .committed()
            .map(|committed| facts_of(&committed.spec))
            .unwrap_or_default();
        let is_needed = |fact: &Fact| match fact {
            Fact::Device(_) | Fact::Network(_) => true,
            Fact::Volume(name) => spec.volumes.get(name) == Some(&Resource::External),
            Fact::PortTaken(..) | Fact::NameTaken(_) | Fact::ComposeProject(_) => false,
        };
        let assumed: Vec<_> =
            facts_of(spec).difference(&known).filter(|fact| is_needed(fact)).cloned().collect();
        self.records.values_mut().for_each(|record| record.facts.extend(assumed.iter().cloned()));
        !assumed.is_empty()
    }

    pub async fn write_bundle(
        &mut self,
        path: &Path,
        release: &Signed<Release>,
        registries: &Registries,
    ) -> Result<()> {
        let missing = self.all_missing(release);
        for (blob, origin) in &missing {
            deltas::download(&self.store, registries, origin, *blob).await?;
        }
        let Dossier { project, directions, .. } = self.adopt(&release.project, Some(release));
        let bundle = Bundle {
            project,
            release: release.unchecked().clone(),
            directions,
            blobs: missing.into_keys().collect(),
        };
        self.write(path, BUNDLE, &bundle, &bundle.blobs)?;
        // The next bundle must come after this one, and keep its homes.
        let mut exported: BTreeMap<ProjectName, Papers> = self.home.recall("bundles");
        let mut papers = self.papers_of(&release.project);
        papers.prune(|_| false);
        exported.insert(release.project.clone(), papers);
        self.home.remember("bundles", &exported);
        Ok(())
    }

    /// Puts a bundle's blobs in the store, and gives its release.
    pub fn read_bundle(&mut self, path: &Path) -> Result<Signed<Release>> {
        let mut arrived = BTreeSet::new();
        let bundle: Bundle =
            self.read(path, BUNDLE, |this, blob| Ok(_ = arrived.insert(this.store.insert(blob)?)))?;
        ensure!(arrived == bundle.blobs, "{} is cut short or damaged\n  help: copy it again", path.display());
        let release =
            self.home.site.open::<Release>(bundle.release).context("the bundle's release is refused")?;
        self.take_dossier(Dossier {
            project: bundle.project,
            releases: Vec::new(),
            directions: bundle.directions,
            plan: None,
        });
        Ok(release)
    }

    fn write(
        &mut self,
        path: &Path,
        kind: &str,
        head: &impl Serialize,
        blobs: &BTreeSet<Blob>,
    ) -> Result<()> {
        let head = self.home.site.secret.derive("files").encrypt(
            &serde_json::to_vec(head)?,
            kind.as_bytes(),
            &mut self.rng,
        );
        disk::write_whole(path, |file| {
            let mut tar = tar::Builder::new(BufWriter::new(file));
            let mut append = |name: &str, size: u64, content: &mut dyn Read| {
                let mut header = tar::Header::new_gnu();
                header.set_size(size);
                header.set_mode(0o644);
                tar.append_data(&mut header, name, content)
            };
            append(kind, head.len() as u64, &mut &head[..])?;
            for Blob { digest, size } in blobs {
                append(
                    &Digest::hex(digest),
                    size.0,
                    &mut File::open(self.store.path(digest).context("a blob has left the store")?)?,
                )?;
            }
            tar.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)?;
            Ok(())
        })
    }

    fn read<T: DeserializeOwned>(
        &self,
        path: &Path,
        kind: &str,
        mut take: impl FnMut(&Self, &mut dyn Read) -> Result<()>,
    ) -> Result<T> {
        let mut read = || {
            let mut tar = tar::Archive::new(BufReader::new(File::open(path)?));
            let mut entries = tar.entries()?;
            let Some(Ok(first)) = entries
                .next()
                .filter(|first| first.as_ref().is_ok_and(|first| *first.path_bytes() == *kind.as_bytes()))
            else {
                bail!(
                    "it is not a {} that this covey knows",
                    if kind == BUNDLE { "bundle" } else { "report" }
                );
            };
            let mut sealed = Vec::new();
            first.take(LARGEST_HEAD).read_to_end(&mut sealed)?;
            let head = self.home.site.secret.derive("files").decrypt(&sealed, kind.as_bytes());
            let head = head.with_context(|| {
                format!("it is damaged, or for another site than {}", self.home.site.charter.name)
            })?;
            for entry in entries {
                take(self, &mut entry.context("it is cut short or damaged")?)?;
            }
            Ok(serde_json::from_slice(&head)?)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}
