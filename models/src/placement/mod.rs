//! The choice of a gateway, after Cui, Tang, Lou, Jia and Zhao, "Latency-Aware Container Scheduling in Edge
//! Cluster Upgrades: A Deep Reinforcement Learning Approach" (OCS).

pub mod catalogue;
pub mod comparison;
pub mod learning;
pub mod records;
mod replay;
pub mod rules;
pub mod scenario;
pub mod site;
mod sweeps;
mod training;

use anyhow::{Result, ensure};

use crate::Evaluation;
use crate::report::Report;
use scenario::{MBIT, REFERENCE_GHZ, Scenario, Spread};
pub use sweeps::plots;
pub use training::train;

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Options {
    /// The size of the site [default: 15]
    #[arg(long, value_name = "N", conflicts_with = "records", value_parser = clap::value_parser!(u16).range(2..=250))]
    pub gateways: Option<u16>,
    /// In each episode [default: 450, which last one round of upgrades]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    pub tasks: Option<u16>,
    /// The mean rate of a gateway's link, in Mbit/s [default: 150]
    #[arg(long, value_name = "MBIT", conflicts_with = "records", value_parser = clap::value_parser!(u16).range(10..=10_000))]
    pub bandwidth: Option<u16>,
    /// The mean CPU frequency, in GHz [default: 25, at which a task takes 10 s]
    #[arg(long, value_name = "GHZ", conflicts_with = "records", value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub frequency: Option<u16>,
    /// How many episodes to average [default: 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub episodes: Option<u16>,
    /// With a catalogue of images as the trace, ask for each as often as it was pulled
    #[arg(long, requires = "trace")]
    pub by_pulls: bool,
}

impl Options {
    fn vary(&self, scenario: Scenario) -> Scenario {
        let link = self.bandwidth.map(|mean| Spread::around(f64::from(mean) * MBIT, 1.0 / 3.0));
        let speed = self.frequency.map(|mean| Spread::around(f64::from(mean) / REFERENCE_GHZ, 0.4));
        Scenario {
            gateways: self.gateways.map_or(scenario.gateways, usize::from),
            tasks: self.tasks.map_or(scenario.tasks, usize::from),
            link: link.unwrap_or(scenario.link),
            speed: speed.unwrap_or(scenario.speed),
            ..scenario
        }
    }
}

pub fn evaluate(
    &Evaluation { seed, trace, advisor, records }: &Evaluation,
    options: &Options,
) -> Result<Report> {
    let mut scenario =
        options.vary(if records.is_empty() { Scenario::default() } else { records::fit(records)? });
    ensure!(
        scenario.gateways <= 250,
        "the records are of {} gateways, and at most 250 are simulated",
        scenario.gateways
    );
    let mut source = String::new();
    if let Some(path) = trace {
        replay::apply(&mut scenario, path, options.by_pulls)?;
        source = format!(" with {}", path.display());
    } else if !records.is_empty() {
        source = format!(" fitted to {} decisions", records.len());
    }
    let (episodes, Scenario { gateways, tasks, rate, .. }) = (options.episodes.unwrap_or(100), &scenario);
    let report = comparison::compare(&scenario, episodes.into(), seed, advisor)?;
    Ok(Report {
        scenario: format!(
            "placement{source}: {gateways} gateways, {rate:.2} tasks/s, seed {seed}, mean of {episodes} episodes of \
             {tasks} tasks; latencies in seconds"
        ),
        remarks: comparison::verdict(&report)?,
        ..report
    })
}
