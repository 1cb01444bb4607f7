//! The proposer's work: seats, waves and the verdict, as one plan.

use std::collections::BTreeSet;
use std::time::Duration;

use super::project::{Context, Project};
use crate::membership::weight;
use crate::placement::{Request, place};
use crate::release::{Release, ReleaseId};
use crate::rollout::{Plan, Standing, Verdict, judge, next_wave};
use crate::trust::Signed;
use crate::units::Time;
use crate::wire::Record;

/// How long gateways get to look for the devices and ports of a new release.
const SURVEY: Duration = Duration::from_secs(3);
/// A gateway that keeps rebooting is given nothing that runs well elsewhere.
const STEADY: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Deliberation {
    target_since: Option<(ReleaseId, Time)>,
    wave_due_since: Option<Time>,
}

impl Project {
    pub fn is_proposer(&self, context: &Context, followers: &[&Record]) -> bool {
        let ids = followers.iter().map(|record| record.id());
        ids.max_by_key(|id| weight(self.name.as_str().as_bytes(), id)) == Some(context.me())
    }

    /// True if this gateway has made a new plan.
    pub fn propose(&mut self, context: &Context) -> bool {
        let followers = self.followers(context);
        let mut theirs = context.others.iter().filter_map(|record| record.projects.get(&self.name));
        if !self.is_proposer(context, &followers) || theirs.any(|status| self.lags_behind(status)) {
            self.scaling.wishes.clear();
            self.patches.queue.clear();
            return false;
        }
        let Some(mut plan) = self.next_plan(context, &followers) else { return false };
        if self.ledger.papers.plan.as_ref() == Some(&plan) {
            return false;
        }
        (plan.round, plan.proposer) = (plan.round.saturating_add(1), context.me());
        self.ledger.papers.plan = Some(plan);
        self.plan_is_news = true;
        true
    }

    fn next_plan(&mut self, context: &Context, followers: &[&Record]) -> Option<Plan> {
        let target = self.ledger.papers.target()?.clone();
        let mut plan = match &self.ledger.papers.plan {
            Some(plan) if plan.target == target.id() => plan.clone(),
            _ => self.first_plan(&target, context, followers)?,
        };
        self.shift(&mut plan);
        plan.placement.wanted.append(&mut self.scaling.wishes);
        self.seat(&mut plan, context, followers)?;
        self.queue_patches(&mut plan, context, followers);
        let paces = self.paces(&plan, followers);
        let committed = self.ledger.papers.committed().map(|committed| &**committed);
        if let Some(verdict) = judge(&plan, &target, committed, &self.standings(&plan, followers), &paces) {
            if verdict == Verdict::Committed {
                let is_change =
                    self.ledger.papers.committed().is_some_and(|before| before.spec != target.spec);
                plan.previous = if is_change { plan.committed } else { plan.previous };
                plan.committed = Some(plan.target);
            }
            plan.wave = if matches!(verdict, Verdict::Undone(_)) { 0 } else { plan.wave };
            plan.verdict = verdict;
            // The next pass seats and clears under the new verdict, before anybody hears of it.
            return self.seat(&mut plan, context, followers).map(|()| plan);
        }
        self.clear(&mut plan, context, followers);
        Some(plan)
    }

    fn first_plan(
        &mut self,
        target: &Signed<Release>,
        context: &Context,
        followers: &[&Record],
    ) -> Option<Plan> {
        let known = self.deliberation.target_since.filter(|(id, _)| *id == target.id());
        let (_, since) =
            *self.deliberation.target_since.insert(known.unwrap_or((target.id(), context.clock.now)));
        let has_looked = |record: &&Record| {
            record
                .projects
                .get(&self.name)
                .is_some_and(|status| status.target == Some(target.id()) && status.surveyed)
        };
        let before = self.ledger.papers.plan.as_ref();
        (followers.iter().all(has_looked) || context.clock.reached(since + SURVEY)).then(|| Plan {
            target: target.id(),
            verdict: Verdict::Pending,
            round: 0,
            proposer: context.me(),
            committed: before.and_then(|plan| plan.committed),
            previous: before.and_then(|plan| plan.previous),
            placement: before.map(|plan| plan.placement.clone()).unwrap_or_default(),
            cleared: Default::default(),
            wave: 0,
            patching: before.map(|plan| plan.patching.clone()).unwrap_or_default(),
            shifted: before.map_or(0, |plan| plan.shifted),
        })
    }

    pub fn standings<'a>(&'a self, plan: &Plan, followers: &[&'a Record]) -> Vec<Standing<'a>> {
        let groups = self
            .ledger
            .papers
            .release(plan.release())
            .map(|release| release.spec.groups())
            .unwrap_or_default();
        followers.iter().map(|record| Standing::of(record, &self.name, plan, &groups)).collect()
    }

    fn shift(&self, plan: &mut Plan) {
        for shift in self.ledger.papers.directions.iter().flat_map(|directions| &directions.shifts) {
            let mut seats = plan.placement.seats.iter_mut().filter(|_| shift.number > plan.shifted);
            if let Some(seat) = seats.find(|seat| seat.group == shift.group && seat.gateway == shift.from) {
                (seat.gateway, seat.origin) = (shift.to, None);
            }
            plan.shifted = plan.shifted.max(shift.number);
        }
    }

    fn seat(&self, plan: &mut Plan, context: &Context, followers: &[&Record]) -> Option<()> {
        let release = self.ledger.papers.release(plan.release())?;
        let is_at_rest = self.standings(plan, followers).iter().all(Standing::is_at_rest);
        let is_steady = |id: &_| {
            context.members.live_since(id).is_some_and(|since| context.clock.reached(since + STEADY))
        };
        // Nothing moves for balance alone until the last move has ended.
        let steady: BTreeSet<_> =
            followers.iter().map(|record| record.id()).filter(|id| is_at_rest && is_steady(id)).collect();
        plan.placement = place(&Request {
            release,
            homes: &self.ledger.papers.homes(release),
            gateways: followers,
            before: &plan.placement,
            steady: &steady,
            slack_known: is_at_rest,
            committed: plan.is_proven(),
            advisor: context.advisor,
        });
        let standings = self.standings(plan, followers);
        plan.cleared =
            standings.iter().filter(|now| now.cleared).map(|now| (now.gateway, now.assignment)).collect();
        Some(())
    }

    fn clear(&mut self, plan: &mut Plan, context: &Context, followers: &[&Record]) {
        let paces = self.paces(plan, followers);
        let mut wave = next_wave(plan, &self.standings(plan, followers), &paces);
        let paused = self.ledger.papers.directions.as_ref().and_then(|directions| directions.paused);
        let due_since = &mut self.deliberation.wave_due_since;
        if wave.interrupting.is_empty() || (paused == Some(plan.target) && plan.verdict == Verdict::Pending) {
            *due_since = None;
        } else if context.clock.reached(*due_since.get_or_insert(context.clock.now) + wave.delay) {
            *due_since = None;
            let (picked, begun) =
                self.pick_wave((plan, &paces, wave.interrupting.len()), followers, context).unzip();
            plan.wave = plan.wave.saturating_add(1);
            wave.harmless.extend(picked.unwrap_or(wave.interrupting));
            self.begun = begun;
        }
        for gateway in wave.harmless {
            plan.cleared.insert(gateway, plan.assignment(gateway).digest());
        }
    }
}
