//! How fast each service may change: its `update_config`, with covey's defaults.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Plan;
use crate::names::ServiceName;
use crate::spec::{Copies, Order, Scale, Spec};
use crate::trust::GatewayId;

const STAY_UP: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    /// Replicas that have a seat, without those whose home is away.
    pub desired: u32,
    /// How many may change at once.
    pub parallelism: u32,
    pub delay: Duration,
    pub stay_up: Duration,
    pub order: Option<Order>,
    /// A replacement may start while the replica that it replaces still runs.
    pub can_overlap: bool,
    /// The replicas that there were before this release, if fewer. Those to come cannot vouch yet.
    baseline: u32,
}

impl Pace {
    /// For a service that the release no longer has.
    pub const REMOVED: Self = Self {
        desired: 0,
        parallelism: u32::MAX,
        delay: Duration::ZERO,
        stay_up: STAY_UP,
        order: None,
        can_overlap: false,
        baseline: 0,
    };

    /// How many other replicas must be ready for one to stop. `replaced` says that another takes over first.
    pub fn floor(&self, replaced: bool) -> u32 {
        let floor = self.baseline.saturating_sub(self.parallelism);
        if replaced { floor.max(self.desired.min(1)) } else { floor }
    }

    /// How many may change now. Until one replica has proved the release, that is the canary alone.
    pub fn at_once(&self, proven: bool) -> u32 {
        if proven || self.parallelism >= self.desired { self.parallelism } else { 1 }
    }
}

#[derive(Debug, Default)]
pub struct Paces(BTreeMap<ServiceName, Pace>);

impl Paces {
    /// `spec` is what the site should run, and `other` what it is leaving.
    pub fn new(plan: &Plan, spec: &Spec, other: Option<&Spec>, is_live: impl Fn(&GatewayId) -> bool) -> Self {
        let mut paces = BTreeMap::new();
        for group in spec.groups() {
            // Any other seat on a lost gateway is about to be filled elsewhere, and still counts.
            let is_homed = matches!(group.copies, Copies::Homed(_));
            let seats: Vec<_> = plan
                .placement
                .seats_of(group.name)
                .filter(|seat| !is_homed || is_live(&seat.gateway))
                .collect();
            for &(name, service) in &group.services {
                let pods = seats.iter().flat_map(|seat| group.pods(seat.slot));
                let desired = pods.filter(|(of, ..)| *of == name).count() as u32;
                let leaving = other.filter(|other| !other.each).and_then(|other| other.services.get(name));
                let config =
                    if plan.is_going_back() { &leaving.unwrap_or(service).rollback } else { &service.update };
                let order = config.order.or(service.update.order);
                let tied = is_homed || !group.ties().is_empty();
                let pace = Pace {
                    desired,
                    parallelism: match config.parallelism.or(service.update.parallelism) {
                        Some(0) => u32::MAX,
                        Some(count) => count,
                        None => (desired / 2).max(1),
                    },
                    delay: config.delay.unwrap_or_default(),
                    stay_up: config.monitor.or(service.update.monitor).unwrap_or(STAY_UP),
                    order,
                    can_overlap: service.spread && !tied && service.engine_ports().next().is_none(),
                    baseline: match leaving.filter(|it| it.replica_bounds().is_none()).map(|it| it.scale) {
                        Some(Scale::Replicas(before)) if !spec.each => desired.min(before),
                        _ => desired,
                    },
                };
                paces.insert(name.clone(), pace);
            }
        }
        Self(paces)
    }

    pub fn of(&self, service: &ServiceName) -> Pace {
        self.0.get(service).copied().unwrap_or(Pace::REMOVED)
    }
}
