//! Seats every copy of every group. What is seated stays, unless its gateway is gone or drained, or the site is
//! lopsided.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::choice::choose;
use super::{Refusal, Room, Tenure, admit};
use crate::models::Advisor;
use crate::names::ServiceName;
use crate::release::{Homes, Release};
use crate::spec::{Copies, Group};
use crate::trust::GatewayId;
use crate::wire::Record;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seat {
    pub group: ServiceName,
    pub slot: u32,
    pub gateway: GatewayId,
    /// The gateway that it failed over or was drained from, and goes back to.
    pub origin: Option<GatewayId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub seats: Vec<Seat>,
    /// For each stateless group, a gateway that holds its images ready for a failover.
    pub spares: BTreeMap<ServiceName, GatewayId>,
    /// Groups that lack a seat, with each gateway's reason.
    pub unplaced: BTreeMap<ServiceName, Vec<(GatewayId, Refusal)>>,
    /// Elastic groups, until there is slack to be measured.
    pub deferred: BTreeSet<ServiceName>,
    /// The replicas of each autoscaled service. They outlast a release.
    #[serde(default)]
    pub wanted: BTreeMap<ServiceName, u32>,
    #[serde(default)]
    pub stranded: Vec<Stranded>,
}

/// Copies that stay on a drained gateway, with each other gateway's reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stranded {
    pub group: ServiceName,
    pub gateway: GatewayId,
    pub reasons: Vec<(GatewayId, Refusal)>,
}

impl Placement {
    pub fn seats_of<'a>(&'a self, group: &'a ServiceName) -> impl Iterator<Item = &'a Seat> {
        self.seats.iter().filter(move |seat| seat.group == *group)
    }
}

pub struct Request<'a> {
    pub release: &'a Release,
    pub homes: &'a Homes,
    /// The live gateways.
    pub gateways: &'a [&'a Record],
    pub before: &'a Placement,
    /// Gateways that have been live long enough to be given work that runs well elsewhere.
    pub steady: &'a BTreeSet<GatewayId>,
    /// The rigid pods have run long enough for their slack to be known.
    pub slack_known: bool,
    /// The release is committed, so its one-shot services have done their work.
    pub committed: bool,
    pub advisor: &'a Advisor,
}

pub fn place(request: &Request) -> Placement {
    let rooms = request.gateways.iter().map(|record| Room::for_release(record, request.release)).collect();
    let mut seating = Seating { request, rooms, placed: Placement::default() };
    let mut groups = request.release.spec.groups();
    for group in &mut groups {
        if let (Some(bounds), Copies::Stateless(count)) = (group.replica_bounds(), &mut group.copies) {
            let wanted = request.before.wanted.get(group.name).unwrap_or(count);
            *count = *wanted.min(bounds.end()).max(bounds.start());
            seating.placed.wanted.insert(group.name.clone(), *count);
        }
    }

    // Those with no choice go first, and those that sit go before those that arrive.
    for group in &groups {
        if let Copies::Homed(count) = group.copies {
            (0..count).for_each(|slot| seating.seat_at_home(group, slot));
        }
    }
    groups
        .iter()
        .filter(|group| group.copies == Copies::Everywhere)
        .for_each(|group| seating.seat_everywhere(group));
    let stateless = groups.iter().filter_map(|group| match group.copies {
        Copies::Stateless(count) => Some((group, count)),
        _ => None,
    });
    let slots = stateless.clone().flat_map(|(group, count)| (0..count).map(move |slot| (group, slot)));
    let standing: Vec<_> = slots.filter(|&(group, slot)| !seating.keep(group, slot)).collect();
    standing.into_iter().for_each(|(group, slot)| seating.seat_anew(group, slot));
    for (group, _) in stateless.filter(|(_, count)| *count > 0) {
        seating.evacuate(group);
        seating.rebalance(group);
        seating.choose_spare(group);
    }
    seating.placed.seats.sort();
    seating.placed
}

struct Seating<'a> {
    request: &'a Request<'a>,
    rooms: Vec<Room<'a>>,
    placed: Placement,
}

impl Seating<'_> {
    fn sit(&mut self, group: &Group, slot: u32, gateway: GatewayId, origin: Option<GatewayId>) {
        if let Some(room) = self.rooms.iter_mut().find(|room| room.id() == gateway) {
            room.take(group);
        }
        let origin = origin.filter(|origin| *origin != gateway);
        self.placed.seats.push(Seat { group: group.name.clone(), slot, gateway, origin });
    }

    fn admit(&self, group: &Group, room: &Room, tenure: Tenure) -> Result<(), Refusal> {
        admit(&self.request.release.spec, group, room, tenure)
    }

    fn room(&self, gateway: GatewayId) -> Option<&Room<'_>> {
        self.rooms.iter().find(|room| room.id() == gateway)
    }

    fn admits(&self, group: &Group, gateway: GatewayId, tenure: Tenure) -> bool {
        self.room(gateway).is_some_and(|room| self.admit(group, room, tenure).is_ok())
    }

    fn earlier(&self, group: &Group, slot: u32) -> Option<&Seat> {
        self.request.before.seats.iter().find(|seat| seat.group == *group.name && seat.slot == slot)
    }

    fn refusals(&self, group: &Group) -> Vec<(GatewayId, Refusal)> {
        let refusal = |room: &Room| Some((room.id(), self.admit(group, room, Tenure::New).err()?));
        self.rooms.iter().filter_map(refusal).collect()
    }

    fn give_up(&mut self, group: &Group) {
        self.placed.unplaced.insert(group.name.clone(), self.refusals(group));
    }

    fn is_draining(&self, gateway: GatewayId) -> bool {
        self.room(gateway).is_some_and(|room| room.record.upkeep.is_draining())
    }

    /// A one-shot service that has done its work would do it again anywhere else.
    fn is_done(&self, group: &Group) -> bool {
        self.request.committed && self.request.release.spec.is_one_shot(group.name)
    }

    /// The seat is there whether or not its home is.
    fn seat_at_home(&mut self, group: &Group, slot: u32) {
        match self.request.homes.home(group, slot) {
            Some(home) => self.sit(group, slot, home, None),
            None => self.give_up(group),
        }
    }

    fn seat_everywhere(&mut self, group: &Group) {
        let admitting = self.rooms.iter().filter(|room| {
            let tenure = if room.runs(group, 0) { Tenure::Held } else { Tenure::New };
            self.admit(group, room, tenure).is_ok()
        });
        let admitting: Vec<_> = admitting.map(Room::id).collect();
        if admitting.is_empty() {
            self.give_up(group);
        }
        admitting.into_iter().for_each(|gateway| self.sit(group, 0, gateway, None));
    }

    /// True if the copy has a seat from before.
    fn keep(&mut self, group: &Group, slot: u32) -> bool {
        let Some(&Seat { gateway, origin, .. }) = self.earlier(group, slot) else { return false };
        let done = self.is_done(group);
        let back = origin.filter(|origin| {
            let has_a_copy = self.request.before.seats_of(group.name).any(|seat| seat.gateway == *origin)
                || self.room(*origin).is_some_and(|room| room.copies(group) > 0);
            self.request.steady.contains(origin) && !has_a_copy && self.admits(group, *origin, Tenure::New)
        });
        if let Some(lender) = self.offer(group, slot, gateway) {
            self.sit(group, slot, lender, None);
            return true;
        }
        match back {
            Some(origin) if !done => self.sit(group, slot, origin, None),
            _ if done || self.admits(group, gateway, Tenure::Held) => self.sit(group, slot, gateway, origin),
            _ => return false,
        }
        true
    }

    /// A neighbour with room for an elastic copy that has none where it sits.
    fn offer(&self, group: &Group, slot: u32, seat: GatewayId) -> Option<GatewayId> {
        self.room(seat).filter(|room| room.keeps_waiting(group, slot))?;
        self.best(group, slot, |room| room.id() != seat && room.can_lend(group) && !room.runs(group, slot))
    }

    fn best(&self, group: &Group, slot: u32, allowed: impl Fn(&Room) -> bool) -> Option<GatewayId> {
        let before = self.request.before;
        let ready = |room: &Room| {
            before.spares.get(group.name) == Some(&room.id())
                || before.seats_of(group.name).any(|seat| seat.gateway == room.id())
        };
        let admitting =
            self.rooms.iter().filter(|room| allowed(room) && self.admit(group, room, Tenure::New).is_ok());
        choose(group, slot, &admitting.collect::<Vec<_>>(), ready, self.request.advisor)
    }

    fn seat_anew(&mut self, group: &Group, slot: u32) {
        let earlier = self.earlier(group, slot);
        if group.is_elastic() && earlier.is_none() && !self.request.slack_known {
            self.placed.deferred.insert(group.name.clone());
            return;
        }
        let origin = earlier
            .and_then(|seat| seat.origin.or(self.room(seat.gateway).is_none().then_some(seat.gateway)));
        // A drained gateway keeps its own copy, as after a reboot, if the site would otherwise lack it.
        let had_it = |room: &&Room| {
            room.record.upkeep.is_draining()
                && (origin == Some(room.id()) || room.runs(group, slot))
                && self.admit(group, room, Tenure::Held).is_ok()
        };
        match self.best(group, slot, |_| true).or_else(|| self.rooms.iter().find(had_it).map(Room::id)) {
            Some(gateway) => self.sit(group, slot, gateway, origin),
            None => self.give_up(group),
        }
    }

    /// Moves copies off drained gateways. One with nowhere to go stays.
    fn evacuate(&mut self, group: &Group) {
        let is_leaving = |seat: &&Seat| self.is_draining(seat.gateway) && !self.is_done(group);
        let leaving: Vec<_> = self.placed.seats_of(group.name).filter(is_leaving).cloned().collect();
        for seat in leaving {
            if let Some(gateway) =
                self.best(group, seat.slot, |room| !group.is_elastic() || room.can_lend(group))
            {
                self.placed.seats.retain(|other| *other != seat);
                self.sit(group, seat.slot, gateway, seat.origin.or(Some(seat.gateway)));
                continue;
            }
            let mut reasons = self.refusals(group);
            reasons.retain(|(gateway, _)| *gateway != seat.gateway);
            let stranded = Stranded { group: seat.group, gateway: seat.gateway, reasons };
            if !self.placed.stranded.contains(&stranded) {
                self.placed.stranded.push(stranded);
            }
        }
    }

    /// Moves a copy from a gateway that has two more than another. Elastic copies follow slack instead.
    fn rebalance(&mut self, group: &Group) {
        let copies = |gateway| self.room(gateway).map_or(0, |room| room.copies(group));
        let seats = self.placed.seats.iter().enumerate().filter(|(_, seat)| seat.group == *group.name);
        let Some((at, seat)) = seats.max_by_key(|(_, seat)| (copies(seat.gateway), seat.origin.is_some()))
        else {
            return;
        };
        let (slot, most) = (seat.slot, copies(seat.gateway));
        let emptier =
            |room: &Room| self.request.steady.contains(&room.id()) && room.copies(group) + 2 <= most;
        if let Some(gateway) = self.best(group, slot, emptier).filter(|_| !group.is_elastic()) {
            self.placed.seats.swap_remove(at);
            self.sit(group, slot, gateway, None);
        }
    }

    fn choose_spare(&mut self, group: &Group) {
        let is_free = |room: &Room| room.copies(group) == 0 && !room.record.upkeep.is_draining();
        let kept = self.request.before.spares.get(group.name).copied();
        let kept = kept.filter(|spare| {
            self.room(*spare).is_some_and(is_free) && self.admits(group, *spare, Tenure::Held)
        });
        if let Some(spare) = kept.or_else(|| self.best(group, 0, is_free)) {
            self.placed.spares.insert(group.name.clone(), spare);
        }
    }
}
