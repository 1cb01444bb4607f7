//! Puts a public trace into the scenario.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use covey_shared::units::Bytes;
use rand::RngExt;

use super::catalogue::Images;
use super::scenario::{GB, Scenario, Task, resources};
use crate::seed::Random;
use crate::traces::layers::Layer;
use crate::traces::{self, images, layers, tasks};

/// Takes the images or the tasks from the file, whichever it holds.
pub fn apply(scenario: &mut Scenario, path: &Path, by_pulls: bool) -> Result<()> {
    let columns = traces::columns(path)?;
    ensure!(
        !by_pulls || images::is_catalogue(&columns),
        "--by-pulls needs a catalogue of images, with pulls"
    );
    if tasks::is_trace(&columns) {
        let mut trace = tasks::read(path)?;
        cap_durations(&mut trace);
        scenario.tasks = scenario.tasks.min(trace.len());
        scenario.trace = Some(trace.into());
        return Ok(());
    }
    let listed: Vec<Vec<Layer>> = if layers::matches(&columns) {
        layers::read(path)?.into_iter().flat_map(|history| history.versions).collect()
    } else if images::is_catalogue(&columns) {
        let whole = |(id, image): (_, images::Image)| vec![Layer { id, size: Bytes(image.size_bytes) }];
        images::read(path)?.into_iter().enumerate().map(whole).collect()
    } else {
        bail!("{} is not a trace of tasks, of layers or of images", path.display())
    };
    let largest = listed.iter().map(|image| image.iter().map(|layer| layer.size).sum()).max();
    let (largest, disk) = (largest.unwrap_or(Bytes(0)), Bytes(scenario.disk as u64));
    ensure!(largest <= disk, "{} has an image of {largest}, but a gateway holds {disk}", path.display());
    scenario.images = if by_pulls {
        let weighted = |image: &images::Image| (image.size_bytes as f64, image.pulls as f64);
        Images::Weighted(images::read(path)?.iter().map(weighted).collect())
    } else {
        Images::Listed(listed.into())
    };
    Ok(())
}

/// At the 99th percentile: a few pods that ran for months would scale all the others to nothing.
fn cap_durations(trace: &mut [tasks::Task]) {
    let mut durations: Vec<_> = trace.iter().map(|task| task.duration).collect();
    durations.sort_by(f64::total_cmp);
    let cap = durations[durations.len() * 99 / 100];
    trace.iter_mut().for_each(|task| task.duration = task.duration.min(cap));
}

/// Replaces drawn tasks by a run of the trace's, scaled to the paper's means. Its bursts are kept, and the
/// tasks of one job share an image.
pub fn overlay(drawn: &mut [Task], trace: &[tasks::Task], rate: f64, random: &mut Random) {
    let start = random.random_range(0..=trace.len() - drawn.len());
    let run = &mut trace[start..][..drawn.len()].to_vec();
    tasks::rescale(run, |task| &mut task.duration, 10.0);
    tasks::rescale(run, |task| &mut task.millicores, 3930.0);
    tasks::rescale(run, |task| &mut task.memory, 4.21 * GB);
    let (first, last) = (run[0].arrival, run[run.len() - 1].arrival);
    let pace = if last > first { run.len() as f64 / rate / (last - first) } else { 0.0 };

    let mut images = BTreeMap::new();
    for (task, traced) in drawn.iter_mut().zip(run) {
        task.arrival = (traced.arrival - first) * pace;
        task.duration = traced.duration;
        task.demand = resources(traced.millicores / 1000.0, traced.memory);
        if let Some(job) = traced.job {
            task.image = *images.entry(job).or_insert(task.image);
        }
    }
}
