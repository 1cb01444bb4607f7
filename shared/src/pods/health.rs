//! Follows one container: when it is ready, when it has stayed up, and when it is in trouble.

use std::time::Duration;

use super::{Container, Health, Listen, State};
use crate::clock::{Backoff, Clock};
use crate::units::Time;

const FIRST_PROBE: Duration = Duration::from_secs(2);
const PORT_AWAITED: Duration = Duration::from_secs(15);
const PORT_DEADLINE: Duration = Duration::from_secs(90);
const SLOW_START: Duration = Duration::from_secs(120);
/// A run this long ends a crash loop.
const RECOVERED: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Watch {
    /// When its trial began.
    born: Time,
    run: u64,
    /// `None` unless the present run is known to have been alive while we watched.
    running_since: Option<Time>,
    ready_since: Option<Time>,
    /// In the present run.
    was_ready: bool,
    is_unhealthy: bool,
    trouble: Option<(Time, String)>,
    pub backoff: Backoff,
    /// When it first asked the gate.
    pub asked: Option<Time>,
}

impl Watch {
    pub fn new(container: &Container, now: Time) -> Self {
        let (running_since, ready_since, was_ready, is_unhealthy, trouble, backoff, asked) =
            Default::default();
        Self {
            born: now,
            run: container.run,
            running_since,
            ready_since,
            was_ready,
            is_unhealthy,
            trouble,
            backoff,
            asked,
        }
    }

    /// True if a run has ended since the last look. What ended before the first look was a power cut.
    pub fn observe(&mut self, container: &Container, clock: &Clock) -> bool {
        let running = container.state == State::Running;
        let restarted = std::mem::replace(&mut self.run, container.run) != container.run;
        let ended = if running {
            restarted && self.running_since.is_some()
        } else {
            restarted || self.running_since.is_some()
        };
        if ended {
            if self.running_since.is_some_and(|since| clock.now - since >= RECOVERED)
                && self.trouble.is_none()
            {
                self.backoff = Backoff::default();
            }
            (self.running_since, self.ready_since, self.was_ready, self.is_unhealthy) =
                (None, None, false, false);
        }
        if running {
            let since = *self.running_since.get_or_insert(clock.now);
            self.judge_readiness(container, since, clock);
        }
        ended
    }

    fn judge_readiness(&mut self, container: &Container, since: Time, clock: &Clock) {
        let badge = &container.badge;
        let ready = match (container.health, badge.listen) {
            (Some(health), _) => health == Health::Healthy,
            _ if container.listening || badge.probed.is_empty() || container.address.is_none() => true,
            (None, Listen::Optional) => true,
            (None, Listen::Awaited) => clock.reached(since + PORT_AWAITED),
            (None, Listen::Required) => {
                if self.trouble.is_none() && clock.reached(since + PORT_DEADLINE) {
                    let ports = badge.probed.iter().map(u16::to_string).collect::<Vec<_>>().join(" or ");
                    self.fail(format!("did not open port {ports} within {PORT_DEADLINE:?}"), clock.now);
                }
                false
            }
        };
        (self.was_ready, self.is_unhealthy) = (self.was_ready || ready, self.is_unhealthy && !ready);
        self.ready_since = ready.then(|| self.ready_since.unwrap_or(clock.now));
    }

    pub fn fail(&mut self, reason: String, now: Time) {
        self.trouble = Some((now, reason));
        self.backoff.fail(now);
    }

    /// For a container that is unhealthy: true once it should be restarted. One that has not been healthy yet
    /// may be recovering its data, and gets longer with each try.
    pub fn is_past_hope(&mut self, container: &Container, clock: &Clock) -> bool {
        if !std::mem::replace(&mut self.is_unhealthy, true) {
            let reason = if self.was_ready {
                "failed its health check"
            } else {
                "failed its health check, or needs a longer `start_period`"
            };
            self.fail(container.explain(reason.into()), clock.now);
        }
        let patience = SLOW_START * (1 << self.backoff.failures.saturating_sub(1).min(6));
        self.was_ready || self.running_since.is_some_and(|since| clock.reached(since + patience))
    }

    pub fn running_since(&self) -> Option<Time> {
        self.running_since
    }

    /// A new release gives it a fresh trial.
    pub fn pardon(&mut self, now: Time) {
        (self.born, self.trouble, self.backoff, self.is_unhealthy) = (now, None, Backoff::default(), false);
    }

    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some()
    }

    /// It was found running, and may be ready although its port has not been tried yet.
    pub fn is_unjudged(&self, container: &Container, clock: &Clock) -> bool {
        let is_probed = container.state == State::Running && container.health.is_none();
        is_probed
            && !self.is_ready()
            && self.running_since == Some(self.born)
            && !clock.reached(self.born + FIRST_PROBE)
    }

    /// Staying up ends its trouble.
    pub fn stays_up(&mut self, period: Duration, clock: &Clock) -> bool {
        let steady = self.ready_since.is_some_and(|since| clock.reached(since + period));
        if steady {
            self.trouble = None;
        }
        steady
    }

    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_ref().map(|(_, reason)| reason.as_str())
    }

    /// Its trouble, unless that fell within `patience` and it may be getting over it.
    pub fn failure(&self, patience: Duration, clock: &Clock) -> Option<&str> {
        let (when, reason) = self.trouble.as_ref()?;
        let end = self.born + patience;
        (clock.reached(end) && (*when >= end || !self.is_ready())).then_some(reason)
    }
}
