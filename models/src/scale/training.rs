//! Trains the forecaster: quantiles of the highest load over the next ticks, by the pinball loss.

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use covey_shared::models::{Advisor, Networks, Task};
use covey_shared::scale::forecast::{TAILS, plain_rule};
use covey_shared::scale::history::{FARTHEST, FEATURES, History};
use rand::RngExt;

use super::simulator::{Outcome, Scenario};
use super::workload::{self, DAY, PEAK, between};
use super::{Signals, covey, mean};
use crate::Training;
use crate::network::int8::Int8Mlp;
use crate::network::{self, train};
use crate::seed::{self, Purpose, Random};

const WIDTHS: [usize; 3] = [48, 32, TAILS.len()];
const EXAMPLES: usize = 800_000;
const EPOCHS: usize = 10;
const EPISODE_TICKS: usize = 2000;
const CALIBRATION_ROWS: usize = 50_000;
const CHECK_ROWS: usize = 14;
const VALIDATION_EXAMPLES: usize = 100_000;
const VALIDATION_DAYS: usize = 24;

type Example = train::Example<FEATURES, 1>;

pub fn train(&Training { seed, folder, progress, records }: &Training) -> Result<()> {
    ensure!(records.is_empty(), "scale takes no records: each service's controller learns online instead");
    let mut random = seed::random(seed, Purpose::Training);
    progress(format!("scale: drawing {EXAMPLES} moments of generated loads from seed {seed}"));
    let mut examples = moments(EXAMPLES, &mut random, example);
    let tails = Tensor::new(&TAILS, &Device::Cpu)?;
    let weights = Tensor::new(&TAILS.map(weight), &Device::Cpu)?;
    let loss = |outputs: &Tensor, peaks: &Tensor| {
        let short = peaks.broadcast_sub(outputs)?;
        (short.relu()? - short.broadcast_mul(&tails)?)?.broadcast_mul(&weights)?.mean_all()
    };
    let float = train::fit(&mut examples, &WIDTHS, loss, EPOCHS, &mut random, |epoch, loss| {
        progress(format!("epoch {epoch:2}/{EPOCHS}: pinball loss {loss:.5}"));
    })?;

    let inputs: Vec<_> = examples.iter().take(CALIBRATION_ROWS).map(|&(input, _)| input).collect();
    let int8 = Int8Mlp::quantise(&float, &inputs);
    let by_rule =
        |history: &History, ahead| plain_rule(history, ahead).map(|load| history.encode(load)).into();
    progress(format!("rule:  {}", validate(by_rule, &Advisor::rules_only(), seed)));
    progress(format!("float: {}", validate(asking(&float), &Advisor::new(float.clone()), seed)));
    progress(format!("int8:  {}", validate(asking(&int8), &Advisor::new(int8.clone()), seed)));

    let check_inputs = [&[[0.0; FEATURES], [1.0; FEATURES]], &inputs[..CHECK_ROWS]].concat();
    network::ship(&int8, "scale", &check_inputs, folder)
}

/// Far quantiles have small losses, and would otherwise be learnt last.
fn weight(tail: f32) -> f32 {
    tail.sqrt().recip()
}

fn example(history: &History, ahead: f32, peak: f32) -> Example {
    (history.features(ahead), [history.encode(peak)])
}

/// Maps `count` moments: a history, a number of ticks, and the highest load in them.
fn moments<T>(count: usize, random: &mut Random, map: impl Fn(&History, f32, f32) -> T) -> Vec<T> {
    let mut moments = Vec::new();
    while moments.len() < count {
        let cores = (between(0.3, 30.0, random) / PEAK) as f32;
        let ticks = between(200.0, 3.0 * EPISODE_TICKS as f64, random) as usize;
        let mut history = History::default();
        for coming in workload::draw(ticks, random).windows(1 + FARTHEST as usize) {
            history.record(coming[0] * cores, 1.0);
            // The first minutes are few, and matter as much.
            if random.random_bool(if history.age() < 20.0 { 0.4 } else { 0.1 }) {
                let far = between(2.0, f64::from(FARTHEST) + 1.0, random) as usize;
                let ahead = if random.random_bool(0.5) { 1 } else { far.min(FARTHEST as usize) };
                let peak = coming[1..=ahead].iter().copied().fold(0.0, f32::max);
                moments.push(map(&history, ahead as f32, peak * cores));
            }
        }
    }
    moments.truncate(count);
    moments
}

fn asking(model: &impl Networks) -> impl Fn(&History, f32) -> Vec<f32> {
    |history, ahead| model.run(Task::Scale, &history.features(ahead), FEATURES).unwrap_or_default()
}

fn validate(forecast: impl Fn(&History, f32) -> Vec<f32>, advisor: &Advisor, seed: u64) -> String {
    let mut random = seed::random(seed, Purpose::Validation);
    let losses = moments(VALIDATION_EXAMPLES, &mut random, |history, ahead, peak| {
        let losses = forecast(history, ahead).into_iter().zip(TAILS).map(|(quantile, tail)| {
            let short = history.encode(peak) - quantile;
            f64::from((short.max(0.0) - tail * short) * weight(tail))
        });
        losses.sum::<f64>() / TAILS.len() as f64
    });
    let run = |_| covey(&Scenario::default(), &workload::draw(DAY, &mut random), advisor, Signals::All);
    let days: Vec<_> = (0..VALIDATION_DAYS).map(run).collect();
    format!(
        "pinball loss {:.5}; over {VALIDATION_DAYS} unseen days, violations {:.5} and cpu {:.4}",
        mean(&losses, |&loss| loss),
        mean(&days, Outcome::violations),
        mean(&days, Outcome::cpu)
    )
}
