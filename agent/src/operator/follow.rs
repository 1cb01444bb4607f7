//! Delivers what the operator has signed, and shows the site's progress until there is an outcome.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail};
use covey_shared::digest::Digest;
use covey_shared::images::Source;
use covey_shared::names::ProjectName;
use covey_shared::pods::PodState;
use covey_shared::release::{Directions, Release};
use covey_shared::rollout::{Failure, Plan, Standing, Verdict};
use covey_shared::spec::{Copies, Origin};
use covey_shared::trust::{GatewayId, Signed};
use covey_shared::wire::{Dossier, Message, Phase, ProjectStatus};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tokio::time::Instant;

use super::Session;
use crate::cli::{note, printable, report};

const TICK: Duration = Duration::from_millis(500);
const SEND_AGAIN: Duration = Duration::from_secs(3);
const DELIVERY: Duration = Duration::from_secs(30);
/// Repairs what was missed, at the price of a report from each gateway.
const SURVEY_AGAIN: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, clap::Args)]
pub struct Patience {
    /// Return once the site holds everything that only this machine had
    #[arg(long, short)]
    pub detach: bool,
    /// Give up waiting after this long without progress; the site carries on
    #[arg(long, value_name = "TIME", default_value_t = Self::default().timeout)]
    pub timeout: humantime::Duration,
}

impl Default for Patience {
    fn default() -> Self {
        Self { detach: false, timeout: Duration::from_secs(5 * 60).into() }
    }
}

impl Session {
    /// Sends a dossier until a gateway has it, then listens until `outcome` gives one.
    pub async fn follow<T>(
        &mut self,
        dossier: Dossier,
        timeout: Duration,
        mut outcome: impl FnMut(&Self) -> Option<Result<T>>,
    ) -> Result<T> {
        let (project, start) = (dossier.project.clone(), Instant::now());
        let (sent, message) = (self.papers_of(&project), Message::Project(Box::new(dossier)));
        let has_it = |status: &ProjectStatus| {
            let target = sent.target().map(|target| target.id());
            status.refuses(target)
                || (status.target >= target
                    && status.directions >= sent.directions.as_ref().map(Signed::<Directions>::id))
        };
        let (mut board, mut is_delivered) = (Board::default(), false);
        let (mut send_at, mut survey_at, mut tick_at, mut changed) =
            (start, start + SURVEY_AGAIN, start + TICK, start);
        loop {
            let now = Instant::now();
            is_delivered |= self.statuses(&project).any(|(_, status)| has_it(status));
            if is_delivered && let Some(outcome) = outcome(self) {
                board.show(self, &project);
                self.put_away();
                return outcome;
            }
            if !is_delivered && now >= send_at {
                if now - start > DELIVERY {
                    bail!(
                        "not delivered: no gateway has confirmed it\n  help: see what the site has with `covey status`, and try again"
                    );
                }
                self.send(&message);
                send_at = now + SEND_AGAIN.max(now - start);
            }
            if now >= survey_at {
                self.ask_for_reports(&BTreeSet::new());
                survey_at = now + SURVEY_AGAIN;
            }
            if now >= tick_at {
                self.catch_up(&project);
                let fetching = self
                    .standings(&project)
                    .into_iter()
                    .filter(|now| matches!(now.phase, Some(Phase::Fetching { .. })));
                fetching.for_each(|now| self.send_to(now.gateway, &Message::WantProgress(project.clone())));
                tick_at = now + TICK * if board.is_live() { 1 } else { 4 };
            }
            if board.show(self, &project) {
                changed = now;
            } else if now - changed > timeout {
                let waited = humantime::format_duration(timeout);
                bail!(
                    "nothing has changed for {waited}, so this command gives up; the site carries on\n  help: follow it with `covey status`"
                );
            }
            self.listen(tick_at).await;
        }
    }

    /// Where each gateway stands with the plan for the latest release. Empty until there is one.
    pub fn standings(&self, project: &ProjectName) -> Vec<Standing<'_>> {
        let Some(papers) = self.papers.get(project) else { return Vec::new() };
        let Some((plan, release)) = papers
            .planned()
            .filter(|(plan, _)| papers.target().is_some_and(|target| target.id() == plan.target))
        else {
            return Vec::new();
        };
        let groups = release.spec.groups();
        self.gateways().into_iter().map(|record| Standing::of(record, project, plan, &groups)).collect()
    }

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
        for away in self
            .roster
            .members()
            .filter(|member| self.gateways().iter().all(|record| record.member.enrolment != member.enrolment))
        {
            note(format_args!("{} is away, and follows when it is back", away.name));
        }
        crate::cli::print(match (is_committed, release.spec.services.is_empty()) {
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

    /// What a gateway is doing, and then the figures that change from moment to moment.
    pub fn activity(&self, standing: &Standing, plan: &Plan, is_paused: bool) -> (String, String) {
        let text = match standing.phase {
            None => "hearing of the plan".into(),
            Some(Phase::Fetching { trouble: Some(trouble) }) => format!("held up: {}", printable(trouble)),
            Some(Phase::Fetching { trouble: None }) => {
                return ("downloading".into(), self.download(standing.gateway));
            }
            Some(Phase::Prepared { .. }) if matches!(plan.verdict, Verdict::Halted(_)) => {
                "left as it was".into()
            }
            Some(Phase::Prepared { .. }) if is_paused && !standing.cleared => "paused".into(),
            Some(Phase::Prepared { .. }) if !standing.cleared => "verified, waiting for its wave".into(),
            Some(Phase::Prepared { .. } | Phase::Switching) if plan.is_going_back() => "going back".into(),
            Some(Phase::Prepared { .. } | Phase::Switching) => "switching".into(),
            Some(Phase::Waiting(wait)) => format!("waiting for {wait}"),
            Some(Phase::Settled) if plan.is_going_back() => format!("on {}", plan.release()),
            Some(Phase::Settled) => "done".into(),
            Some(Phase::Failed { reason, .. }) => format!("failed: {}", printable(reason)),
        };
        (text, String::new())
    }

    fn download(&self, gateway: GatewayId) -> String {
        let Some(progress) = self.progress.get(&gateway) else { return String::new() };
        let name = |source: &Source| match source {
            Source::Neighbour(id) | Source::Relay(id) => self.roster.name(id),
            Source::Registry => "the registry".into(),
            Source::Operator => "this machine".into(),
            Source::Delta => "a delta".into(),
        };
        let sources: Vec<_> = progress.sources.iter().map(name).collect();
        let from = if sources.is_empty() { String::new() } else { format!(" from {}", sources.join(", ")) };
        format!(" {} of {}{from}", progress.have, progress.total)
    }
}

/// A line for each gateway: redrawn on a terminal, and otherwise printed when it changes.
#[derive(Default)]
struct Board {
    screen: MultiProgress,
    lines: BTreeMap<GatewayId, (ProgressBar, (String, String))>,
}

impl Board {
    fn is_live(&self) -> bool {
        !self.screen.is_hidden()
    }

    /// True if anything has changed.
    fn show(&mut self, session: &Session, project: &ProjectName) -> bool {
        let Some((papers, plan)) =
            session.papers.get(project).and_then(|papers| Some((papers, papers.plan.as_ref()?)))
        else {
            return false;
        };
        let is_paused =
            papers.directions.as_ref().is_some_and(|directions| directions.paused == Some(plan.target));
        let mut standings = session.standings(project);
        standings.sort_by_key(|standing| session.roster.name(&standing.gateway));
        let (mut changed, is_live) = (false, self.is_live());
        for standing in standings {
            let (bar, shown) = self.lines.entry(standing.gateway).or_insert_with(|| {
                let style = ProgressStyle::with_template("{wide_msg}")
                    .unwrap_or_else(|_| ProgressStyle::default_spinner());
                (self.screen.add(ProgressBar::no_length().with_style(style)), Default::default())
            });
            let activity = session.activity(&standing, plan, is_paused);
            if standing.phase.is_none() || *shown == activity {
                continue;
            }
            let line = format!("{}: {}{}", session.roster.name(&standing.gateway), activity.0, activity.1);
            if is_live {
                bar.set_message(line);
            } else if shown.0 != activity.0 {
                report(line);
            }
            (*shown, changed) = (activity, true);
        }
        changed
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        self.lines.values().for_each(|(bar, _)| bar.abandon());
    }
}
