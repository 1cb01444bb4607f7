//! Makes the parts of a patch, and tells how a project's patches stand.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use covey_shared::digest::Digest;
use covey_shared::names::ServiceName;
use covey_shared::patches::{Colour, Part, Patch, Patchable, State, content};
use covey_shared::release::Papers;
use covey_shared::spec::{Blob, Delta, Layer, Origin, Spec};
use serde::Serialize;

use super::Session;
use super::images::registries;
use crate::cli::{printable, report, table};
use crate::deltas::{self, Effort};

#[derive(Clone)]
pub struct Change {
    pub service: ServiceName,
    /// It may be left out where the service has only one.
    pub path: Option<String>,
    pub source: PathBuf,
}

/// In `status --json` and `explain --json`.
#[derive(Serialize)]
pub struct Queued {
    project: String,
    number: u64,
    /// Each as `SERVICE:PATH`.
    paths: Vec<String>,
    state: &'static str,
    colour: Option<Colour>,
    priority: Option<f32>,
    reason: String,
}

impl Change {
    fn find<'a>(&self, spec: &'a Spec) -> Result<(&'a Patchable, &'a Origin)> {
        let name = &self.service;
        let service = spec.services.get(name).with_context(|| format!("there is no service {name}"))?;
        let terms = service.patching.as_ref().with_context(|| {
            format!("{name} has no patchable path\n  help: list one under `x-covey.patch.paths`, and deploy")
        })?;
        let all = &service.container.patchable;
        let declared = || Vec::from_iter(all.iter().map(|it| it.path.as_str())).join(", ");
        let found = match (&self.path, &all[..]) {
            (None, [only]) => Some(only),
            (None, _) => bail!(
                "{name} has several patchable paths\n  help: write {name}:PATH with one of {}",
                declared()
            ),
            (Some(path), _) => all.iter().find(|it| Path::new(&it.path) == Path::new(path)),
        };
        let path = self.path.as_deref().unwrap_or_default();
        let found = found.with_context(|| {
            format!(
                "{path:?} is not a patchable path of {name}\n  help: a patch replaces the whole of one of {}",
                declared()
            )
        })?;
        Ok((found, &terms.origin))
    }
}

fn with_state(papers: &Papers) -> impl Iterator<Item = (&Patch, State<'_>)> + Clone {
    let all = papers.patches();
    papers.planned().into_iter().flat_map(move |(plan, release)| {
        all.iter().map(move |patch| (patch, plan.patching.state(patch, all, &release.spec)))
    })
}

/// The project's patches with a new one. The one that it replaces stays for now, since it may just have started.
pub fn listed(papers: &Papers, new: Patch) -> Vec<Patch> {
    let is_needed = |(patch, state): &(&Patch, State)| match state {
        State::Waiting | State::Applying | State::Applied => true,
        State::TakenBack(_) => !patch.overlaps(&new),
        // A release on trial may be rolled back to the files that it patches.
        State::Replaced => papers.planned().is_some_and(|(plan, _)| !plan.is_proven()),
    };
    with_state(papers).filter(is_needed).map(|(patch, _)| patch.clone()).chain([new.clone()]).collect()
}

impl Session {
    /// Leaves each part's blobs in the store, and in the service's repository if it has one.
    pub async fn pack(&self, papers: &Papers, changes: &[Change], effort: Effort) -> Result<Vec<Part>> {
        let (_, release) =
            papers.planned().context("the project is still being planned; try again in a moment")?;
        let mut parts = Vec::<Part>::new();
        for change in changes {
            let ((patchable, origin), source) = (change.find(&release.spec)?, &change.source);
            let (content, file) =
                covey_project::pack_patch(source).with_context(|| format!("cannot pack {source:?}"))?;
            self.check_kind(patchable, source)?;
            self.store.insert(File::open(file)?)?;
            let (service, path, base) =
                (change.service.clone(), patchable.path.clone(), patchable.base.diff_id);
            let part = Part { service, path, base, content, deltas: Vec::new(), origin: origin.clone() };
            ensure!(!parts.iter().any(|other| other.is_same_place(&part)), "{:?} is named twice", part.path);
            parts.push(part);
        }
        for (set, _) in with_state(papers).filter(|(_, state)| *state == State::Waiting) {
            let is_replaced = |theirs: &&Part| parts.iter().any(|part| part.is_same_place(theirs));
            let (replaced, left): (Vec<_>, Vec<_>) = set.parts.iter().partition(is_replaced);
            if let Some((left, _)) = left.first().zip(replaced.first()) {
                bail!(
                    "patch {}, which is waiting, also has {}:{}\n  help: a set is replaced as a whole, so name that too",
                    set.number,
                    left.service,
                    left.path
                );
            }
        }
        for part in &mut parts {
            self.add_patch_deltas(papers, &release.spec, part, effort).await?;
            self.push(part).await.context("cannot keep the patch in the service's repository")?;
        }
        Ok(parts)
    }

    /// A file in place of a folder would break the service on every gateway that tried it.
    fn check_kind(&self, patchable: &Patchable, source: &Path) -> Result<()> {
        let Ok(base) = self.store.tar(&patchable.base) else { return Ok(()) };
        let is_folder = tar::Archive::new(base)
            .entries()?
            .next()
            .transpose()?
            .is_some_and(|it| it.header().entry_type().is_dir());
        let (kind, path) = (if is_folder { "folder" } else { "file" }, &patchable.path);
        ensure!(source.is_dir() == is_folder, "{path} is a {kind}, and {source:?} is not");
        Ok(())
    }

    /// From what the site has, and from what it may have by the time that this patch starts.
    async fn add_patch_deltas(
        &self,
        papers: &Papers,
        spec: &Spec,
        part: &mut Part,
        effort: Effort,
    ) -> Result<()> {
        let patchable = spec.patchable(part).context("the path is not patchable")?;
        let mut bases = Vec::<Layer>::new();
        for wanted in [State::Applied, State::Applying, State::Waiting] {
            let patches = with_state(papers).filter(|(_, state)| *state == wanted).map(|(patch, _)| patch);
            let (layer, earlier) = content(&part.service, patchable, patches);
            let origin = earlier.map_or(&Origin::Operator, |earlier| &earlier.origin);
            if (earlier.is_some() || wanted == State::Applied)
                && deltas::download(&self.store, &registries(), origin, layer.blob).await.is_ok()
                && layer.diff_id != part.content.diff_id
            {
                bases.push(layer.clone());
            }
        }
        for base in bases {
            let (store, new) = (self.store.clone(), part.content.clone());
            let delta =
                tokio::task::spawn_blocking(move || deltas::create(&store, &[base], &new, effort)).await??;
            part.deltas.extend(delta.map(|delta| Delta { origin: part.origin.clone(), ..delta }));
        }
        let applied =
            with_state(papers).filter(|(_, state)| *state == State::Applied).map(|(patch, _)| patch);
        let (cost, whole) = (part.cost(content(&part.service, patchable, applied).0), part.content.blob.size);
        let how =
            if cost < whole { format!("a delta of {cost}, in place of {whole}") } else { whole.to_string() };
        report(format_args!("{}:{} travels as {how}", part.service, printable(&part.path)));
        Ok(())
    }

    async fn push(&self, part: &Part) -> Result<()> {
        let Origin::Registry { host, repository } = &part.origin else { return Ok(()) };
        let read =
            |blob: Blob| Ok(fs::read(self.store.path(&blob.digest).context("a blob is missing")?)?.into());
        let blobs = part.deltas.iter().map(|delta| delta.patch).chain([part.content.blob]).map(read);
        let (blobs, login) = (blobs.collect::<Result<_>>()?, covey_oci::credential(host)?);
        let tag = format!("covey-patch-{}", Digest::of_json(part).hex());
        Ok(registries().push_patch((host, repository), &tag, blobs, login.as_ref()).await?)
    }

    /// Those that have been replaced are left out.
    pub fn queue(&self, papers: &Papers, service: Option<&ServiceName>) -> Vec<Queued> {
        let Some((plan, release)) = papers.planned() else { return Vec::new() };
        let queued = |(patch, state): (&Patch, State)| {
            let priority = self.reports.values().find_map(|report| report.insight.patches.get(&patch.id));
            let stages = self.statuses(&release.project).filter_map(|(record, status)| {
                Some(format!("{}: {}", record.member.name, status.patches.stages.get(&patch.id)?))
            });
            let (state, reason) = match (state, priority) {
                (State::Replaced, _) => return None,
                (State::Applied, _) => ("applied", String::new()),
                (State::Applying, _) => ("applying", Vec::from_iter(stages).join("; ")),
                (State::TakenBack(failure), _) => ("taken-back", self.describe(failure)),
                (State::Waiting, None) => ("waiting", "for a replica to be measured".into()),
                (State::Waiting, Some(it)) if it.colour() == Colour::Red => ("held", it.to_string()),
                (State::Waiting, Some(it)) if !plan.is_proven() => {
                    ("waiting", format!("for the rollout to end; {it}"))
                }
                (State::Waiting, Some(it)) => ("waiting", format!("for its turn; {it}")),
            };
            Some(Queued {
                project: release.project.to_string(),
                number: patch.number,
                paths: patch.parts.iter().map(|part| format!("{}:{}", part.service, part.path)).collect(),
                state,
                colour: priority.map(|priority| priority.colour()),
                priority: priority.map(|priority| priority.value()),
                reason,
            })
        };
        with_state(papers)
            .filter(|(patch, _)| service.is_none_or(|it| patch.touches(it)))
            .filter_map(queued)
            .collect()
    }
}

/// `None` if there is no patch.
pub fn queue_table(queue: &[Queued]) -> Option<String> {
    let row = |it: &Queued| {
        let colour = it.colour.map_or("-".into(), |colour| colour.to_string());
        [
            format!("{} {}", it.project, it.number),
            printable(&it.paths.join(" ")),
            it.state.into(),
            colour,
            printable(&it.reason),
        ]
    };
    (!queue.is_empty()).then(|| table(["PATCH", "PATHS", "STATE", "COLOUR", "WHY"], queue.iter().map(row)))
}
