//! The proposer's part: one service's ticks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::meter::observe;
use super::{Autoscale, Hindrance, Lesson, Meter, Sizing};
use crate::clock::Clock;
use crate::models::Advisor;
use crate::scale::{Bounds, Controller, Observation, Size};
use crate::trust::GatewayId;
use crate::units::{Millicores, Time};

const READINGS: Duration = Duration::from_secs(1);
/// An alarm brings a tick forward to no sooner than this after the last.
const SOONEST: Duration = Duration::from_secs(3);
/// Ticks between two lessons.
const LESSON: u32 = 20;

/// How a service stands on the site.
#[derive(Clone, Debug)]
pub struct Standing {
    /// The live gateways that run it.
    pub gateways: BTreeSet<GatewayId>,
    /// What the plan asks for, what has a seat, and what is ready.
    pub wanted: u32,
    pub seated: u32,
    pub ready: u32,
    /// In the file, for a service that is only advised.
    pub cpu_limit: Option<Millicores>,
    /// Of the smallest of those gateways.
    pub cores: Millicores,
    pub is_committed: bool,
}

pub(super) struct Steering {
    controller: Controller,
    pub round: u64,
    ticked: Time,
    /// When the poll under way went out, and the answers so far.
    poll: Option<(Time, BTreeMap<GatewayId, Meter>)>,
    is_alarmed: bool,
    /// An early tick that added nothing is not followed by another.
    heeds_alarms: bool,
    ticks: u32,
    growing_since: Option<Time>,
    start_up: Option<Duration>,
}

impl Steering {
    pub fn new(lesson: Option<&Lesson>, now: Time) -> Self {
        Self {
            controller: Controller::new(lesson.map(|lesson| lesson.learnt.clone())),
            round: 0,
            ticked: now,
            poll: None,
            is_alarmed: false,
            heeds_alarms: true,
            ticks: 0,
            growing_since: None,
            start_up: None,
        }
    }

    pub fn resume(&mut self, lesson: &Lesson) {
        self.controller = Controller::new(Some(lesson.learnt.clone()));
    }

    pub fn alarm(&mut self) {
        self.is_alarmed = self.heeds_alarms;
    }

    pub fn take_reading(&mut self, from: GatewayId, round: u64, meter: Meter) {
        if let Some((_, meters)) = self.poll.as_mut().filter(|_| round == self.round) {
            meters.insert(from, meter);
        }
    }

    /// True if a poll should go out now.
    pub fn begin_poll(&mut self, spec: &Autoscale, standing: &Standing, clock: &Clock) -> bool {
        if standing.ready >= standing.wanted || standing.seated < standing.wanted {
            let took = self.growing_since.take().map(|since| clock.now - since);
            self.start_up = took.filter(|_| standing.ready >= standing.wanted).or(self.start_up);
        }
        let wait = if self.is_alarmed { SOONEST.min(spec.interval) } else { spec.interval };
        let is_due = self.poll.is_none() && clock.reached(self.ticked + wait);
        if is_due {
            (self.round, self.poll) = (self.round + 1, Some((clock.now, BTreeMap::new())));
        }
        is_due
    }

    /// The step, once the readings are in. `cpu` is the limit in force.
    pub fn tick(
        &mut self,
        (spec, standing): (&Autoscale, &Standing),
        cpu: Millicores,
        advisor: &Advisor,
        clock: &Clock,
    ) -> Option<Sizing> {
        let (asked, meters) = self.poll.take_if(|(asked, meters)| {
            standing.gateways.iter().all(|id| meters.contains_key(id)) || clock.reached(*asked + READINGS)
        })?;
        let elapsed = asked - std::mem::replace(&mut self.ticked, asked);
        let (bounds, hindrance) = narrow(spec, standing);
        let from =
            Size { replicas: standing.wanted.min(standing.seated.max(1)), cpu: cpu.min(standing.cores) };
        let meters: Vec<_> = meters.into_values().collect();
        let seen = Observation { start_up: self.start_up, ..observe(&meters, from, standing.ready, elapsed) };
        let step = self.controller.step(&bounds, &seen, advisor);
        // Whatever the controller says, the bounds hold.
        let to = bounds.clamp(step.size);

        let has_grown = !spec.recommend && (to.replicas > from.replicas || to.cpu > from.cpu);
        self.heeds_alarms = !std::mem::take(&mut self.is_alarmed) || has_grown;
        if to.replicas > from.replicas && !spec.recommend {
            self.growing_since.get_or_insert(clock.now);
        }
        self.ticks += 1;
        clock.reached(self.ticked + spec.interval);
        let Observation { rate, latency, cpu_used, throttled, .. } = seen;
        Some(Sizing { from, to, reason: step.reason, hindrance, rate, latency, cpu_used, throttled })
    }

    pub fn lesson(&self, after: u64) -> Option<Lesson> {
        self.ticks
            .is_multiple_of(LESSON)
            .then(|| Lesson { count: after.saturating_add(1), learnt: self.controller.learnt() })
    }
}

fn narrow(spec: &Autoscale, standing: &Standing) -> (Bounds, Option<Hindrance>) {
    let Bounds { min_replicas, max_replicas, min_cpu, max_cpu, latency } = spec.bounds;
    let (min_cpu, max_cpu) = (min_cpu.min(standing.cores), max_cpu.min(standing.cores));
    let seated = standing.seated.max(1);
    let (min_replicas, max_replicas, hindrance) = if min_replicas == max_replicas || spec.recommend {
        (min_replicas, max_replicas, None)
    } else if !standing.is_committed {
        (seated, seated, Some(Hindrance::Rollout))
    } else if standing.seated < standing.wanted {
        (min_replicas.min(seated), seated, Some(Hindrance::NoRoom))
    } else {
        (min_replicas, max_replicas, None)
    };
    (Bounds { min_replicas, max_replicas, min_cpu, max_cpu, latency }, hindrance)
}
