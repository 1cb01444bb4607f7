//! The program behind `scripts/train`.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use covey_models::{Training, peer, placement, rollout, scale, slack, traces};
use covey_shared::models::Task;

/// Trains a model from a seed, and writes its int8 file and check vectors
#[derive(Parser)]
#[command(bin_name = "scripts/train")]
struct Args {
    /// peer, slack, scale, placement or rollout
    task: Task,
    /// The default gives the shipped model
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Train for a site, on its decisions from `covey model collect`
    #[arg(long, value_name = "FILE", requires = "output")]
    records: Option<PathBuf>,
    /// Where to write, if not over the shipped model
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

fn main() -> anyhow::Result<()> {
    let Args { task, seed, records, output } = Args::parse();
    let records = &records.map(|path| traces::decisions(&path, task)).transpose()?.unwrap_or_default();
    let folder = &output.unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let training = &Training { seed, folder, records, progress: &|line| println!("{line}") };
    match task {
        Task::Peer => peer::train(training),
        Task::Slack => slack::train(training),
        Task::Scale => scale::train(training),
        Task::Placement => placement::train(training),
        Task::Rollout => rollout::train(training),
    }?;
    println!("wrote {task}.onnx and its check vectors to {}", folder.display());
    Ok(())
}
