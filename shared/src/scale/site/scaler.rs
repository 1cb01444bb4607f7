//! One autoscaled service, as one gateway knows it.

use std::collections::VecDeque;
use std::time::Duration;

use super::steering::Steering;
use super::{Account, Autoscale, Hindrance, Lesson, Meter, Note, Served, Sizing, Standing};
use crate::clock::Clock;
use crate::models::Advisor;
use crate::trust::GatewayId;
use crate::units::{Millicores, Time};
use crate::wire::{Audience, Usage};

const MOST_STEPS: usize = 20;
/// A limit is lifted to the maximum after so many intervals with no word from a proposer.
const STALE: u32 = 4;
const OVERLOADED_PERMILLE: u16 = 500;

#[derive(Default)]
pub struct Scaler {
    meter: Meter,
    /// Whoever polled last, until it has been sent an alarm.
    poller: Option<GatewayId>,
    latest: Option<(Time, Sizing)>,
    changes: VecDeque<(Time, Sizing)>,
    pub lesson: Option<Lesson>,
    /// While this gateway is the proposer.
    steering: Option<Steering>,
    outbox: Vec<(Audience, Note)>,
}

impl Scaler {
    pub fn new(lesson: Option<Lesson>) -> Self {
        Self { lesson, ..Self::default() }
    }

    pub fn drain(&mut self) -> Vec<(Audience, Note)> {
        std::mem::take(&mut self.outbox)
    }

    fn lessons(&self) -> u64 {
        self.lesson.as_ref().map_or(0, |lesson| lesson.count)
    }

    /// True if it raised an alarm.
    pub fn measure(
        &mut self,
        spec: &Autoscale,
        elapsed: Duration,
        served: Option<Served>,
        replicas: &[Usage],
    ) -> bool {
        // Nobody has asked for it, and it would only blur the present.
        if self.meter.elapsed() > spec.interval * 2 {
            self.meter = Meter::default();
        }
        self.meter.add(elapsed, served, replicas);
        let is_slow = served
            .and_then(Served::mean_latency)
            .zip(spec.bounds.latency)
            .is_some_and(|(it, most)| it > most);
        let is_throttled = replicas.iter().any(|usage| usage.throttled_permille > Some(OVERLOADED_PERMILLE));
        let poller = self.poller.take_if(|_| (is_slow || is_throttled) && !spec.recommend);
        match &mut self.steering {
            Some(steering) if poller.is_some() => steering.alarm(),
            _ => self.outbox.extend(poller.map(|poller| (Audience::One(poller), Note::Alarm))),
        }
        poller.is_some()
    }

    /// True if it could change a decision.
    pub fn hear(&mut self, from: GatewayId, note: Note, now: Time) -> bool {
        match note {
            Note::Poll { round, lessons } => {
                let lesson = self.lesson.clone().filter(|lesson| lesson.count > lessons);
                let meter = self.read(from);
                self.outbox.push((Audience::One(from), Note::Reading { round, meter, lesson }));
                false
            }
            Note::Reading { round, meter, lesson } => {
                let is_newer = self.learn(lesson);
                let Some(steering) = &mut self.steering else { return false };
                self.lesson.iter().filter(|_| is_newer).for_each(|lesson| steering.resume(lesson));
                steering.take_reading(from, round, meter);
                true
            }
            Note::Alarm => self.steering.as_mut().map(Steering::alarm).is_some(),
            // A rival's word gives way to our own until one of us steps down.
            Note::Sized { .. } if self.steering.is_some() => false,
            Note::Sized { sizing, lesson } => self.learn(lesson) | self.note(sizing, now),
        }
    }

    fn read(&mut self, poller: GatewayId) -> Meter {
        self.poller = Some(poller);
        std::mem::take(&mut self.meter)
    }

    fn learn(&mut self, lesson: Option<Lesson>) -> bool {
        let newer = lesson.filter(|lesson| lesson.count > self.lessons());
        newer.map(|lesson| self.lesson = Some(lesson)).is_some()
    }

    /// True if the size is news.
    fn note(&mut self, sizing: Sizing, now: Time) -> bool {
        let is_news = self.latest.as_ref().is_none_or(|(_, latest)| latest.to != sizing.to);
        if is_news && sizing.from != sizing.to {
            self.changes.truncate(MOST_STEPS - 1);
            self.changes.push_front((now, sizing.clone()));
        }
        self.latest = Some((now, sizing));
        is_news
    }

    /// A replica that is cut off from the controller is not left with less than it may need.
    pub fn cpu(&mut self, spec: &Autoscale, clock: &Clock) -> Millicores {
        self.latest.take_if(|(heard, _)| clock.reached(*heard + spec.interval * STALE));
        self.latest.as_ref().map_or(spec.bounds.max_cpu, |(_, sizing)| spec.bounds.clamp(sizing.to).cpu)
    }

    pub fn step_down(&mut self) {
        self.steering = None;
    }

    /// The proposer's work. Returns the replicas that the plan should ask for, if that has changed.
    pub fn steer(
        &mut self,
        (spec, standing): (&Autoscale, &Standing),
        me: GatewayId,
        advisor: &Advisor,
        clock: &Clock,
    ) -> Option<u32> {
        let mut steering =
            self.steering.take().unwrap_or_else(|| Steering::new(self.lesson.as_ref(), clock.now));
        if steering.begin_poll(spec, standing, clock) {
            let poll = Note::Poll { round: steering.round, lessons: self.lessons() };
            let others = standing.gateways.iter().filter(|gateway| **gateway != me);
            self.outbox.extend(others.map(|gateway| (Audience::One(*gateway), poll.clone())));
            steering.take_reading(me, steering.round, self.read(me));
        }
        let cpu =
            if spec.recommend { standing.cpu_limit.unwrap_or(standing.cores) } else { self.cpu(spec, clock) };
        let sizing = steering.tick((spec, standing), cpu, advisor, clock);
        let lesson = sizing.as_ref().and_then(|_| steering.lesson(self.lessons()));
        self.steering = Some(steering);
        let sizing = sizing?;
        self.outbox.push((Audience::All, Note::Sized { sizing: sizing.clone(), lesson: lesson.clone() }));
        self.learn(lesson);
        // A wish that has no room stays in the plan while the load lasts, or each tick would make and drop it.
        let is_held = match sizing.hindrance {
            Some(Hindrance::NoRoom) => sizing.to.replicas >= standing.seated && !is_calm(&sizing, spec),
            hindrance => hindrance.is_some() || spec.recommend,
        };
        let replicas = sizing.to.replicas.max(spec.bounds.min_replicas);
        self.note(sizing, clock.now);
        (!is_held && replicas != standing.wanted).then_some(replicas)
    }

    /// `None` on any gateway but the proposer.
    pub fn account(&self, now: Time) -> Option<Account> {
        self.steering.as_ref()?;
        let latest = self.latest.iter().filter(|latest| self.changes.front() != Some(latest));
        let steps =
            self.changes.iter().rev().chain(latest).map(|(when, sizing)| (now - *when, sizing.clone()));
        Some(Account { steps: steps.collect(), lessons: self.lessons() })
    }
}

/// The replicas use under a quarter of what they could have.
fn is_calm(sizing: &Sizing, spec: &Autoscale) -> bool {
    sizing.cpu_used.is_some_and(|used| used.0 / sizing.to.replicas.max(1) < spec.bounds.max_cpu.0 / 4)
}
