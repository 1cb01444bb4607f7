//! A project's job templates on one gateway, and their part in its rollouts.

use std::time::Duration;

use crate::clock::Clock;
use crate::gateway::project::{Context, Crew, Project};
use crate::jobs::Recipe;
use crate::membership::weight;
use crate::placement::is_eligible;
use crate::pods::{Pod, Step};
use crate::release::Release;
use crate::trust::Signed;
use crate::units::Time;
use crate::wire::Record;

/// So many gateways of each platform get a template's image with its release, while the operator is still there.
const STOCKISTS: usize = 2;

#[derive(Default)]
pub(in crate::gateway) struct Templates {
    /// Those that could run here, of the current release and of the next.
    pub crew: Crew,
    /// The project's jobs on this gateway.
    pub running: Vec<Pod>,
    /// Since when a switch has been waiting for them.
    closed_since: Option<Time>,
}

impl Templates {
    pub fn is_closed(&self) -> bool {
        self.closed_since.is_some()
    }

    /// A project's tidying leaves the files and networks of its templates.
    pub fn spare_from(&self, mut step: Step) -> Step {
        if let Step::Tidy(pods) = &mut step {
            pods.extend(self.crew.pods.iter().chain(&self.running).cloned());
        }
        step
    }

    /// Each round starts with this. Returns since when a switch has been waiting.
    pub fn reopen(&mut self) -> Option<Time> {
        self.closed_since.take()
    }

    /// True if a switch that is due must wait. No new job of the project starts here meanwhile.
    pub fn hold_up(&mut self, since: Option<Time>, clock: &Clock) -> bool {
        let grace = |pod: &Pod| pod.release.spec.jobs.get(&pod.key.service).map(|template| template.grace);
        let grace = self.running.iter().filter_map(grace).max().unwrap_or(Duration::ZERO);
        let since = since.unwrap_or(clock.now);
        self.closed_since = (!clock.reached(since + grace)).then_some(since);
        self.is_closed()
    }
}

fn may_run(recipe: &Recipe, record: &Record) -> bool {
    (recipe.template.terms.cloud || !record.member.cloud)
        && is_eligible(&recipe.template.group(recipe.name), record).is_ok()
}

impl Project {
    /// The release whose templates are in force here.
    pub fn current(&self) -> Option<&Signed<Release>> {
        let (papers, applied) = (&self.ledger.papers, self.ledger.applied.as_ref());
        applied.and_then(|applied| papers.release(applied.release)).or(papers.committed())
    }

    pub fn muster_templates(&mut self, context: &Context) {
        let current = self.current();
        let planned = self.ledger.papers.planned().map(|(_, release)| release);
        let releases = current.into_iter().chain(planned.filter(|planned| Some(*planned) != current));
        let recipes: Vec<_> =
            releases.flat_map(Recipe::all).filter(|recipe| may_run(recipe, context.own)).collect();
        let duties: Vec<_> = recipes.iter().map(Recipe::duty).collect();
        if duties != self.templates.crew.duties {
            let pods = recipes.iter().filter_map(|recipe| recipe.pod(&context.own.member.platform)).collect();
            self.templates.crew = Crew { duties, pods };
        }
        self.templates.crew.unlock(&self.ledger.keys, context.identity);
    }

    /// The templates whose images this gateway must have before it is prepared for `release`.
    pub fn stocked_templates<'a>(
        &'a self,
        release: &'a Signed<Release>,
        context: &'a Context,
    ) -> impl Iterator<Item = &'a Pod> {
        self.templates.crew.pods.iter().filter(move |pod| {
            let Some(recipe) = Recipe::of(release, &pod.key.service).filter(|_| pod.release == *release)
            else {
                return false;
            };
            let rank = |record: &Record| weight(recipe.name.as_str().as_bytes(), &record.id());
            let ahead = context.others.iter().filter(|other| {
                other.engine_up
                    && other.member.platform == context.own.member.platform
                    && may_run(&recipe, other)
                    && rank(other) > rank(context.own)
            });
            ahead.count() < STOCKISTS
        })
    }
}
