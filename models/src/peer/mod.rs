//! Peer pods, after Hayat, Schranz and Cannelli, "Neural Network-Enhanced Self-Organization for
//! Efficient Resource Allocation in Distributed Edge Computing Environments".

pub mod agreement;
pub mod gateway;
pub mod policy;
pub mod training;
pub mod workload;

use anyhow::{Result, ensure};
use covey_inference::Models;

use crate::report::{self, Report};
use crate::seed::{self, Purpose};
use policy::Policy;
use workload::Episode;

/// The paper's heavy load.
pub const DEFAULT_RATE: f64 = 0.8;
const EPISODES: usize = 3;

/// Runs every policy on the same episodes. Those that need a model get the shipped one.
pub fn evaluate(seed: u64, rate: f64) -> Result<Report> {
    ensure!(rate > 0.0 && rate.is_finite(), "the rate must be a number above 0, such as 0.8, not {rate}");
    let mut random = seed::random(seed, Purpose::Evaluation);
    let episodes: Vec<_> = (0..EPISODES).map(|_| Episode::draw(rate, workload::STEPS, &mut random)).collect();
    let models = Models::default();

    let policies = Policy::ALL.map(|(name, policy)| {
        let runs: Vec<_> = episodes.iter().map(|episode| policy.run(episode, &models).metrics()).collect();
        (name.to_owned(), report::mean(&runs))
    });
    let scenario =
        format!("peer: rate {rate}, seed {seed}, mean of {EPISODES} episodes of {} steps", workload::STEPS);
    Ok(Report { scenario, policies: policies.into() })
}
