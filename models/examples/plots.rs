//! The program behind `scripts/plots`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use covey_inference::Models;
use covey_models::{placement, rollout};
use covey_shared::models::Advisor;

/// Redraws the plots of the shipped models and their baselines
#[derive(Parser)]
#[command(bin_name = "scripts/plots")]
struct Args {
    /// All, if none is named
    groups: Vec<Group>,
    /// Where to write, if not to docs/plots
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Group {
    #[value(name = "rollout-sweeps")]
    Sweeps,
    #[value(name = "rollout-schedulers")]
    Schedulers,
    #[value(name = "rollout-learners")]
    Learners,
    Placement,
}

fn main() -> Result<()> {
    let Args { groups, output } = Args::parse();
    let folder = &output.unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/plots").into());
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let (advisor, progress) = (&Advisor::new(Models::default()), &|line| println!("{line}"));
    for group in if groups.is_empty() { Group::value_variants() } else { &groups } {
        match group {
            Group::Sweeps => rollout::plots::sweeps(folder, advisor, progress),
            Group::Schedulers => rollout::plots::schedulers(folder, progress),
            Group::Learners => rollout::plots::learners(folder, progress),
            Group::Placement => placement::plots(folder, advisor),
        }?;
        ensure!(
            advisor.tallies().values().all(|tally| tally.fallbacks == 0),
            "a model gave no usable answer"
        );
    }
    println!("wrote the plots to {}", folder.canonicalize()?.display());
    Ok(())
}
