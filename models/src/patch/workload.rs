//! Classifiers that are retrained now and then. The paper has no workload, so this one is synthetic.

use rand::RngExt;
use rand_distr::{Distribution, Exp1, StandardNormal};

use crate::seed::Random;

pub const MINUTES: u32 = 14 * 24 * 60;
const GROUP: usize = 4;
const OFTEN_MINUTES: f32 = 4.0 * 60.0;
const SELDOM_MINUTES: f32 = 72.0 * 60.0;

pub struct Classifier {
    pub accuracy: f32,
    pub bytes: f32,
    /// The share of it that one retraining changes.
    pub churn: f32,
    pub shares: [f32; 4],
    pub latency_ms: f32,
    pub execution_ms: f32,
    pub updates: Vec<Update>,
}

pub struct Update {
    pub minute: u32,
    pub accuracy: f32,
    /// What its maker measured.
    pub declared: f32,
    pub latency_ms: f32,
}

impl Classifier {
    /// A delta that skips versions is larger.
    pub fn patch_bytes(&self, versions: usize) -> f32 {
        self.bytes * (1.0 - (1.0 - self.churn).powi(versions as i32))
    }
}

/// Groups of four share their data. Half of their updates come together, within ten minutes.
pub fn draw(count: usize, random: &mut Random) -> Vec<Classifier> {
    let often = (count as f32 * 0.4).round() as usize;
    let mut classifiers = Vec::new();
    for (count, period) in [(often, OFTEN_MINUTES), (count - often, SELDOM_MINUTES)] {
        let mut shared = Vec::new();
        for member in 0..count {
            if member % GROUP == 0 {
                shared = arrivals(2.0 * period, random);
            }
            let mut minutes: Vec<_> =
                shared.iter().map(|minute| minute + random.random_range(0..10)).collect();
            minutes.extend(arrivals(2.0 * period, random));
            minutes.sort_unstable();
            classifiers.push(classifier(&minutes, random));
        }
    }
    classifiers
}

fn arrivals(mean_gap: f32, random: &mut Random) -> Vec<u32> {
    let times = Distribution::<f32>::sample_iter(Exp1, random).scan(0.0, |time, gap| {
        *time += gap * mean_gap;
        Some(*time as u32)
    });
    times.take_while(|minute| *minute < MINUTES).collect()
}

fn classifier(minutes: &[u32], random: &mut Random) -> Classifier {
    let normal = |random: &mut Random| random.sample::<f32, _>(StandardNormal);
    let (first, ceiling) = (random.random_range(0.70..0.85), random.random_range(0.92..0.99));
    let (latency_ms, mut accuracy) = (20.0 * (0.5 * normal(random)).exp(), first);
    let update = |minute: &u32| {
        let closed =
            (0.02 * normal(random).exp()).min(0.5) * if random.random_bool(0.1) { -0.5 } else { 1.0 };
        accuracy += (ceiling - accuracy) * closed;
        let (declared, latency_ms) =
            (accuracy + 0.002 * normal(random), latency_ms * (0.1 * normal(random)).exp());
        Update { minute: *minute, accuracy, declared, latency_ms }
    };
    Classifier {
        updates: minutes.iter().map(update).collect(),
        accuracy: first,
        bytes: 4e6 * normal(random).exp(),
        churn: random.random_range(0.2..0.9),
        shares: std::array::from_fn(|_| random.random_range(0.0..0.2)),
        latency_ms,
        execution_ms: 10.0 * (0.5 * normal(random)).exp(),
    }
}
