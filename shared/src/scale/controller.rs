//! One service's controller: an observation goes in, a size and its reason come out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::forecast::Forecaster;
use super::response::Response;
use super::sizing::{Cover, Patience};
use super::{Bounds, Constraint, Observation, Outlook, Reason, Size, all_within, blend, cores, millicores};
use crate::models::Advisor;

/// In seconds, as are the next three. It is assumed until a replica has been seen to start.
const START_UP: f32 = 30.0;
const SHORTEST_TICK: f32 = 0.1;
const LONGEST_TICK: f32 = 600.0;
const LONGEST_WAIT: f32 = 900.0;
/// How long a replica must be spare before it goes, and a new service is watched before its limit falls.
const WAIT_TICKS: f32 = 20.0;
const WAIT_START_UPS: f32 = 4.0;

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
        let current = bounds.clamp(seen.size);
        if seen.ready == 0 {
            return Step { size: current, reason: Reason::NoneReady };
        }
        let state = &mut self.0;
        state.start_up = seen.start_up.map(|took| took.as_secs_f32().min(LONGEST_WAIT)).or(state.start_up);
        let start_up = state.start_up.unwrap_or(START_UP);
        let (tick, seconds) = state.pace(seen.elapsed);
        let Some(demand) = state.response.learn(seen, bounds, seconds / tick) else {
            return Step { size: current, reason: Reason::LoadUnknown };
        };
        state.forecaster.record(demand.work, seconds / tick);
        let forecast = state.forecaster.forecast(1.0 + start_up / tick, advisor);
        let cover = Cover::of(&forecast, &state.forecaster.history, demand, bounds);
        let curve = state.response.curve(bounds);

        let wait = (WAIT_TICKS * tick).max(WAIT_START_UPS * start_up).min(LONGEST_WAIT);
        let replicas = state.patience.replicas(current.replicas, &cover, &curve, seconds, wait);
        let replicas = bounds.clamp(Size { replicas, ..current }).replicas;
        let serving = replicas.min(seen.ready) as f32;
        let limit = cover.limit(serving, current.cpu, &curve, bounds);
        let watching = limit < current.cpu && state.forecaster.history.age() * tick < wait;
        let size = Size { replicas, cpu: if watching { current.cpu } else { limit } };

        let duration = |seconds| Duration::try_from_secs_f32(seconds).ok();
        let is_short = curve.replicas_for(cover.near) > replicas && replicas == bounds.largest().replicas;
        let needed = curve.replicas_for(cover.far).max(bounds.smallest().replicas);
        let constraints = [
            curve.best.and_then(duration).map(|best| Constraint::OutOfReach { best }),
            is_short.then_some(Constraint::Maximum),
            demand.hidden.then_some(Constraint::Saturated),
            (seen.ready < current.replicas).then_some(Constraint::Starting),
            watching.then_some(Constraint::Watching),
            (size == bounds.smallest()).then_some(Constraint::Minimum),
            (needed < replicas).then_some(Constraint::SpareReplicas),
        ];
        let outlook = Outlook {
            load: millicores(demand.work),
            next_tick: millicores(cover.near),
            after_start_up: millicores(cover.far),
            by_model: forecast.by_model,
            cost: curve.cost.and_then(duration),
            latency: curve.latency(demand.work / serving, cores(size.cpu)).and_then(duration),
            constraint: constraints.into_iter().flatten().next(),
        };
        Step { size, reason: Reason::Planned(outlook) }
    }
}

impl State {
    /// Follows the usual tick, and gives it with the seconds that this step counts for.
    fn pace(&mut self, elapsed: Duration) -> (f32, f32) {
        let seconds = elapsed.as_secs_f32().clamp(SHORTEST_TICK, LONGEST_TICK);
        let tick = self.tick.get_or_insert(seconds);
        // Early calls are the exception, so the usual tick rises quickly and falls slowly. A gap counts little.
        let seconds = seconds.min(4.0 * *tick);
        blend(tick, seconds, 1.0, if seconds > *tick { 2.0 } else { 16.0 });
        (*tick, seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Millicores;

    #[test]
    fn what_is_learnt_and_the_reason_survive_postcard_and_a_nan_does_not() {
        let (cpu, latency) = (Millicores(500), Some(Duration::from_millis(50)));
        let bounds = Bounds { min_replicas: 1, max_replicas: 3, min_cpu: cpu, max_cpu: cpu, latency };
        let seen = Observation {
            elapsed: Duration::from_secs(15),
            size: bounds.smallest(),
            ready: 1,
            rate: Some(20.0),
            latency,
            cpu_used: Some(Millicores(200)),
            throttled: None,
            start_up: None,
        };
        let mut controller = Controller::new(None);
        let reason = controller.step(&bounds, &seen, &Advisor::rules_only()).reason;
        let sent = (controller.learnt(), reason);
        assert_ne!(sent.0, Learnt::default());
        assert_eq!(postcard::from_bytes(&postcard::to_allocvec(&sent).unwrap()), Ok(sent));

        let damaged = postcard::to_allocvec(&State { start_up: Some(f32::NAN), ..controller.0 }).unwrap();
        assert_eq!(postcard::from_bytes(&damaged), Ok(Learnt::default()));
    }
}
