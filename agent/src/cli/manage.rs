//! `covey remove`, `rollback`, `pause` and `resume`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use covey_shared::names::ProjectName;
use covey_shared::placement::facts_of;
use covey_shared::release::{Papers, Release};
use covey_shared::rollout::Verdict;
use covey_shared::spec::Spec;
use covey_shared::trust::Signed;

use super::{print, report};
use crate::operator::follow::Patience;
use crate::operator::{Session, problems};

#[derive(clap::Args)]
pub struct Change {
    project: ProjectName,
    /// Wait for no maintenance window, application's lock or monthly budget
    #[arg(long)]
    now: bool,
    #[command(flatten)]
    patience: Patience,
}

impl Change {
    pub async fn remove(self, mut session: Session) -> Result<()> {
        let papers = session.project(&self.project).await?;
        if papers.committed() == papers.target()
            && papers.target().is_some_and(|latest| latest.spec.is_empty())
        {
            return print(format_args!("{} is removed already", self.project));
        }
        if !papers.patches().is_empty() {
            session.direct(&self.project, |directions| directions.patches.clear())?;
        }
        let release = self.release(&session, Spec::default())?;
        report(format_args!("Removing {} from site {}", self.project, session.home.site.charter.name));
        let release = session.sign(&release, self.now)?;
        session.roll_out(&release, &self.patience).await
    }

    pub async fn roll_back(self, mut session: Session) -> Result<()> {
        let papers = session.project(&self.project).await?;
        let good = last_good(&papers)
            .with_context(|| format!("{} has no earlier release that was committed", self.project))?;
        session.survey(&facts_of(&good.spec)).await?;
        let release = Release {
            vault: good.vault.clone(),
            is_rollback: true,
            ..self.release(&session, good.spec.clone())?
        };
        let release = session.sign(&release, self.now)?;
        report(format_args!("Taking {} back to {}, as {}", self.project, good.id(), release.id()));
        session.roll_out(&release, &self.patience).await
    }

    fn release(&self, session: &Session, spec: Spec) -> Result<Release> {
        let planned = session.next_release(&self.project, spec, None);
        planned
            .map(|(release, _)| release)
            .map_err(|problem| problems::explain(problem, &self.project, &session.roster, None))
    }
}

/// After a failed or unfinished rollout that is the committed release, and otherwise the one before it.
fn last_good(papers: &Papers) -> Option<&Signed<Release>> {
    if papers.committed() == papers.target() {
        papers.release(papers.plan.as_ref()?.previous?)
    } else {
        papers.committed()
    }
}

/// The release that is being rolled out.
async fn under_way(session: &mut Session, project: &ProjectName) -> Result<Signed<Release>> {
    let papers = session.project(project).await?;
    let target = papers.target().context("the project has no release")?;
    match papers.plan.as_ref().filter(|plan| plan.target == target.id()).map(|plan| &plan.verdict) {
        None | Some(Verdict::Pending) => Ok(target.clone()),
        Some(Verdict::Committed) => {
            bail!("no rollout of {project} is under way: {} is committed", target.id())
        }
        Some(Verdict::Halted(failure) | Verdict::Undone(failure)) => {
            bail!(
                "{} of {project} has failed\n  {}\n  help: deploy again, or `covey rollback {project}`",
                target.id(),
                session.describe(failure)
            )
        }
    }
}

pub async fn pause(mut session: Session, project: &ProjectName) -> Result<()> {
    let release = under_way(&mut session, project).await?;
    let id = session.direct(project, |directions| directions.paused = Some(release.id()))?.id();
    let dossier = session.adopt(project, None);
    let all_know =
        |session: &Session| session.statuses(project).all(|(_, status)| status.directions >= Some(id));
    session.follow(dossier, Duration::from_secs(30), |session| all_know(session).then_some(Ok(()))).await?;
    print(format_args!("{project}: {} is paused; a wave that has begun ends first", release.id()))
}

pub async fn resume(
    mut session: Session,
    project: &ProjectName,
    now: bool,
    patience: &Patience,
) -> Result<()> {
    let release = under_way(&mut session, project).await?;
    let is_paused = session
        .papers_of(project)
        .directions
        .is_some_and(|directions| directions.paused == Some(release.id()));
    ensure!(
        is_paused || now,
        "{} of {project} is not paused\n  help: --now overrides the windows and locks that it may wait for",
        release.id()
    );
    session.direct(project, |directions| {
        directions.paused = None;
        directions.urgent = if now { Some(release.id()) } else { directions.urgent };
    })?;
    session.roll_out(&release, patience).await
}
