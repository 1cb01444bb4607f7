//! Generated loads. Each draws its own mix of a daily cycle, drift, shifts, surges, bursts and noise.

use std::f64::consts::TAU;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_distr::{Exp1, Poisson, StandardNormal};

use crate::seed::Random;

/// In ticks.
pub const DAY: usize = 5760;
/// The requests a second of the busiest tick.
pub const PEAK: f64 = 1500.0;

pub fn scaled_to_peak(load: &[f64]) -> Vec<f32> {
    let peak = load.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    load.iter().map(|rate| (rate / peak * PEAK) as f32).collect()
}

/// A rate for each tick.
pub fn draw(ticks: usize, random: &mut Random) -> Vec<f32> {
    type Shape = fn(&mut [f64], &mut Random);
    let shapes: [(f64, Shape); 8] = [
        (0.7, daily_cycle),
        (0.8, drift),
        (0.3, shifts),
        (0.4, surges),
        (0.25, bursts),
        (0.8, jitter),
        (0.15, outages),
        (1.0, counted),
    ];
    let mut load = vec![1.0; ticks];
    for (chance, shape) in shapes {
        if random.random_bool(chance) {
            shape(&mut load, random);
        }
    }
    if random.random_bool(0.2) {
        batched(&mut load, random);
    }
    scaled_to_peak(&load)
}

/// Uniform on a log scale.
pub fn between(low: f64, high: f64, random: &mut Random) -> f64 {
    random.random_range(low.ln()..high.ln()).exp()
}

fn normal(random: &mut Random) -> f64 {
    random.sample(StandardNormal)
}

/// A whole number of ticks, about `mean`.
fn lasting(mean: f64, random: &mut Random) -> usize {
    (mean * random.sample::<f64, _>(Exp1)).ceil().max(1.0) as usize
}

/// Multiplies stretch after stretch of the load. `next` gives a stretch's ticks and factor.
fn in_stretches(mut load: &mut [f64], mut next: impl FnMut() -> (usize, f64)) {
    while !load.is_empty() {
        let (ticks, factor) = next();
        let (stretch, rest) = load.split_at_mut(ticks.min(load.len()));
        stretch.iter_mut().for_each(|rate| *rate *= factor);
        load = rest;
    }
}

fn daily_cycle(load: &mut [f64], random: &mut Random) {
    let [(depth, phase), (half_depth, half_phase)] =
        [1.2, 0.4].map(|most| (random.random_range(0.0..most), random.random_range(0.0..TAU)));
    for (at, rate) in load.iter_mut().enumerate() {
        let angle = TAU * at as f64 / DAY as f64;
        *rate *= (depth * (angle + phase).sin() + half_depth * (2.0 * angle + half_phase).sin()).exp();
    }
}

/// Log-normal noise that remembers about `memory` ticks.
fn wander(load: &mut [f64], deviation: f64, memory: f64, random: &mut Random) {
    let kept = (-1.0 / memory).exp();
    let mut state = normal(random);
    for rate in load {
        state = kept * state + (1.0 - kept * kept).sqrt() * normal(random);
        *rate *= (deviation * state).exp();
    }
}

fn drift(load: &mut [f64], random: &mut Random) {
    wander(load, between(0.05, 0.6, random), between(15.0, 1000.0, random), random);
}

fn jitter(load: &mut [f64], random: &mut Random) {
    wander(load, between(0.01, 0.4, random), between(0.2, 4.0, random), random);
}

/// Clients come and go in groups.
fn shifts(load: &mut [f64], random: &mut Random) {
    let (mean, deviation) = (between(40.0, 1500.0, random), between(0.15, 1.0, random));
    in_stretches(load, || (lasting(mean, random), (deviation * normal(random)).exp()));
}

/// A crowd gathers, stays and leaves.
fn surges(load: &mut [f64], random: &mut Random) {
    let gap = between(300.0, 4000.0, random);
    let mut start = lasting(gap, random);
    while start < load.len() {
        let (height, rise) = (between(0.3, 9.0, random), between(1.0, 200.0, random));
        let (stay, fall) = (rise * between(0.3, 4.0, random), rise * between(0.3, 3.0, random));
        for (at, rate) in load[start..].iter_mut().enumerate() {
            let grown = (at as f64 / rise).min(1.0);
            let left = (-(at as f64 - rise - stay).max(0.0) / fall).exp();
            *rate *= 1.0 + height * grown * grown * (3.0 - 2.0 * grown) * left;
        }
        start += (rise + stay + fall) as usize + lasting(gap, random);
    }
}

/// Short spells of work, with little or nothing between them.
fn bursts(load: &mut [f64], random: &mut Random) {
    let (on, off) = (between(0.7, 12.0, random), between(1.5, 60.0, random));
    let quiet = if random.random_bool(0.3) { 0.0 } else { between(0.02, 0.6, random) };
    let (deviation, ragged) = (random.random_range(0.1..0.7), random.random_range(0.0..0.6));
    let mut factors = vec![1.0; load.len()];
    let mut is_on = random.random_bool(0.5);
    in_stretches(&mut factors, || {
        is_on = !is_on;
        let height = (deviation * normal(random)).exp();
        if is_on { (lasting(on, random), height) } else { (lasting(off, random), 0.0) }
    });
    wander(&mut factors, ragged, 1.0, random);
    load.iter_mut().zip(factors).for_each(|(rate, factor)| *rate *= quiet + factor);
}

fn outages(load: &mut [f64], random: &mut Random) {
    let mut is_up = false;
    in_stretches(load, || {
        is_up = !is_up;
        if is_up {
            (lasting(1500.0, random), 1.0)
        } else {
            (lasting(between(2.0, 200.0, random), random), 0.0)
        }
    });
}

/// Arrivals are whole and random, so the fewer there are, the noisier the rate.
fn counted(load: &mut [f64], random: &mut Random) {
    let mean = load.iter().sum::<f64>() / load.len() as f64;
    let scale = between(3.0, 10_000.0, random) / mean;
    for rate in load {
        *rate = Poisson::new(*rate * scale).map_or(0.0, |arrivals| random.sample(arrivals));
    }
}

/// A sender that buffers, and passes each batch on at an even pace.
fn batched(load: &mut [f64], random: &mut Random) {
    for batch in load.chunks_mut([2, 3, 4, 6].choose(random).copied().unwrap_or(1)) {
        batch.fill(batch.iter().sum::<f64>() / batch.len() as f64);
    }
}
