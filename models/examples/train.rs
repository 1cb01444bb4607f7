//! The program behind `scripts/train`.

use std::path::Path;

use clap::Parser;
use covey_models::{Task, peer};

/// Trains a model from a seed, and rewrites its int8 file and check vectors in models/
#[derive(Parser)]
#[command(bin_name = "scripts/train")]
struct Args {
    task: Task,
    /// The default gives the shipped model
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

fn main() -> anyhow::Result<()> {
    let Args { task, seed } = Args::parse();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    match task {
        Task::Peer => peer::training::train(seed, folder, &|line| println!("{line}"))?,
    }
    println!("wrote the model and its check vectors to {}; the next build embeds them", folder.display());
    Ok(())
}
