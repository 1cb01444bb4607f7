//! A route's targets, and the order in which they are asked.

use std::sync::Arc;
use std::time::Duration;

use covey_shared::routes::{self, RouteKey};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Claim, Loads, Place, Target};
use crate::neighbour::Neighbours;
use crate::stats::Stats;

/// Neighbours within twice the nearest one's round trip, plus this, count as equally near.
const NEAR: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// For a client: any replica will do, and it is worth waiting for one.
    Site,
    /// For a neighbour: only this gateway's replicas, so that nothing goes round in a circle.
    Gateway,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Local,
    Standby,
    Remote,
}

pub struct Route {
    pub key: RouteKey,
    pub neighbours: Arc<dyn Neighbours>,
    pub stats: Mutex<Stats>,
    pub(super) changed: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    http: bool,
    targets: Vec<(Tier, Arc<Target>)>,
    /// Where the next search starts, so that equals take turns.
    turn: usize,
}

impl Route {
    pub fn new(key: RouteKey, neighbours: Arc<dyn Neighbours>) -> Self {
        Self { key, neighbours, stats: Mutex::default(), changed: Notify::new(), state: Mutex::default() }
    }

    pub fn is_http(&self) -> bool {
        self.state.lock().http
    }

    /// Targets that stay keep their connections and their history.
    pub fn update(&self, wanted: &routes::Route, loads: &mut Loads) {
        let local = wanted.local.iter().map(|endpoint| (Tier::Local, Place::Replica(endpoint.clone())));
        let standby = wanted.standby.iter().map(|endpoint| (Tier::Standby, Place::Replica(endpoint.clone())));
        let tier = if wanted.level { Tier::Local } else { Tier::Remote };
        let remote = wanted.remote.iter().map(|neighbour| (tier, Place::Neighbour(*neighbour)));

        let mut state = self.state.lock();
        let mut old = std::mem::take(&mut state.targets);
        let mut grown = false;
        for (tier, place) in local.chain(standby).chain(remote) {
            let kept = old.iter().position(|(_, target)| target.place == place);
            grown |= kept.is_none();
            let target = match kept {
                Some(index) => old.swap_remove(index).1,
                None => Arc::new(Target::new(place, loads)),
            };
            state.targets.push((tier, target));
        }
        state.http = wanted.http;
        old.iter().for_each(|(_, target)| target.retire());
        if grown {
            self.changed.notify_waiters();
        }
    }

    /// Claims the best target outside `tried`. `shunned` is taken only if there is no other.
    pub fn choose(
        &self,
        scope: Scope,
        tried: &[Arc<Target>],
        shunned: Option<&Arc<Target>>,
    ) -> Option<Claim> {
        let mut state = self.state.lock();
        let (before, after) = state.targets.split_at(state.turn.min(state.targets.len()));
        let candidates =
            (before.len()..).zip(after).chain(before.iter().enumerate()).filter(|(_, (_, target))| {
                (scope == Scope::Site || target.is_replica())
                    && !tried.iter().any(|tried| Arc::ptr_eq(tried, target))
            });

        let round_trips = candidates.clone().filter(|(_, (tier, _))| *tier == Tier::Remote);
        let round_trips = round_trips.map(|(_, (_, target))| target.seen()).filter(|seen| !seen.is_suspect());
        let nearest = round_trips.filter_map(|seen| seen.round_trip()).min().unwrap_or_default();

        let (index, (_, best)) = candidates.min_by_key(|(_, (tier, target))| {
            let seen = target.seen();
            let shunned = shunned.is_some_and(|shunned| Arc::ptr_eq(shunned, target));
            let far = seen.round_trip().filter(|time| *tier == Tier::Remote && *time > nearest * 2 + NEAR);
            (shunned, seen.is_suspect(), *tier, far, target.in_flight())
        })?;
        let claim = best.claim();
        state.turn = index + 1;
        Some(claim)
    }
}
