//! One service's controller: an observation goes in, a size and its reason come out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::forecast::Forecaster;
use super::response::{Demand, Response};
use super::sizing::{self, LIMIT_PRICE, Patience, REPLICA_PRICE};
use super::{Bounds, Constraint, Observation, Outlook, Reason, Size, all_within, blend, cores, millicores};
use crate::models::Advisor;

/// In seconds, as are the next three. It is assumed until a replica has been seen to start.
const START_UP: f32 = 30.0;
const SHORTEST_TICK: f32 = 0.1;
const LONGEST_TICK: f32 = 600.0;
const LONGEST_WAIT: f32 = 900.0;
/// How long a replica must be spare before it goes.
const WAIT_TICKS: f32 = 20.0;
const WAIT_START_UPS: f32 = 4.0;
/// By how much a service grows when saturation hides its demand.
const BLIND_GROWTH: f32 = 2.0;

/// All that a controller knows. It holds no NaN: one that arrives damaged reads as nothing learnt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "State")]
pub struct Learnt(State);

impl Eq for Learnt {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct State {
    /// The usual seconds between steps.
    tick: Option<f32>,
    start_up: Option<f32>,
    response: Response,
    forecaster: Forecaster,
    patience: Patience,
}

impl From<State> for Learnt {
    fn from(state: State) -> Self {
        let valid = all_within(state.tick.as_slice(), SHORTEST_TICK / 2.0, 2.0 * LONGEST_TICK)
            && all_within(state.start_up.as_slice(), 0.0, LONGEST_WAIT)
            && state.response.is_valid()
            && state.forecaster.is_valid()
            && state.patience.is_valid();
        if valid { Self(state) } else { Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// Always within the bounds.
    pub size: Size,
    pub reason: Reason,
}

#[derive(Clone, Debug)]
pub struct Controller(State);

impl Controller {
    pub fn new(learnt: Option<Learnt>) -> Self {
        Self(learnt.unwrap_or_default().0)
    }

    pub fn learnt(&self) -> Learnt {
        self.0.clone().into()
    }

    pub fn step(&mut self, bounds: &Bounds, seen: &Observation, advisor: &Advisor) -> Step {
        let hold = |reason| Step { size: bounds.clamp(seen.size), reason };
        if seen.ready == 0 {
            return hold(Reason::NoneReady);
        }
        let state = &mut self.0;
        if let Some(start_up) = seen.start_up {
            state.start_up = Some(start_up.as_secs_f32().min(LONGEST_WAIT));
        }
        let seconds = seen.elapsed.as_secs_f32().clamp(SHORTEST_TICK, LONGEST_TICK);
        let tick = state.tick.get_or_insert(seconds);
        // Early calls are the exception, so the usual tick rises quickly and falls slowly. A gap counts little.
        let seconds = seconds.min(4.0 * *tick);
        blend(tick, seconds, 1.0, if seconds > *tick { 2.0 } else { 16.0 });
        let (tick, ticks) = (*tick, seconds / *tick);

        let Some(demand) = state.response.learn(seen, bounds.latency, ticks) else {
            return hold(Reason::LoadUnknown);
        };
        state.forecaster.record(demand.work, ticks);
        state.plan(bounds, seen, demand, (tick, seconds), advisor)
    }
}

impl State {
    fn plan(
        &mut self,
        bounds: &Bounds,
        seen: &Observation,
        demand: Demand,
        (tick, seconds): (f32, f32),
        advisor: &Advisor,
    ) -> Step {
        let current = bounds.clamp(seen.size);
        let curve = self.response.curve(bounds.latency, cores(bounds.largest().cpu));
        let start_up = self.start_up.unwrap_or(START_UP);
        let forecast = self.forecaster.forecast(1.0 + start_up / tick, advisor);
        let usual = self.forecaster.history.usual();
        let least = demand.work * if demand.hidden { BLIND_GROWTH } else { 1.0 };
        let near = sizing::worth_covering(&forecast.near, LIMIT_PRICE * usual).max(least);
        // With a fixed limit, a spare replica costs all of it.
        let price = if bounds.min_cpu < bounds.max_cpu { REPLICA_PRICE } else { LIMIT_PRICE };
        let far = sizing::worth_covering(&forecast.far, price * usual).max(near);

        let wait = (WAIT_TICKS * tick).max(WAIT_START_UPS * start_up).min(LONGEST_WAIT);
        let replicas = self.patience.replicas(current.replicas, far, &curve, seconds, wait);
        let replicas = bounds.clamp(Size { replicas, ..current }).replicas;
        let serving = replicas.min(seen.ready) as f32;
        let size = Size { replicas, cpu: sizing::limit_for(near / serving, current.cpu, &curve, bounds) };

        let duration = |seconds| Duration::try_from_secs_f32(seconds).ok();
        let needed = sizing::replicas_for(far, &curve).max(bounds.smallest().replicas);
        let constraints = [
            curve.best.and_then(duration).map(|best| Constraint::OutOfReach { best }),
            (size == bounds.largest() && sizing::replicas_for(near, &curve) > replicas)
                .then_some(Constraint::Maximum),
            demand.hidden.then_some(Constraint::Saturated),
            (seen.ready < current.replicas).then_some(Constraint::Starting),
            (size == bounds.smallest()).then_some(Constraint::Minimum),
            (needed < replicas).then_some(Constraint::SpareReplicas),
        ];
        let outlook = Outlook {
            load: millicores(demand.work),
            next_tick: millicores(near),
            after_start_up: millicores(far),
            by_model: forecast.by_model,
            cost: curve.cost.and_then(duration),
            latency: curve.latency(demand.work / serving, cores(size.cpu)).and_then(duration),
            constraint: constraints.into_iter().flatten().next(),
        };
        Step { size, reason: Reason::Planned(outlook) }
    }
}
