//! Trains the margins directly on their cost: what they keep back, and the price of a miss.

use std::cell::Cell;

use anyhow::{Result, ensure};
use candle_core::Tensor;
use covey_shared::models::Advisor;
use covey_shared::slack::forecast::features::{self, CENTRE, GRAIN, SHARES, WIDTH};
use covey_shared::slack::forecast::{BIN, LONGEST, PRICE, Pool};
use rand::RngExt;

use super::generator::{self, Dice};
use super::policy::{self, Truth};
use super::usage::AHEAD;
use super::{GROUP, means};
use crate::Training;
use crate::network::int8::Int8Mlp;
use crate::network::{self, train};
use crate::seed::{self, Purpose, Random};

const WIDTHS: [usize; 3] = [64, 32, 2];
const EXAMPLES: usize = 500_000;
/// The chance that a sample becomes an example. Neighbours are much alike.
const TAKEN: f64 = 0.07;
const EPOCHS: usize = 14;
/// Over how much of the output's scale a miss fades into a hit, in the first epoch and after the last.
const BLUR: (f64, f64) = (0.05, 0.01);
const CALIBRATION_ROWS: usize = 20_000;
const CHECK_ROWS: usize = 14;
const VALIDATION_GROUPS: usize = 32;

/// The targets are the outputs that would just have covered the rise in CPU and in memory.
type Example = train::Example<WIDTH, 2>;

pub fn train(&Training { seed, folder, progress, records }: &Training) -> Result<()> {
    ensure!(records.is_empty(), "slack takes no records, because each gateway calibrates it by itself");
    let mut random = seed::random(seed, Purpose::Training);
    let mut examples = Vec::new();
    for tenth in 1..=10 {
        while examples.len() < EXAMPLES / 10 * tenth {
            add_gateway(&mut examples, &mut random);
        }
        progress(format!("slack: drew {} forecasts from seed {seed}", examples.len()));
    }
    let blur = Cell::new(BLUR.0);
    let loss = |outputs: &Tensor, targets: &Tensor| cost(outputs, targets, blur.get());
    let float = train::fit(&mut examples, &WIDTHS, loss, EPOCHS, &mut random, |epoch, cost| {
        blur.set(BLUR.0 * (BLUR.1 / BLUR.0).powf(epoch as f64 / EPOCHS as f64));
        progress(format!("epoch {epoch:2}/{EPOCHS}: cost {cost:.4}"));
    })?;

    let inputs: Vec<_> = examples.iter().take(CALIBRATION_ROWS).map(|&(input, _)| input).collect();
    let int8 = Int8Mlp::quantise(&float, &inputs);
    progress(format!("float: {}", validate(&Advisor::new(float), seed)));
    progress(format!("int8:  {}", validate(&Advisor::new(int8.clone()), seed)));
    network::ship(&int8, "slack", &[&[[0.0; WIDTH], [1.0; WIDTH]], &inputs[..CHECK_ROWS]].concat(), folder)
}

/// Most have the default scenario's size and horizon. The rest have 1 to 30 pods, and any life.
fn add_gateway(examples: &mut Vec<Example>, random: &mut Random) {
    let pods = if random.random_bool(0.7) { GROUP } else { Dice(random).between(1.0, 31.0) as usize };
    let group = generator::draw(pods, random);
    group.replay(|at, pods| {
        let Some(pool) = random.random_bool(TAKEN).then(|| Pool::of(pods)).flatten() else { return };
        let any = Dice(random).between(1.0, LONGEST.div_duration_f64(BIN) + 1.0) as usize;
        let ahead = if random.random_bool(0.7) { AHEAD } else { any };
        if at + ahead < group.used.len() {
            let peak = group.shares(group.peak_after(at, ahead));
            let needed = [0, 1].map(|at| features::output(peak[at] as f32 - pool.now()[at]));
            examples.push((features::row(&pool, ahead), needed));
        }
    });
}

/// In misses. Either resource can miss, so a margin in one is worth less when the other will not hold.
fn cost(outputs: &Tensor, targets: &Tensor, blur: f64) -> candle_core::Result<Tensor> {
    let stretch = f64::from(SHARES.top.ln_1p());
    let margins = (outputs.affine(stretch, stretch * f64::from(CENTRE))?.exp()? * f64::from(GRAIN))?;
    let holds = ((outputs - targets)? * (0.5 / blur))?.tanh()?.affine(0.5, 0.5)?;
    let both = (holds.narrow(1, 0, 1)? * holds.narrow(1, 1, 1)?)?;
    ((margins.sum_keepdim(1)? / f64::from(PRICE))? - both)?.mean_all()? + 1.0
}

fn validate(model: &Advisor, seed: u64) -> String {
    let mut random = seed::random(seed, Purpose::Validation);
    let groups = (0..VALIDATION_GROUPS).map(|_| generator::draw(GROUP, &mut random));
    let scores: Vec<_> =
        groups.map(|group| Truth::new(&group).score(&policy::covey(&group, model, true))).collect();
    let [reclaimed, violations] = means(&scores);
    format!("reclaimed {reclaimed:.4}, violations {violations:.4}, on {VALIDATION_GROUPS} unseen groups")
}
