//! Four days of a gateway's rigid pods. Until [`Pod::new`], amounts are shares of a reservation.

use std::f64::consts::TAU;

use rand::RngExt;
use rand_distr::{Exp1, StandardNormal};

use super::usage::{Group, Pod};
use crate::scale::workload::between;
use crate::seed::Random;

const DAY: usize = 288;
const SAMPLES: usize = 4 * DAY;
/// Of scheduled jobs, from a quarter of an hour to a day.
const PERIODS: [usize; 12] = [3, 6, 12, 12, 24, 48, 72, 144, DAY, DAY, DAY, DAY];

type Signal = Vec<f64>;

pub fn draw(pods: usize, random: &mut Random) -> Group {
    let dice = &mut Dice(random);
    let shared = Shared::draw(dice);
    Group::new((0..pods).map(|_| shared.pod(dice)).collect())
}

/// What the pods of a gateway have in common.
struct Shared {
    busy: f64,
    sunrise: f64,
    schedule: usize,
    /// Bursts that reach several pods at once.
    events: Signal,
    /// The share of pods that are workers on one queue of batches.
    workers: f64,
    batches: Signal,
}

impl Shared {
    fn draw(dice: &mut Dice) -> Self {
        let rate = dice.between(0.1, 3.0) / DAY as f64;
        let (height, length) = (dice.between(0.02, 0.3), dice.between(1.0, 8.0));
        Self {
            busy: dice.between(0.15, 1.5),
            sunrise: dice.0.random(),
            schedule: dice.0.random_range(0..DAY),
            events: dice.bursts(&[rate; SAMPLES], height, length),
            workers: dice.sometimes(0.35, 0.1, 1.0),
            batches: dice.batches(),
        }
    }

    fn pod(&self, dice: &mut Dice) -> Pod {
        let base = dice.between(0.005, 0.4) * self.busy;
        let activity = self.activity(base, dice);
        let batches = match (dice.0.random_bool(0.03), dice.0.random_bool(self.workers)) {
            (true, _) => dice.batches(),
            (false, true) => self.batches.clone(),
            (false, false) => vec![0.0; SAMPLES],
        };
        let (levels, noise, jitter) = (dice.levels(0.5), dice.noise(0.02, 0.4), dice.between(0.003, 0.1));
        let cpu =
            signal(|at| (base * levels[at] + activity[at]) * noise[at] + batches[at] * dice.factor(jitter));
        let memory = self.memory(&signal(|at| activity[at] + 0.4 * batches[at]), dice);
        Pod::new([dice.between(250.0, 3000.0), dice.between(128.0, 3072.0)], cpu.into_iter().zip(memory))
    }

    /// Daytime load, bursts of its own and of the gateway, and up to two scheduled jobs.
    fn activity(&self, base: f64, dice: &mut Dice) -> Signal {
        let phase = self.sunrise + 0.05 * dice.normal();
        let daylight = signal(|at| (TAU * (at as f64 / DAY as f64 + phase)).sin().max(0.0));
        let (rate, by_day, mood) = (dice.between(0.1, 15.0), dice.0.random_bool(0.5), dice.drift(0.97));
        let hours = |at: usize| if by_day { 0.2 + 2.5 * daylight[at] } else { 1.0 };
        let rates = signal(|at| rate / DAY as f64 * hours(at) * (mood[at] - 0.5).exp());
        let (height, length) = (dice.between(0.01, 0.5) * self.busy, dice.between(1.0, 12.0));
        let bursts = dice.bursts(&rates, height, length);
        let (daily, exposure) = (base * dice.sometimes(0.4, 0.3, 3.0), dice.sometimes(0.4, 0.3, 1.5));
        let [first, second] = [self.job(dice), self.job(dice)];
        signal(|at| daily * daylight[at] + bursts[at] + exposure * self.events[at] + first[at] + second[at])
    }

    fn job(&self, dice: &mut Dice) -> Signal {
        let period = PERIODS[dice.0.random_range(0..PERIODS.len())];
        let offset = if dice.0.random_bool(0.4) { self.schedule } else { dice.0.random_range(0..DAY) };
        let length = dice.between(1.0, 12.0).min(period as f64 / 3.0);
        let (height, jitter) = (dice.sometimes(0.45, 0.01, 0.7) * self.busy, dice.between(0.03, 0.4));
        signal(
            |at| if (((at + offset) % period) as f64) < length { height * dice.factor(jitter) } else { 0.0 },
        )
    }

    /// A heap that may leak until a restart, and a working set that follows the work and then fades.
    fn memory(&self, work: &[f64], dice: &mut Dice) -> Signal {
        let heap = dice.between(0.02, 0.6) * self.busy.sqrt();
        let (leak, uptime) = (dice.sometimes(0.25, 0.1, 0.8), dice.between(24.0, 1000.0));
        let (per_work, fade) = (dice.sometimes(0.7, 0.1, 1.5), dice.0.random_range(0.2..0.9));
        let (levels, noise, start) = (dice.levels(0.25), dice.noise(0.005, 0.25), dice.0.random::<f64>());
        let mut working = 0.0;
        signal(|at| {
            working = (per_work * work[at]).max(fade * working);
            (heap * levels[at] * (1.0 + leak * (at as f64 / uptime + start).fract()) + working) * noise[at]
        })
    }
}

fn signal(value: impl FnMut(usize) -> f64) -> Signal {
    (0..SAMPLES).map(value).collect()
}

pub struct Dice<'a>(pub &'a mut Random);

impl Dice<'_> {
    /// Uniform in the logarithm.
    pub fn between(&mut self, least: f64, most: f64) -> f64 {
        between(least, most, self.0)
    }

    fn sometimes(&mut self, chance: f64, least: f64, most: f64) -> f64 {
        if self.0.random_bool(chance) { self.between(least, most) } else { 0.0 }
    }

    fn normal(&mut self) -> f64 {
        self.0.sample(StandardNormal)
    }

    /// Log-normal, around 1.
    fn factor(&mut self, spread: f64) -> f64 {
        (spread * self.normal()).exp()
    }

    pub fn wait(&mut self, mean: f64) -> f64 {
        mean * self.0.sample::<f64, _>(Exp1)
    }

    /// Standard normal values, each correlated with the last.
    fn drift(&mut self, correlation: f64) -> Signal {
        let mut value = self.normal();
        signal(|_| {
            value = correlation * value + (1.0 - correlation * correlation).sqrt() * self.normal();
            value
        })
    }

    fn noise(&mut self, least: f64, most: f64) -> Signal {
        let (spread, correlation) = (self.between(least, most), self.0.random_range(0.0..0.95));
        self.drift(correlation).into_iter().map(|value| (spread * value).exp()).collect()
    }

    /// A factor that changes now and then, as with a new release.
    fn levels(&mut self, spread: f64) -> Signal {
        let (chance, mut level) = (self.between(0.05, 1.0) / DAY as f64, self.factor(spread));
        signal(|_| {
            if self.0.random_bool(chance) {
                level = self.factor(spread);
            }
            level
        })
    }

    fn bursts(&mut self, rates: &[f64], height: f64, length: f64) -> Signal {
        let mut sum = vec![0.0; SAMPLES];
        for (at, &rate) in rates.iter().enumerate() {
            if self.0.random::<f64>() < rate {
                let (height, length) = (height * self.factor(0.8), (length * self.factor(0.7)).max(1.0));
                sum.iter_mut().skip(at).take(length as usize).for_each(|value| *value += height);
            }
        }
        sum
    }

    /// Runs of heavy work, minutes to hours long, that come in clusters and without warning.
    fn batches(&mut self) -> Signal {
        let (pause, length, height) =
            (self.between(24.0, 400.0), self.between(0.45, 27.0), self.between(0.3, 1.5));
        let lead_in = self.0.random_range(0..200);
        let mut load = Vec::new();
        while load.len() < lead_in + SAMPLES {
            let pause = if load.is_empty() || self.0.random_bool(0.3) { pause } else { 8.0 };
            load.resize(load.len() + 1 + self.wait(pause) as usize, 0.0);
            let length = (length * self.factor(1.3)).clamp(1.0, SAMPLES as f64);
            load.resize(load.len() + length as usize, (height * self.factor(0.7)).min(1.0));
        }
        signal(|at| load[lead_in + at])
    }
}
