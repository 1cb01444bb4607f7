//! The program behind `scripts/eval`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use covey_inference::{Models, Network};
use covey_models::{Evaluation, patch, peer, placement, rollout, scale, slack, traces};
use covey_shared::models::{Advisor, Task};

/// Runs the shipped int8 model, through the agent's own decision code, beside every baseline
#[derive(Parser)]
#[command(bin_name = "scripts/eval", subcommand_value_name = "TASK", subcommand_help_heading = "Tasks")]
struct Args {
    #[command(subcommand)]
    task: Choice,
    /// Replay a recorded workload, for a task that takes one
    #[arg(long, value_name = "FILE", global = true)]
    trace: Option<PathBuf>,
    /// Chooses the episodes. No seed gives those of training
    #[arg(long, value_name = "N", default_value_t = 1, global = true)]
    seed: u64,
    /// Run this ONNX file as `covey`, in place of the shipped one
    #[arg(long, value_name = "FILE", global = true)]
    model: Option<PathBuf>,
    /// Model the episodes on a site's own decisions, from `covey model collect`
    #[arg(long, value_name = "FILE", global = true, conflicts_with = "trace")]
    records: Option<PathBuf>,
    /// Print {"policies": {NAME: {METRIC: number}}}
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Choice {
    /// The choice of the rigid pod that hosts an elastic one
    Peer(peer::Options),
    /// How much of rigid pods' reservations will stay free
    Slack(slack::Options),
    /// Replicas and CPU limits under a latency target
    Scale(scale::Options),
    /// The gateway for a job or a replica
    Placement(placement::Options),
    /// The size and order of a rollout's waves
    Rollout(rollout::Options),
    /// Which model and code patches are applied, and when
    Patch(patch::Options),
}

fn main() -> ExitCode {
    let Err(error) = run(&Args::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(args: &Args) -> Result<()> {
    let task = match args.task {
        Choice::Peer(_) => Some(Task::Peer),
        Choice::Slack(_) => Some(Task::Slack),
        Choice::Scale(_) => Some(Task::Scale),
        Choice::Placement(_) => Some(Task::Placement),
        Choice::Rollout(_) => Some(Task::Rollout),
        Choice::Patch(_) => None,
    };
    let task = || task.context("patch is ranked by a formula, so it takes no --model and no --records");
    let models = Models::default();
    if let Some(path) = &args.model {
        let onnx = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        models.replace(
            task()?,
            Network::load(&onnx).with_context(|| format!("{} is not a model", path.display()))?,
        );
    }
    let records = args.records.as_ref().map(|path| traces::decisions(path, task()?)).transpose()?;
    let (advisor, records) = (&Advisor::new(models), &records.unwrap_or_default());
    let evaluation = &Evaluation { seed: args.seed, trace: args.trace.as_deref(), advisor, records };
    let report = match &args.task {
        Choice::Peer(options) => peer::evaluate(evaluation, options),
        Choice::Slack(options) => slack::evaluate(evaluation, options),
        Choice::Scale(options) => scale::evaluate(evaluation, options),
        Choice::Placement(options) => placement::evaluate(evaluation, options),
        Choice::Rollout(options) => rollout::evaluate(evaluation, options),
        Choice::Patch(options) => patch::evaluate(evaluation, options),
    }?;
    // A broken model would be credited with its rule's figures.
    for (task, tally) in advisor.tallies() {
        ensure!(
            tally.fallbacks == 0,
            "the {task} model gave no usable answer {} times in {}",
            tally.fallbacks,
            tally.asked
        );
    }
    let text = if args.json { report.to_json().to_string() } else { report.to_string() };
    Ok(writeln!(io::stdout(), "{text}")?)
}
