//! Moves: the old home confirms that it has stopped for good, and only then does the new one copy and start.

use std::collections::BTreeSet;

use super::project::{Context, Project};
use crate::digest::Digest;
use crate::pods::{Container, Duty, Pod, Step, Wait};
use crate::release::Move;
use crate::routes::Neighbour;
use crate::spec::{Copies, Platform, service_anchor};
use crate::trust::GatewayId;
use crate::wire::{ProjectStatus, Record};

impl Project {
    fn moves(&self) -> &[Move] {
        self.ledger.papers.directions.as_ref().map_or(&[], |directions| &directions.moves)
    }

    /// The latest move of a duty's group that concerns this gateway.
    fn last_move(&self, duty: &Duty, me: GatewayId) -> Option<&Move> {
        let directions =
            self.ledger.papers.directions.as_ref().filter(|directions| !directions.moves.is_empty())?;
        let groups = self.ledger.papers.release(duty.release)?.spec.groups();
        let group = groups
            .iter()
            .find(|group| *group.name == duty.group && matches!(group.copies, Copies::Homed(_)))?;
        directions.last_move(group, me)
    }

    /// After a forced move another copy is running, so ours stops without waiting for a plan.
    pub fn give_up_what_was_taken(&mut self, me: GatewayId) {
        let Some(mut applied) = self.ledger.applied.take() else { return };
        let count = applied.duties.len();
        applied
            .duties
            .retain(|duty| !self.last_move(duty, me).is_some_and(|last| last.forced && last.from == me));
        if applied.duties.len() != count {
            applied.assignment = Digest::default();
        }
        self.ledger.applied = Some(applied);
    }

    pub fn await_handovers(&mut self, context: &Context, others: &[(&Record, &ProjectStatus)]) {
        let mut copies = Vec::new();
        for duty in &self.applied.duties {
            let is_due = |last: &&Move| {
                last.to == context.me() && !last.forced && !self.ledger.arrived.contains(&last.number)
            };
            let Some(&Move { number, from, .. }) = self.last_move(duty, context.me()).filter(is_due) else {
                continue;
            };
            let old_home =
                others.iter().find(|(record, status)| record.id() == from && status.left.contains(&number));
            let from = old_home
                .and_then(|(record, _)| Some(Neighbour { id: from, address: record.profile.address? }));
            let wait = if from.is_some() { Wait::Data } else { Wait::OldHome };
            let pods: Vec<_> =
                self.applied.pods.iter().filter(|pod| pod.duty.group == duty.group).cloned().collect();
            self.holds.extend(pods.iter().map(|pod| (pod.key.clone(), wait(pod.key.service.clone()))));
            copies.extend(from.map(|from| Step::Copy { pods, from, number }));
        }
        for copy in copies.into_iter().filter(|_| context.engine.is_some()) {
            self.keeper.steps.take(copy, context.clock);
        }
    }

    /// The moves away from here of which nothing is left to run, now or after a reboot.
    pub fn left(&self, context: &Context, containers: &[&Container]) -> BTreeSet<u64> {
        let is_clear = |change: &&Move| {
            let mut duties = self.applied.duties.iter();
            change.from == context.me()
                && context.engine.is_some()
                && !duties.any(|duty| {
                    self.last_move(duty, change.from).is_some_and(|last| last.number >= change.number)
                })
                && !containers
                    .iter()
                    .any(|container| change.anchors.contains(&service_anchor(&container.badge.pod.service)))
        };
        self.moves().iter().filter(is_clear).map(|change| change.number).collect()
    }

    pub fn cargo(&self, number: u64, asker: GatewayId, platform: &Platform) -> Option<Vec<Pod>> {
        let change = self.moves().iter().find(|change| (change.number, change.to) == (number, asker))?;
        let (_, release) = self.ledger.papers.planned().filter(|_| self.status.left.contains(&number))?;
        let groups = release.spec.groups();
        let moved = groups.iter().filter(|group| !group.anchors().is_disjoint(&change.anchors));
        let duties = moved.flat_map(|group| {
            let slots = if let Copies::Homed(count) = group.copies { 0..count } else { 0..0 };
            slots.map(|slot| Duty { release: release.id(), group: group.name.clone(), slot })
        });
        Some(Pod::of(release, &duties.collect::<Vec<_>>(), platform))
    }
}
