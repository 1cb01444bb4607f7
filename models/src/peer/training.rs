//! Trains the paper's 64-32 network to imitate the exact fitness.

use anyhow::Result;
use candle_nn::loss;
use covey_shared::models::Advisor;
use covey_shared::slack::peer::{Fitness, Guest, Host, features};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::agreement::{self, Agreement};
use super::policy::Policy;
use super::workload::{self, Episode};
use super::{DEFAULT_RATE, gateway};
use crate::Training;
use crate::network::int8::Int8Mlp;
use crate::network::{self, train};
use crate::seed::{self, Purpose, Random};

const HIDDEN: [usize; 2] = [64, 32];
const EXAMPLES: usize = 120_000;
const EPOCHS: usize = 20;
const CALIBRATION_ROWS: usize = 20_000;
const CHECK_ROWS: usize = 30;
const VALIDATION_DECISIONS: u32 = 5000;

type Example = train::Example<6, 2>;

pub fn train(&Training { seed, folder, progress, .. }: &Training) -> Result<()> {
    let mut random = seed::random(seed, Purpose::Training);
    progress(format!("peer: drawing {EXAMPLES} pairs of pods from seed {seed}"));
    let mut examples = examples(EXAMPLES, &mut random);
    let float = train::fit(
        &mut examples,
        &[&HIDDEN[..], &[2]].concat(),
        loss::mse,
        EPOCHS,
        &mut random,
        |epoch, loss| {
            progress(format!("epoch {epoch:2}/{EPOCHS}: RMS error {:.5}", loss.sqrt()));
        },
    )?;

    let inputs: Vec<_> = examples.iter().take(CALIBRATION_ROWS).map(|&(input, _)| input).collect();
    let int8 = Int8Mlp::quantise(&float, &inputs);
    progress(format!("float: {}", validate(&Advisor::new(float), seed)));
    progress(format!("int8:  {}", validate(&Advisor::new(int8.clone()), seed)));

    let check_inputs = [&[[0.0; 6], [1.0; 6]], &inputs[..CHECK_ROWS]].concat();
    network::ship(&int8, "peer", &check_inputs, folder)
}

/// Pairs that fit: half met in the paper's simulator, half of real sizes.
fn examples(count: usize, random: &mut Random) -> Vec<Example> {
    let mut examples = Vec::new();
    while examples.len() < count / 2 {
        let episode = Episode::draw(random.random_range(0.2..1.0), workload::STEPS, random);
        gateway::simulate(&episode, &mut |guest, running, dice| {
            let fitting: Vec<_> = running.iter().filter(|pod| guest.demand.fits_in(pod.host.slack)).collect();
            examples.extend(fitting.sample(random, 4).map(|pod| example(guest, &pod.host)));
            Policy::RULE.propose(guest, running, &Advisor::rules_only(), dice)
        });
    }
    examples.truncate(count / 2);
    while examples.len() < count {
        let (guest, hosts) = agreement::draw_decision(random);
        examples.extend(hosts.iter().map(|host| example(&guest, host)));
    }
    examples.truncate(count);
    examples
}

fn example(guest: &Guest, host: &Host) -> Example {
    (features(guest, host), Fitness::exact(guest, host).to_output())
}

fn validate(model: &Advisor, seed: u64) -> String {
    let mut random = seed::random(seed, Purpose::Validation);
    let pairs = Policy::COVEY.run(&Episode::draw(DEFAULT_RATE, workload::STEPS, &mut random), model).pairs;
    let agreement = Agreement::measure(model, VALIDATION_DECISIONS, &mut random);
    format!("{pairs} pairs at rate {DEFAULT_RATE}; on real sizes, {agreement}")
}
