//! `scripts/bench NAME`: covey beside its peers, on the same rig in the same run.

mod autoscale;
mod elastic;
mod failover;
mod jobs;
mod proxy;
mod start;
mod update;

use std::time::Duration;

use anyhow::{Result, bail};

type Benchmark = fn() -> Result<()>;

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("autoscale", autoscale::run),
    ("elastic", elastic::run),
    ("failover", failover::run),
    ("jobs", jobs::run),
    ("proxy", proxy::run),
    ("start", start::run),
    ("update", update::software),
    ("uplink", update::incompressible),
];

/// The median, and the range.
fn summary(mut times: Vec<Duration>) -> String {
    times.sort();
    let seconds = |at: usize| times.get(at).map_or(f64::NAN, Duration::as_secs_f64);
    format!(
        "{:.2} ({:.2} to {:.2})",
        seconds(times.len() / 2),
        seconds(0),
        seconds(times.len().saturating_sub(1))
    )
}

/// In milliseconds.
fn percentile(times: &mut [Duration], percent: usize) -> f64 {
    times.sort();
    times.get(times.len() * percent / 100).map_or(f64::NAN, |time| time.as_secs_f64() * 1000.0)
}

fn main() -> Result<()> {
    let wanted = std::env::args().nth(1).unwrap_or_default();
    let Some((_, run)) = BENCHMARKS.iter().find(|(name, _)| *name == wanted) else {
        let names: Vec<_> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
        bail!("no benchmark is named {wanted:?}; choose from: {}", names.join(", "));
    };
    covey_tests::rig::clean_up_before_exit()?;
    run()
}
