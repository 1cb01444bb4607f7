//! How a release ends, and what the operator is told of it.

use std::collections::BTreeSet;

use anyhow::Result;
use covey_shared::digest::Digest;
use covey_shared::names::ProjectName;
use covey_shared::pods::PodState;
use covey_shared::release::Release;
use covey_shared::rollout::{Failure, Standing, Verdict};
use covey_shared::spec::{Copies, Origin};
use covey_shared::trust::Signed;

use super::Session;
use super::follow::Patience;
use crate::cli::{note, printable};

impl Session {
    /// Delivers a release and waits for its verdict.
    pub async fn roll_out(&mut self, release: &Signed<Release>, patience: &Patience) -> Result<()> {
        let project = &release.project;

        let dossier = self.adopt(project, Some(release));
        self.away_homes(release)
            .iter()
            .for_each(|remark| note(format_args!("{remark}, so this release is not tried there")));
        let is_committed =
            self.follow(dossier, *patience.timeout, |this| this.outcome(release, patience.detach)).await?;
        for (record, status) in self.statuses(project) {
            let name = &record.member.name;
            for pod in status.pods.iter().filter(|_| is_committed) {
                if let PodState::Failing(why) = &pod.state {
                    note(format_args!("{} on {name} is failing: it {}", pod.name, printable(why)));
                }
            }
            status.conflicts.iter().for_each(|path| {
                note(format_args!("{name} kept {path:?} as a container wrote it, in place of the release's"))
            });
            if let Some((_, why)) = status.refused.as_ref().filter(|_| status.refuses(Some(release.id()))) {
                note(format_args!("{name} refused the release: {}", printable(why)));
            }
        }
        for away in
            self.roster.members().filter(|member| !member.cloud).filter(|member| {
                self.gateways().iter().all(|record| record.member.enrolment != member.enrolment)
            })
        {
            note(format_args!("{} is away, and follows when it is back", away.name));
        }
        crate::cli::print(match (is_committed, release.spec.is_empty()) {
            (false, _) => format!("{project}: {} is delivered; follow it with `covey status`", release.id()),
            (true, true) => format!("{project} is removed; its volumes and files stay on the gateways"),
            (true, false) => format!("{project}: {} is committed", release.id()),
        })
    }

    /// True if it is committed, and false if it needs the operator no more.
    fn outcome(&self, release: &Signed<Release>, detach: bool) -> Option<Result<bool>> {
        let (project, id) = (&release.project, release.id());
        let papers = self.papers.get(project)?;
        let plan = papers.plan.as_ref();
        let fail = |message: String| Some(Err(anyhow::anyhow!(message)));
        if plan.is_some_and(|plan| plan.committed == Some(id)) {
            return self.has_handed_over(release).then_some(Ok(true));
        }
        if let Some(winner) = papers.target().map(|target| target.id()).filter(|target| *target > id) {
            let rival = if winner.generation == id.generation {
                "another made at the same time".into()
            } else {
                winner.to_string()
            };
            return fail(format!(
                "{id} of {project} was overtaken by {rival}\n  help: deploy again if yours should win"
            ));
        }
        let mut refusals = self
            .statuses(project)
            .map(|(_, status)| status.refused.as_ref().filter(|_| status.refuses(Some(id))));
        if let Some((_, why)) =
            refusals.next().flatten().filter(|_| refusals.all(|refusal| refusal.is_some()))
        {
            return fail(format!("the gateways refused {id} of {project}: {}", printable(why)));
        }
        let plan = plan.filter(|plan| plan.target == id)?;
        let standings = self.standings(project);
        match &plan.verdict {
            Verdict::Halted(failure) => fail(format!(
                "{id} of {project} failed, and what runs was left as it is\n  {}\n  help: deploy a fix, or {}",
                self.describe(failure),
                if plan.committed.is_some() {
                    format!("go back with `covey rollback {project}`")
                } else {
                    format!("`covey remove {project}`")
                },
            )),
            Verdict::Undone(failure) if standings.iter().all(Standing::is_at_rest) => fail(format!(
                "{id} of {project} failed and was rolled back to {}\n  {}{}",
                plan.release(),
                self.describe(failure),
                self.kept(project)
            )),
            Verdict::Pending if detach => {
                let has_all = self.only_ours(release).next().is_none();
                let is_prepared =
                    !standings.iter().any(Standing::is_fetching) && plan.placement.deferred.is_empty();
                (has_all || (is_prepared && self.has_handed_over(release))).then_some(Ok(false))
            }
            _ => None,
        }
    }

    /// What no gateway holds, and no registry has.
    fn only_ours(&self, release: &Release) -> impl Iterator<Item = Digest> {
        self.all_missing(release)
            .into_iter()
            .filter(|(_, origin)| **origin == Origin::Operator)
            .map(|(blob, _)| blob.digest)
    }

    /// Whether no gateway still wants what only this machine has, as one does for a home that is away.
    fn has_handed_over(&self, release: &Release) -> bool {
        let is_wanted = |blob: Digest| {
            self.records
                .values()
                .any(|record| record.stock.wanted.contains(&blob.prefix()) || record.stock.offers(blob))
        };
        !self.only_ours(release).any(is_wanted)
    }

    pub fn away_homes(&self, release: &Release) -> Vec<String> {
        let (homes, gateways) = (self.papers_of(&release.project).homes(release), self.gateways());
        let mut remarks = Vec::new();
        for group in release.spec.groups() {
            let Copies::Homed(count) = group.copies else { continue };
            let away = (0..count)
                .filter_map(|slot| homes.home(&group, slot))
                .filter(|home| gateways.iter().all(|live| live.id() != *home));
            remarks.extend(away.map(|home| {
                format!("{} waits for its home, {}, which is away", group.name, self.roster.name(&home))
            }));
        }
        remarks
    }

    pub fn describe(&self, failure: &Failure) -> String {
        let place = failure.gateway.map(|gateway| format!("on {}: ", self.roster.name(&gateway)));
        format!("{}{}", place.unwrap_or_default(), printable(&failure.reason))
    }

    fn kept(&self, project: &ProjectName) -> String {
        let kept: BTreeSet<_> = self
            .statuses(project)
            .flat_map(|(_, status)| &status.kept)
            .map(|service| service.as_str())
            .collect();
        if kept.is_empty() {
            return String::new();
        }
        let kept = Vec::from_iter(kept).join(", ");
        format!(
            "\n  {kept} stayed on the failed release, which may have migrated data\n  help: deploy a fix, or go back regardless with `covey rollback {project}`"
        )
    }
}
