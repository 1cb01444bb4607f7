//! Shows what each gateway is doing in a rollout.

use std::collections::BTreeMap;

use covey_shared::images::Source;
use covey_shared::names::ProjectName;
use covey_shared::rollout::{Plan, Standing, Verdict};
use covey_shared::trust::GatewayId;
use covey_shared::wire::Phase;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::Session;
use crate::cli::{printable, report};

impl Session {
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
pub struct Board {
    screen: MultiProgress,
    lines: BTreeMap<GatewayId, (ProgressBar, (String, String))>,
}

impl Board {
    pub fn is_live(&self) -> bool {
        !self.screen.is_hidden()
    }

    /// True if anything has changed.
    pub fn show(&mut self, session: &Session, project: &ProjectName) -> bool {
        let Some((papers, plan)) = session
            .papers
            .get(project)
            .filter(|_| !session.is_quiet)
            .and_then(|papers| Some((papers, papers.plan.as_ref()?)))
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
