//! Follows the plan: prepares the gateway's assignment, and applies it once the proposer has cleared it.

use std::collections::BTreeSet;

use super::project::{Context, Crew, Project};
use super::supplies::{Errand, Lack, Supplies};
use super::{Action, Applied, Event};
use crate::digest::Digest;
use crate::placement::{Room, Tenure, admit, is_eligible};
use crate::pods::{Duty, Pod, Wait};
use crate::release::{Directions, Papers, Release};
use crate::rollout::Plan;
use crate::spec::{Blob, Copies, Group, Origin, Platform};
use crate::trust::{GatewayId, Signed};
use crate::wire::{Phase, Record};

impl Crew {
    fn assign(&mut self, duties: Vec<Duty>, papers: &Papers, platform: &Platform) {
        if duties != self.duties {
            let releases = papers
                .releases()
                .iter()
                .filter(|release| duties.iter().any(|duty| duty.release == release.id()));
            self.pods = releases.flat_map(|release| Pod::of(release, &duties, platform)).collect();
            self.duties = duties;
        }
    }
}

impl Project {
    pub fn follow(&mut self, context: &Context, supplies: &mut Supplies, actions: &mut Vec<Action>) {
        self.muster_templates(context);
        if context.own.member.cloud {
            self.ask_for_keys(context.clock, actions);
            return self.prune();
        }
        self.give_up_what_was_taken(context.me());
        self.stand_in(context);
        self.muster(context);
        self.needed.clear();
        self.assigned = None;
        let Some((plan, release)) =
            self.ledger.papers.planned().map(|(plan, release)| (plan.clone(), release.clone()))
        else {
            return self.prune();
        };
        let verdict = (plan.target, plan.verdict.clone());
        if self.told.replace(verdict.clone()).is_none_or(|told| told != verdict) {
            actions.push(Action::Tell(Event::Verdict {
                project: self.name.clone(),
                release: verdict.0,
                verdict: verdict.1,
            }));
        }
        let assignment = plan.assignment(context.me()).digest();
        let waiting_since = self.templates.reopen();
        if self.ledger.applied.as_ref().is_some_and(|applied| applied.assignment == assignment) {
            self.assigned = Some((assignment, None));
            self.next = Crew::default();
            if plan.is_proven() && !plan.is_going_back() {
                self.ledger.journal.touched.clear();
            }
        } else if self.keeps_to_the_homes(&plan, &release, context.me()) {
            self.next.assign(
                self.duties(&plan, &release, context.me()),
                &self.ledger.papers,
                &context.own.member.platform,
            );
            self.next.stamp(&self.ledger.installed);
            self.next.unlock(&self.ledger.keys, context.identity);
            let phase = self.prepare(&plan, &release, context, supplies, actions);
            let may_switch = matches!(phase, Phase::Prepared { .. })
                && plan.cleared.get(&context.me()) == Some(&assignment);
            let interrupts = matches!(&phase, Phase::Prepared { interrupts } if !interrupts.is_empty());
            let spares_jobs = interrupts && !plan.is_going_back() && !self.is_urgent();
            let may_switch =
                may_switch && !(spares_jobs && self.templates.hold_up(waiting_since, context.clock));
            self.assigned = Some((assignment, (!may_switch).then_some(phase)));
            if may_switch {
                self.applied = std::mem::take(&mut self.next);
                let applied =
                    Applied { assignment, release: release.id(), duties: self.applied.duties.clone() };
                let is_new =
                    self.ledger.applied.replace(applied).is_none_or(|before| before.release != release.id());
                self.keeper.switch(&mut self.ledger.journal, is_new, context.clock.now);
                if is_new {
                    self.status.conflicts.clear();
                    actions.push(Action::Tell(Event::Switched {
                        project: self.name.clone(),
                        release: release.id(),
                    }));
                }
            }
        }
        self.stock_up(&plan, &release, context, supplies, actions);
        self.ask_for_keys(context.clock, actions);
        self.prune();
    }

    /// A rollout may be held up for days. Meanwhile a lost replica is replaced from the release that runs here.
    fn stand_in(&mut self, context: &Context) {
        let papers = &self.ledger.papers;
        let (Some(plan), Some(applied)) =
            (papers.plan.as_ref().filter(|plan| !plan.is_proven()), &mut self.ledger.applied)
        else {
            return;
        };
        let Some(release) = papers.release(applied.release) else { return };
        for seat in
            plan.placement.seats.iter().filter(|seat| seat.gateway == context.me() && seat.origin.is_some())
        {
            let can_run = |group: &Group| {
                *group.name == seat.group
                    && matches!(group.copies, Copies::Stateless(_))
                    && is_eligible(group, context.own).is_ok()
            };
            let duty = Duty { release: release.id(), group: seat.group.clone(), slot: seat.slot };
            if !applied.duties.contains(&duty) && release.spec.groups().iter().any(can_run) {
                applied.duties.push(duty);
                applied.assignment = Digest::default();
            }
        }
    }

    fn muster(&mut self, context: &Context) {
        let duties = self.ledger.applied.as_ref().map(|applied| applied.duties.clone()).unwrap_or_default();
        self.applied.assign(duties, &self.ledger.papers, &context.own.member.platform);
        self.applied.stamp(&self.ledger.installed);
        self.applied.unlock(&self.ledger.keys, context.identity);
    }

    fn prune(&mut self) {
        let applied = self.ledger.applied.as_ref();
        let in_use = |id| {
            applied.is_some_and(|applied| {
                applied.release == id || applied.duties.iter().any(|duty| duty.release == id)
            })
        };
        self.ledger.papers.prune(in_use);
        let lockers = || self.ledger.papers.releases().iter().flat_map(|release| &release.vault);
        self.ledger.keys.retain(|id, _| lockers().any(|locker| locker.id() == *id));
    }

    /// A proposer that has not heard of a move must not bring its data back to life.
    fn keeps_to_the_homes(&self, plan: &Plan, release: &Release, me: GatewayId) -> bool {
        let homes = self.ledger.papers.homes(release);
        release.spec.groups().iter().filter(|group| matches!(group.copies, Copies::Homed(_))).all(|group| {
            let mut seats = plan.placement.seats_of(group.name).filter(|seat| seat.gateway == me);
            seats.all(|seat| homes.home(group, seat.slot) == Some(me))
        })
    }

    /// On the way back, a group that may have migrated its data stays as it is.
    fn duties(&self, plan: &Plan, release: &Signed<Release>, me: GatewayId) -> Vec<Duty> {
        let group_of = |duty: &Duty| {
            let duty = duty.clone();
            self.applied.pods.iter().filter(move |pod| pod.duty == duty).map(|pod| &pod.key.service)
        };
        let is_kept = |duty: &&Duty| {
            plan.is_going_back()
                && duty.release > release.id()
                && group_of(duty).any(|service| self.ledger.journal.touched.contains(service))
                && group_of(duty).any(|service| release.spec.services.contains_key(service))
        };
        let mut duties: Vec<_> = self.applied.duties.iter().filter(is_kept).cloned().collect();
        let kept: BTreeSet<_> = duties.iter().flat_map(group_of).collect();
        let seats = plan.assignment(me).seats;
        for group in
            release.spec.groups().iter().filter(|group| !kept.iter().any(|service| group.contains(service)))
        {
            let own = seats.iter().filter(|(name, _)| name == group.name);
            duties.extend(own.map(|(group, slot)| Duty {
                release: release.id(),
                group: group.clone(),
                slot: *slot,
            }));
        }
        duties
    }

    fn prepare(
        &mut self,
        plan: &Plan,
        release: &Signed<Release>,
        context: &Context,
        supplies: &mut Supplies,
        actions: &mut Vec<Action>,
    ) -> Phase {
        let mut room = Room::for_release(context.own, release);
        for group in release.spec.groups() {
            for _ in self
                .next
                .duties
                .iter()
                .filter(|duty| duty.release == release.id() && duty.group == *group.name)
            {
                if let Err(refusal) = admit(&release.spec, &group, &room, Tenure::Held) {
                    return Phase::Failed {
                        reason: format!("cannot run {}: {refusal}", group.name),
                        pods: Vec::new(),
                    };
                }
                room.take(&group);
            }
        }
        let mut needed = BTreeSet::new();
        let worst = self
            .next
            .pods
            .iter()
            .chain(self.stocked_templates(release, context))
            .filter_map(|pod| supplies.supply(pod, &mut self.errand(pod, context, &mut needed, actions)))
            .max();
        self.needed = needed;
        match worst {
            Some(Lack::Lasting(reason)) => return Phase::Failed { reason, pods: Vec::new() },
            Some(Lack::Trouble(trouble)) => return Phase::Fetching { trouble: Some(trouble) },
            Some(Lack::UnderWay) => return Phase::Fetching { trouble: None },
            None => {}
        }
        if !context.own.jobs.claims().reserved.fits_in(room.unreserved()) {
            return Phase::Waiting(Wait::Jobs);
        }
        let containers = context.containers(&self.name);
        let replaced =
            containers.iter().filter(|c| c.is_active() && !self.next.pods.iter().any(|pod| c.is_of(pod)));
        let interrupted = replaced.filter(|container| self.keeper.is_ready(container, &self.ledger.journal));
        let interrupts: BTreeSet<_> =
            interrupted.map(|container| container.badge.pod.service.clone()).collect();
        let is_update = !plan.is_going_back()
            && self.ledger.applied.as_ref().is_some_and(|now| now.release != release.id());
        if is_update && !interrupts.is_empty() && !context.openings.switch && !self.is_urgent() {
            return Phase::Waiting(Wait::Window);
        }
        Phase::Prepared { interrupts }
    }

    pub fn errand<'a>(
        &self,
        pod: &'a Pod,
        context: &'a Context,
        needed: &'a mut BTreeSet<Blob>,
        actions: &'a mut Vec<Action>,
    ) -> Errand<'a> {
        let plan = self.ledger.papers.plan.as_ref().map(Plan::id);
        let directions = self.ledger.papers.directions.as_ref().map(Signed::<Directions>::id);
        let has_heard = |record: &Record| {
            record
                .projects
                .get(&self.name)
                .is_some_and(|status| status.plan >= plan && status.directions >= directions)
        };
        let unheard = context.others.iter().filter(|record| record.engine_up && !has_heard(record));
        let (expected, is_urgent) = (unheard.map(|record| record.id()).collect(), self.is_urgent());
        Errand {
            context,
            release: &pod.release,
            vault: pod.vault.as_deref(),
            expected,
            is_urgent,
            needed,
            actions,
        }
    }

    /// Keeps what the applied pods need in place, and fetches ahead for a failover or for a home that is away.
    fn stock_up(
        &mut self,
        plan: &Plan,
        release: &Signed<Release>,
        context: &Context,
        supplies: &mut Supplies,
        actions: &mut Vec<Action>,
    ) {
        let spared = plan.placement.spares.iter().filter(|(_, spare)| **spare == context.me());
        let duties = spared.map(|(group, _)| Duty { release: release.id(), group: group.clone(), slot: 0 });
        self.spare.assign(duties.collect(), &self.ledger.papers, &context.own.member.platform);
        self.spare.unlock(&self.ledger.keys, context.identity);
        let needed = &mut BTreeSet::new();
        let mut lacks = |pod| supplies.supply(pod, &mut self.errand(pod, context, needed, actions)).is_some();
        let holds = self
            .applied
            .pods
            .iter()
            .filter(|pod| lacks(pod))
            .map(|pod| (pod.key.clone(), Wait::Supplies))
            .collect();
        self.spare.pods.iter().for_each(|pod| _ = lacks(pod));
        self.holds = holds;

        // A gateway that is away will ask for what only the operator had when the operator is long gone.
        let is_away =
            |group| plan.placement.seats_of(group).any(|seat| !context.members.is_live(&seat.gateway));
        let errand = &mut Errand {
            context,
            release,
            vault: None,
            expected: Vec::new(),
            is_urgent: self.is_urgent(),
            needed,
            actions,
        };
        for group in
            release.spec.groups().iter().filter(|group| plan.proposer == context.me() && is_away(group.name))
        {
            for (_, service) in &group.services {
                let built = || service.images.values().filter(|image| image.origin == Origin::Operator);
                for blob in service.file_blobs().chain(built().map(|image| image.config)) {
                    supplies.fetch(blob, Some(&Origin::Operator), errand);
                }
                for layer in built().flat_map(|image| &image.layers) {
                    supplies.fetch_layer(layer, &Origin::Operator, errand);
                }
            }
        }
    }
}
