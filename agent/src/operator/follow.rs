//! Delivers what the operator has signed, and shows the site's progress until there is an outcome.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use covey_shared::names::ProjectName;
use covey_shared::patches::Stage;
use covey_shared::release::Directions;
use covey_shared::rollout::Standing;
use covey_shared::trust::Signed;
use covey_shared::wire::{Dossier, Message, Phase, ProjectStatus};
use tokio::time::Instant;

use super::Session;
use super::board::Board;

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
            let is_patching = self.is_quiet
                && self
                    .statuses(&project)
                    .flat_map(|(_, status)| status.patches.stages.values())
                    .any(|stage| matches!(stage, Stage::Fetching | Stage::Watching));
            if board.show(self, &project) || is_patching {
                changed = now;
            } else if now - changed.max(self.last_asked) > timeout {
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
}
