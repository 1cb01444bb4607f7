//! Peer pods, after Hayat, Schranz and Cannelli, "Neural Network-Enhanced Self-Organization for
//! Efficient Resource Allocation in Distributed Edge Computing Environments".

pub mod gateway;
pub mod imitation;
pub mod market;
pub mod policy;
pub mod training;
pub mod workload;

use anyhow::{Result, ensure};

use crate::Evaluation;
use crate::report::{Estimate, Metrics, Report};
use crate::seed::{self, Purpose};
use policy::Policy;
pub use training::train;
use workload::Episode;

/// The paper's heavy load.
pub const DEFAULT_RATE: f64 = 0.8;
/// The gain in pairs over `bottom-up` that covey aims for at that rate, which is twice the paper's.
const TARGET: f64 = 0.42;

#[derive(clap::Args)]
pub struct Options {
    /// The nominal number of pods that arrive in a step
    #[arg(long, value_name = "R", default_value_t = DEFAULT_RATE, allow_negative_numbers = true)]
    pub rate: f64,
    /// How many episodes to average
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub episodes: u16,
}

/// Runs every policy on the same episodes. Those that need a model get the shipped one.
pub fn evaluate(
    &Evaluation { seed, trace, advisor, records }: &Evaluation,
    &Options { rate, episodes: count }: &Options,
) -> Result<Report> {
    ensure!(
        trace.is_none(),
        "peer takes no trace, because it runs on generated pods\n  help: vary them with --seed and --rate"
    );
    ensure!(records.is_empty(), "peer takes no records, because it runs on generated pods");
    ensure!(rate > 0.0 && rate.is_finite(), "the rate must be a number above 0, such as 0.8, not {rate}");
    let mut random = seed::random(seed, Purpose::Evaluation);
    let episodes: Vec<_> = (0..count).map(|_| Episode::draw(rate, workload::STEPS, &mut random)).collect();

    let policies = Policy::ALL.map(|(name, policy)| {
        let runs: Vec<_> = episodes.iter().map(|episode| policy.run(episode, advisor).metrics()).collect();
        (name.to_owned(), runs)
    });
    let scenario =
        format!("peer: rate {rate}, seed {seed}, mean of {count} episodes of {} steps", workload::STEPS);
    let mut report = Report { scenario, policies: policies.into(), remarks: Vec::new() };
    report.remarks = remarks(&report, rate);
    Ok(report)
}

/// covey against others, episode by episode, which cancels the luck of the draw.
fn remarks(report: &Report, rate: f64) -> Vec<String> {
    let values = |policy: &str, metric: &str| -> Vec<f64> {
        let runs = report.policies.iter().filter(|(name, _)| name == policy).flat_map(|(_, runs)| runs);
        runs.flat_map(|run: &Metrics| run.iter().filter(|(name, _)| *name == metric)).map(|it| it.1).collect()
    };
    let paired = |other, metric, compare: fn(f64, f64) -> f64| {
        let pairs = values("covey", metric).into_iter().zip(values(other, metric));
        Estimate::of(&pairs.map(|(ours, theirs)| compare(ours, theirs)).collect::<Vec<_>>())
    };
    let remark = |other| {
        let gain = paired(other, "pairs", |ours, theirs| 100.0 * (ours - theirs) / theirs.max(1.0));
        let rigid = paired(other, "rigid_satisfied", |ours, theirs| ours - theirs);
        let verdict = match (
            other == "bottom-up" && rate == DEFAULT_RATE,
            gain.mean >= 100.0 * TARGET && rigid.mean >= 0.0,
        ) {
            (false, _) => String::new(),
            (true, met) => {
                format!("; {}% with no loss: {}", 100.0 * TARGET, if met { "met" } else { "missed" })
            }
        };
        format!("covey over {other}: pairs {gain} percent, rigid_satisfied {rigid}{verdict}")
    };
    ["bottom-up", "best", "rule", "soonest"].map(remark).into()
}
