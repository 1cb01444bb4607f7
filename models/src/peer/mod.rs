//! Peer pods, after Hayat, Schranz and Cannelli, "Neural Network-Enhanced Self-Organization for
//! Efficient Resource Allocation in Distributed Edge Computing Environments".

pub mod agreement;
pub mod gateway;
pub mod policy;
pub mod training;
pub mod workload;

use anyhow::{Result, ensure};

use crate::Evaluation;
use crate::report::Report;
use crate::seed::{self, Purpose};
use policy::Policy;
pub use training::train;
use workload::Episode;

/// The paper's heavy load.
pub const DEFAULT_RATE: f64 = 0.8;
const EPISODES: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// The nominal number of pods that arrive in a step
    #[arg(long, value_name = "R", default_value_t = DEFAULT_RATE, allow_negative_numbers = true)]
    pub rate: f64,
}

/// Runs every policy on the same episodes. Those that need a model get the shipped one.
pub fn evaluate(
    &Evaluation { seed, trace, advisor, .. }: &Evaluation,
    &Options { rate }: &Options,
) -> Result<Report> {
    ensure!(
        trace.is_none(),
        "peer takes no trace, because it runs on generated pods\n  help: vary them with --seed and --rate"
    );
    ensure!(rate > 0.0 && rate.is_finite(), "the rate must be a number above 0, such as 0.8, not {rate}");
    let mut random = seed::random(seed, Purpose::Evaluation);
    let episodes: Vec<_> = (0..EPISODES).map(|_| Episode::draw(rate, workload::STEPS, &mut random)).collect();

    let policies = Policy::ALL.map(|(name, policy)| {
        let runs: Vec<_> = episodes.iter().map(|episode| policy.run(episode, advisor).metrics()).collect();
        (name.to_owned(), runs)
    });
    let scenario =
        format!("peer: rate {rate}, seed {seed}, mean of {EPISODES} episodes of {} steps", workload::STEPS);
    Ok(Report { scenario, policies: policies.into(), remarks: Vec::new() })
}
