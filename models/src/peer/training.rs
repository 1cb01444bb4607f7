//! Trains the model on what each choice turned out to cost later guests.

use anyhow::{Result, ensure};
use candle_nn::loss;
use covey_shared::models::Advisor;
use covey_shared::slack::peer::{AMOUNTS, FEATURES, Fitness, choose_peer, features, steps};
use rand::RngExt;
use rand::seq::index;

use super::market::{Market, Play};
use super::policy::Policy;
use super::workload::{self, Episode};
use super::{DEFAULT_RATE, imitation};
use crate::Training;
use crate::network::int8::Int8Mlp;
use crate::network::{self, train};
use crate::seed::{self, Purpose, Random};

const WIDTHS: [usize; 3] = [48, 24, 1];
/// Of each kind of market.
const EXAMPLES: usize = 500_000;
const EPOCHS: usize = 8;
/// How many hosts are tried for one guest.
const TRIED: usize = 8;
/// The cost, in guests, of a guest of mean size that spends its whole life past its host's end, in room that
/// rigid pods wait for. Less seats more pairs, at their expense.
const OVERHANG: f32 = 0.19;
/// Where slack is plentiful no choice costs anything. The tighter fit then wins by this.
const LOOSENESS: f32 = 0.2;
const CALIBRATION_ROWS: usize = 20_000;
const CHECK_ROWS: usize = 30;
const VALIDATION_EPISODES: u32 = 10;
const VALIDATION_MARKETS: usize = 300;

type Example = train::Example<FEATURES, 1>;

pub fn train(training @ &Training { seed, folder, progress, records }: &Training) -> Result<()> {
    ensure!(records.is_empty(), "peer takes no records, because it learns from generated pods");
    imitation::train(training)?;
    let mut random = seed::random(seed, Purpose::Training);
    let mut examples = Vec::new();
    while examples.len() < EXAMPLES {
        try_choices(&Market::paper(random.random_range(0.3..1.0), &mut random), &mut examples, &mut random);
    }
    progress(format!("peer: played {EXAMPLES} choices among the paper's pods, from seed {seed}"));
    while examples.len() < 2 * EXAMPLES {
        try_choices(&Market::real(&mut random), &mut examples, &mut random);
    }
    progress(format!("peer: played {EXAMPLES} choices among pods of real sizes"));
    let float = train::fit(&mut examples, &WIDTHS, loss::mse, EPOCHS, &mut random, |epoch, loss| {
        progress(format!("epoch {epoch}/{EPOCHS}: RMS error {:.4}", loss.sqrt()));
    })?;

    let inputs: Vec<_> = examples.iter().take(CALIBRATION_ROWS).map(|&(input, _)| input).collect();
    let int8 = Int8Mlp::quantise(&float, &inputs);
    progress(format!("rule:  {}", validate(&Advisor::rules_only(), seed)));
    progress(format!("float: {}", validate(&Advisor::new(float), seed)));
    progress(format!("int8:  {}", validate(&Advisor::new(int8.clone()), seed)));

    let check_inputs = [&[[0.0; FEATURES], [1.0; FEATURES]], &inputs[..CHECK_ROWS]].concat();
    network::ship(&int8, "peer", &check_inputs, folder)
}

/// A choice's cost is how many fewer guests are seated afterwards than if this one had been turned away.
/// Both futures hold the same pods, so most of their luck cancels.
fn try_choices(market: &Market, examples: &mut Vec<Example>, random: &mut Random) {
    let mut play = market.open();
    let seated_after = |play: &Play, place| {
        let mut play = play.clone();
        play.play(place);
        (0..market.lookahead()).for_each(|_| play.play(play.tightest()));
        play.seated
    };
    while let Some((guest, places, hosts)) = play.offer().filter(|_| play.turns_left() > market.lookahead()) {
        if hosts.len() > 1 {
            let (without, weight) = (seated_after(&play, None), market.weight(&guest));
            for at in index::sample(random, hosts.len(), TRIED.min(hosts.len())) {
                let (host, displaced) = (&hosts[at], without + 1 - seated_after(&play, Some(places[at])));
                let overhang = (1.0 - steps(host.remaining) / steps(guest.life)).max(0.0);
                let looseness = AMOUNTS.squeeze(Fitness::exact(&guest, host).spare);
                let cost = displaced as f32 + OVERHANG * weight * overhang + LOOSENESS * looseness;
                examples.push((features(&guest, host, &hosts), [cost]));
            }
        }
        play.play(play.tightest());
    }
}

/// The guests that keep a seat in `markets` of real sizes, and how often one had to move.
pub fn on_real_sizes(model: &Advisor, markets: usize, random: &mut Random) -> (i32, u32) {
    let (mut seated, mut moves) = (0, 0);
    for market in (0..markets).map(|_| Market::real(random)) {
        let mut play = market.open();
        while let Some((guest, places, hosts)) = play.offer() {
            play.play(choose_peer(&guest, &hosts, model).map(|choice| places[choice.host]));
        }
        (seated, moves) = (seated + play.seated, moves + play.moves);
    }
    (seated, moves)
}

fn validate(model: &Advisor, seed: u64) -> String {
    let mut random = seed::random(seed, Purpose::Validation);
    let mut run = |_| Policy::COVEY.run(&Episode::draw(DEFAULT_RATE, workload::STEPS, &mut random), model);
    let pairs = (0..VALIDATION_EPISODES).map(|episode| run(episode).pairs).sum::<u32>() / VALIDATION_EPISODES;
    let (seated, moves) = on_real_sizes(model, VALIDATION_MARKETS, &mut random);
    format!("{pairs} pairs at rate {DEFAULT_RATE}; of real sizes, {seated} guests seated and {moves} moves")
}
