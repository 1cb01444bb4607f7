//! Where each replica that holds data or hardware lives.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Directions, Release};
use crate::spec::{Anchor, Group};
use crate::trust::GatewayId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Move {
    /// The generation of the directions that first held it.
    pub number: u64,
    pub anchors: BTreeSet<Anchor>,
    pub from: GatewayId,
    pub to: GatewayId,
    /// Start without the old gateway's confirmed stop, and without its data.
    pub forced: bool,
}

/// A release's homes with the moves made since.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Homes(pub BTreeMap<Anchor, Vec<GatewayId>>);

impl Homes {
    pub fn of(release: &Release, directions: Option<&Directions>) -> Self {
        let mut homes = release.homes.clone();
        let moves = directions.iter().flat_map(|directions| &directions.moves);
        for change in moves.filter(|change| change.number > release.directions) {
            let moved = homes.iter_mut().filter(|(anchor, _)| change.anchors.contains(anchor));
            for home in moved.flat_map(|(_, slots)| slots).filter(|home| **home == change.from) {
                *home = change.to;
            }
        }
        Self(homes)
    }

    fn at(&self, anchor: &Anchor, slot: u32) -> Option<GatewayId> {
        self.0.get(anchor)?.get(slot as usize).copied()
    }

    /// Where each of the group's ties is. More than one gateway means that the group cannot run.
    pub fn ties(&self, group: &Group, slot: u32) -> BTreeMap<GatewayId, Anchor> {
        group.ties().into_iter().filter_map(|anchor| Some((self.at(&anchor, slot)?, anchor))).collect()
    }

    pub fn home(&self, group: &Group, slot: u32) -> Option<GatewayId> {
        group.ties().iter().chain(&group.anchors()).find_map(|anchor| self.at(anchor, slot))
    }

    /// Slots are set in order, from 0.
    pub fn set(&mut self, group: &Group, slot: u32, home: GatewayId) {
        for anchor in group.anchors() {
            let slots = self.0.entry(anchor).or_default();
            match slots.get_mut(slot as usize) {
                Some(known) => *known = home,
                None => slots.push(home),
            }
        }
    }

    /// A tie of the group that `earlier` has somewhere else.
    pub fn contradiction(&self, earlier: &Self, group: &Group) -> Option<Anchor> {
        group.ties().into_iter().find(|anchor| {
            let both = self.0.get(anchor).zip(earlier.0.get(anchor));
            both.is_some_and(|(ours, theirs)| ours.iter().zip(theirs).any(|(a, b)| a != b))
        })
    }
}

impl Directions {
    /// The group's latest move to or from a gateway.
    pub fn last_move(&self, group: &Group, gateway: GatewayId) -> Option<&Move> {
        let anchors = group.anchors();
        let mut moves = self.moves.iter().rev();
        moves.find(|change| {
            [change.from, change.to].contains(&gateway) && !change.anchors.is_disjoint(&anchors)
        })
    }
}
