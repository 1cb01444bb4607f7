//! `covey patch`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use covey_shared::names::{ProjectName, ServiceName};
use covey_shared::patches::{Patch, State};
use covey_shared::spec::Origin;
use rand::Rng;

use super::{print, printable, report};
use crate::deltas::Effort;
use crate::operator::Session;
use crate::operator::follow::Patience;
use crate::operator::patches::{Change, listed};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  covey patch shop/classifier=./v2.onnx --accuracy 0.94
  covey patch shop/api:/models=./models shop/api:/app=./src")]
pub struct Command {
    /// The file or folder that replaces a path from `x-covey.patch.paths`; several are applied together
    #[arg(value_name = "PROJECT/SERVICE[:PATH]=SOURCE", required = true, value_parser = change)]
    changes: Vec<(ProjectName, Change)>,
    /// The accuracy that is expected of it, from 0 to 1
    #[arg(long, value_parser = share)]
    accuracy: Option<f32>,
    /// The latency that is expected of it, such as 12ms
    #[arg(long, value_name = "TIME")]
    latency: Option<humantime::Duration>,
    /// Pass the queue, and wait for no busy gateway, download window or monthly budget
    #[arg(long)]
    urgent: bool,
    #[command(flatten)]
    effort: Effort,
    #[command(flatten)]
    patience: Patience,
}

fn change(text: &str) -> Result<(ProjectName, Change)> {
    let (place, source) = text.split_once('=').context("write PROJECT/SERVICE=SOURCE")?;
    let (service, path) =
        place.split_once(':').map_or((place, None), |(service, path)| (service, Some(path.into())));
    let (project, service): (_, ServiceName) = super::service(service)?;
    Ok((project, Change { service, path, source: PathBuf::from(source) }))
}

fn share(text: &str) -> Result<f32> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .context("give a number from 0 to 1, such as 0.93")
}

impl Command {
    pub async fn run(self, mut session: Session) -> Result<()> {
        let (projects, changes): (Vec<_>, Vec<_>) = self.changes.into_iter().unzip();
        let project = projects.first().context("there is nothing to patch")?;
        ensure!(
            projects.iter().all(|other| other == project),
            "the parts of one patch must be in one project"
        );
        let papers = session.project(project).await?;
        let patch = Patch {
            id: session.rng.next_u64(),
            number: papers.patches().last().map_or(1, |last| last.number.saturating_add(1)),
            parts: session.pack(&papers, &changes, self.effort).await?,
            accuracy: self.accuracy,
            latency: self.latency.map(Into::into),
            urgent: self.urgent,
        };
        session.direct(project, |directions| directions.patches = listed(&papers, patch.clone()))?;
        session.is_quiet = true;
        let (dossier, mut told) = (session.adopt(project, None), BTreeMap::new());
        let outcome = session
            .follow(dossier, *self.patience.timeout, |session| {
                for (record, status) in session.statuses(project) {
                    let stage = status.patches.stages.get(&patch.id);
                    if let Some(stage) =
                        stage.filter(|it| told.insert(record.id(), (*it).clone()).as_ref() != Some(it))
                    {
                        report(format_args!("{}: {}", record.member.name, printable(&stage.to_string())));
                    }
                }
                outcome(session, project, &patch, self.patience.detach)
            })
            .await;
        session.clear_out_blobs();
        print(format_args!("{project}: patch {} {}", patch.number, outcome?))
    }
}

fn outcome(
    session: &Session,
    project: &ProjectName,
    patch: &Patch,
    detach: bool,
) -> Option<Result<&'static str>> {
    let (papers, number) = (session.papers.get(project)?, patch.number);
    let (plan, release) = papers.planned()?;
    let needs_us = patch.parts.iter().any(|part| {
        part.origin == Origin::Operator
            && !session.records.values().any(|record| record.stock.holds_layer(&part.content))
    });
    if !papers.patches().contains(patch) {
        return Some(Err(anyhow!(
            "patch {number} was overtaken by a command given at the same time\n  help: send it again"
        )));
    }
    match plan.patching.state(patch, papers.patches(), &release.spec) {
        State::Applied => Some(Ok("is applied")),
        State::TakenBack(failure) => {
            Some(Err(anyhow!("patch {number} of {project} was taken back\n  {}", session.describe(failure))))
        }
        State::Replaced => {
            Some(Err(anyhow!("patch {number} of {project} was replaced before it was applied")))
        }
        _ if needs_us => None,
        State::Waiting if plan.patching.held.contains(&patch.id) => Some(Ok(
            "is red, and held until it has aged; `covey status` says why, and --urgent passes the queue",
        )),
        _ => detach.then_some(Ok("is delivered; follow it with `covey status`")),
    }
}
