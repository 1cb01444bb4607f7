//! Rollouts, after Cui, Tang, Wu and Jia, "Layer-Aware Cost-Effective Container Updates With Edge-Cloud
//! Collaboration in Edge Computing" (LECU).

mod downloads;
pub mod lecu;
pub mod plots;
pub mod policy;
pub mod records;
pub mod scenario;
pub mod scheduler;
pub mod site;
mod training;
mod verdict;
pub mod workload;

use std::rc::Rc;

use anyhow::{Result, ensure};
use covey_shared::models::Advisor;

use crate::Evaluation;
use crate::report::{Metrics, Report};
use crate::seed::{self, Purpose};
use lecu::Lecu;
use scenario::{Episode, Mechanics, Scenario};
use site::{Method, Site};
pub use training::train;
use workload::Workload;

const MOST_GATEWAYS: usize = 250;
/// Fewer are drawn for a site larger than the default, since each takes longer and varies less.
const EPISODES: usize = 600;

#[derive(clap::Args, Default)]
pub struct Options {
    /// Share the uplink, fetch before switching and drain tasks, as the agent does
    #[arg(long, conflicts_with = "records")]
    pub drain: bool,
    /// The size of the site, from 1 to 250 [default: 15]
    #[arg(long, value_name = "N", conflicts_with = "records", value_parser = clap::value_parser!(u16).range(1..=MOST_GATEWAYS as i64))]
    pub gateways: Option<u16>,
    /// The number of rollouts, each on a site of its own [default: 600, and fewer on large sites]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(2..=10_000))]
    pub episodes: Option<u16>,
}

pub fn evaluate(
    &Evaluation { seed, trace, advisor, records }: &Evaluation,
    options: &Options,
) -> Result<Report> {
    ensure!(trace.is_none() || records.is_empty(), "rollout takes a trace or records, but not both");
    let mut scenario = if records.is_empty() { Scenario::default() } else { records::fit(records)? };
    scenario.gateways = options.gateways.map_or(scenario.gateways, usize::from);
    if options.drain {
        scenario.mechanics = Mechanics::DRAINING;
    }
    let workload = trace.map(Workload::read).transpose()?.unwrap_or_default();
    let count = options.episodes.map_or_else(|| episodes_for(&scenario, EPISODES), usize::from);
    let lecu = if records.is_empty() { Lecu::shipped(&scenario)? } else { None };

    let mut report = compare(&episodes(&scenario, &workload, count, seed), advisor, lecu.as_ref(), seed)?;
    let source = trace.map(|path| format!(", from {}", path.display())).unwrap_or_default();
    report.scenario = format!("rollout: {scenario}{source}; seed {seed}, mean of {count} rollouts");
    report.remarks = verdict::remarks(&report, scenario.mechanics == Mechanics::PAPER && records.is_empty());
    if lecu.is_none() {
        report.remarks.push("LECU is left out, because its network is tied to the default site.".into());
    }
    Ok(report)
}

/// Takes no longer than `usual` episodes of the default site, down to a handful.
fn episodes_for(scenario: &Scenario, usual: usize) -> usize {
    let size = (scenario.gateways as f64 / 15.0).max(1.0);
    ((usual as f64 / size.powf(1.5)) as usize).max(10)
}

pub fn episodes(scenario: &Scenario, workload: &Workload, count: usize, seed: u64) -> Vec<Rc<Episode>> {
    let random = &mut seed::random(seed, Purpose::Evaluation);
    (0..count).map(|_| scenario.draw(workload, random)).collect()
}

/// The figures of each episode.
pub fn play(episodes: &[Rc<Episode>], method: Method, mut policy: impl FnMut(&mut Site)) -> Vec<Metrics> {
    let play = |episode| {
        let mut site = Site::new(episode, method);
        policy(&mut site);
        site.metrics()
    };
    episodes.iter().map(play).collect()
}

/// Runs every policy on the same episodes.
fn compare(episodes: &[Rc<Episode>], advisor: &Advisor, lecu: Option<&Lecu>, seed: u64) -> Result<Report> {
    let mut policies = Vec::new();
    let mut add = |name: &str, method, policy: &mut dyn FnMut(&mut Site)| {
        policies.push((name.to_owned(), play(episodes, method, policy)));
    };
    let dice = &mut seed::random(seed, Purpose::Validation);
    if episodes.iter().any(|episode| episode.scenario.mechanics.grace > 0.0) {
        add("RULS-abrupt", Method { gentle: false, ..Method::PAPER }, &mut policy::rolling);
    }
    add("RU", Method { sharing: false, ..Method::PAPER }, &mut policy::rolling);
    add("RULS", Method::PAPER, &mut policy::rolling);
    add("FB", Method::PAPER, &mut policy::resource_aware);
    add("LS", Method::PAPER, &mut |site| policy::local_search(site, dice));
    if let Some(lecu) = lecu {
        let mut failures = Vec::new();
        add("LECU", Method::PAPER, &mut |site| failures.extend(lecu.run(site).err()));
        failures.pop().map_or(Ok(()), Err)?;
    }
    add("covey", Method::COVEY, &mut |site| policy::covey(site, advisor));
    add("covey-rule", Method::COVEY, &mut |site| policy::covey(site, &Advisor::rules_only()));
    add("covey-unsteered", Method::PAPER, &mut |site| policy::covey(site, advisor));
    add("LS-steered", Method::COVEY, &mut |site| policy::local_search(site, dice));
    Ok(Report { scenario: String::new(), policies, remarks: Vec::new() })
}
