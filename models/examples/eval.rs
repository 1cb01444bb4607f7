//! The program behind `scripts/eval`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use covey_models::{Task, peer};

/// Runs the shipped int8 model, through the agent's own decision code, beside every baseline
#[derive(Parser)]
#[command(bin_name = "scripts/eval")]
struct Args {
    task: Task,
    /// Replay a recorded workload, for a task that takes one
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Chooses the episodes. No seed gives those of training
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// The nominal number of pods that arrive in a step
    #[arg(long, value_name = "R", default_value_t = peer::DEFAULT_RATE, allow_negative_numbers = true)]
    rate: f64,
    /// Print {"policies": {NAME: {METRIC: number}}}
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    let Err(error) = run(&Args::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(args: &Args) -> Result<()> {
    // A broken model would fall back to its rule, and be credited with the rule's figures.
    for check in covey_inference::check() {
        check.outcome.map_err(|why| anyhow!("the {} model is broken: {why}", check.model))?;
    }
    let report = match args.task {
        Task::Peer => {
            ensure!(
                args.trace.is_none(),
                "peer takes no trace, because it runs on generated pods\n  help: vary them with --seed and --rate"
            );
            peer::evaluate(args.seed, args.rate)?
        }
    };
    let text = if args.json { report.to_json().to_string() } else { report.to_string() };
    Ok(writeln!(io::stdout(), "{text}")?)
}
