//! The paper's network, which imitates the exact fitness. It is a baseline, and no part of the agent.

use anyhow::Result;
use candle_nn::loss;
use covey_inference::Network;
use covey_shared::models::Advisor;
use covey_shared::slack::peer::{Fitness, Guest, Host, fittest, steps, units};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::gateway;
use super::policy::Policy;
use super::workload::{self, Episode};
use crate::Training;
use crate::network::int8::Int8Mlp;
use crate::network::{self, train};
use crate::seed::{self, Purpose};

const WIDTHS: [usize; 3] = [64, 32, 2];
const EXAMPLES: usize = 120_000;
const EPOCHS: usize = 10;
/// The most that an elastic pod demands or a rigid one leaves, in units, and the longest life, in steps.
const LARGEST: f32 = 6.0;
const LONGEST: f32 = 300.0;

thread_local! {
    static NETWORK: Option<Network> = Network::load(include_bytes!("../../peer-imitation.onnx")).ok();
}

/// The paper's six inputs, scaled from 0 to 1 in the same way for training and for use.
fn features(guest: &Guest, host: &Host) -> [f32; 6] {
    let [[cpu, memory], [slack_cpu, slack_memory]] =
        [guest.demand, host.slack].map(|amount| units(amount).map(|units| units / LARGEST));
    [cpu, memory, slack_cpu, slack_memory, steps(guest.life) / LONGEST, steps(host.remaining) / LONGEST]
}

/// Among `hosts`, which all have room.
pub fn choose(guest: &Guest, hosts: &[Host]) -> Option<usize> {
    let rows: Vec<_> = hosts.iter().map(|host| features(guest, host)).collect();
    let outputs = NETWORK.with(|network| network.as_ref()?.run(rows.as_flattened(), 6).ok())?;
    let fitness = |&[spare, mismatch]: &[f32; 2]| Fitness {
        spare: (spare * 2.0 * LARGEST).max(0.0),
        mismatch: mismatch * LONGEST,
    };
    fittest(outputs.as_chunks().0.iter().map(fitness).enumerate())
}

pub fn train(&Training { seed, folder, progress, .. }: &Training) -> Result<()> {
    let mut random = seed::random(seed, Purpose::Training);
    let mut examples = Vec::new();
    while examples.len() < EXAMPLES {
        let episode = Episode::draw(random.random_range(0.2..1.0), workload::STEPS, &mut random);
        gateway::simulate(&episode, &mut |guest, running, dice| {
            let roomy: Vec<_> = running.iter().filter(|pod| guest.demand.fits_in(pod.host.slack)).collect();
            examples.extend(roomy.sample(&mut random, 4).map(|pod| {
                let Fitness { spare, mismatch } = Fitness::exact(guest, &pod.host);
                (features(guest, &pod.host), [spare / (2.0 * LARGEST), mismatch / LONGEST])
            }));
            Policy::RULE.propose(guest, running, &Advisor::rules_only(), dice)
        });
    }
    examples.truncate(EXAMPLES);
    let float = train::fit(&mut examples, &WIDTHS, loss::mse, EPOCHS, &mut random, |epoch, loss| {
        progress(format!("the paper's network, epoch {epoch:2}/{EPOCHS}: RMS error {:.5}", loss.sqrt()));
    })?;
    let inputs: Vec<_> = examples.iter().map(|&(input, _)| input).collect();
    network::ship(&Int8Mlp::quantise(&float, &inputs), "peer-imitation", &inputs[..8], folder)
}
