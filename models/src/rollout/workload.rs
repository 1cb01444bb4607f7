//! Tasks and releases: generated, or taken from a trace.

use std::path::Path;

use anyhow::{Result, ensure};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_distr::{Exp1, StandardNormal};

use super::scenario::Scenario;
use crate::seed::Random;
use crate::traces::{self, layers, tasks};

/// The paper's means are 4.21 GB and 3.93 cores.
const TASK_GIGABYTES_PER_CORE: f64 = 4.21 / 3.93;
/// The paper's catalogue, in megabytes.
const MEAN_LAYER: f64 = 30.0;
const LARGEST_IMAGE: f64 = 547.0;
/// In means.
const LONGEST_DRAW: f64 = 40.0;
/// Bounds the time that one episode takes.
const LARGEST_TRACED_IMAGE: f64 = 20_000.0;

#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub arrival: f64,
    /// At a speed of 1.
    pub seconds: f64,
    pub cores: f64,
    pub gigabytes: f64,
    /// Its input, in megabytes.
    pub input: f64,
    pub declared: bool,
    /// For the scheduler that picks at random.
    pub dice: u32,
}

/// A layer of a new version.
#[derive(Clone, Copy, Debug)]
pub struct Layer {
    pub megabytes: f64,
    pub new: bool,
}

/// What is empty is generated.
#[derive(Default)]
pub struct Workload {
    releases: Vec<Vec<Layer>>,
    /// Every amount has a mean of 1, and `arrival` is the gap to a neighbouring task.
    tasks: Vec<tasks::Task>,
}

impl Workload {
    pub fn read(path: &Path) -> Result<Self> {
        let columns = traces::columns(path)?;
        if tasks::is_trace(&columns) {
            return Ok(Self { tasks: normalised(tasks::read(path)?), ..Self::default() });
        }
        let name = path.display();
        ensure!(layers::matches(&columns), "{name} is neither a trace of layers nor one of tasks");
        let update = |[old, new]: &[Vec<layers::Layer>; 2]| -> Vec<_> {
            let layer = |layer: &layers::Layer| Layer {
                megabytes: layer.size.0 as f64 / 1e6,
                new: old.iter().all(|held| held.id != layer.id),
            };
            new.iter().map(layer).collect()
        };
        let histories = layers::read(path)?;
        let updates = histories.iter().flat_map(|history| history.versions.array_windows().map(update));
        let releases: Vec<_> = updates.filter(|layers| layers.iter().any(|layer| layer.new)).collect();
        ensure!(!releases.is_empty(), "no image in {name} has two versions that differ");
        ensure!(
            releases.iter().all(|layers| size(layers) <= LARGEST_TRACED_IMAGE),
            "{name} has an image of over {LARGEST_TRACED_IMAGE} MB"
        );
        Ok(Self { releases, ..Self::default() })
    }

    /// A generated image has 3 to 8 layers, and changes from any of them upwards.
    pub fn release(&self, random: &mut Random) -> Vec<Layer> {
        if let Some(release) = self.releases.choose(random) {
            return release.clone();
        }
        loop {
            let count = random.random_range(3..=8);
            let first_new = random.random_range(0..count);
            let layer = |at| Layer { megabytes: MEAN_LAYER * log_normal(1.2, random), new: at >= first_new };
            let layers: Vec<_> = (0..count).map(layer).collect();
            if size(&layers) <= LARGEST_IMAGE {
                return layers;
            }
        }
    }

    /// Tasks that keep `busy` cores busy for `period` seconds.
    pub fn tasks(&self, scenario: &Scenario, busy: f64, period: f64, random: &mut Random) -> Vec<Task> {
        let count = busy * period / (scenario.task_cores * scenario.task_seconds);
        let mut recorded = self.tasks.iter().cycle().skip(random.random_range(0..=self.tasks.len()));
        let (mut tasks, mut work, mut time) = (Vec::new(), 0.0, 0.0);
        // A stretch of tiny tasks ends early, and gives a lighter load.
        while work < count && (tasks.len() as f64) < 4.0 * count {
            let unit = recorded.next().copied().unwrap_or_else(|| generated(scenario.tails, random));
            work += unit.duration * unit.millicores;
            tasks.push(Task {
                arrival: time,
                seconds: unit.duration * scenario.task_seconds,
                cores: unit.millicores * scenario.task_cores,
                gigabytes: unit.memory * scenario.task_cores * TASK_GIGABYTES_PER_CORE,
                input: random.random_range(0.01..10.0),
                declared: random.random_bool(scenario.declared),
                dice: random.random(),
            });
            time += unit.arrival + 1e-9;
        }
        tasks.iter_mut().for_each(|task| task.arrival *= period / time);
        tasks
    }
}

fn generated(tails: Option<[f64; 2]>, random: &mut Random) -> tasks::Task {
    let [duration, arrival] = match tails {
        Some(sigmas) => sigmas.map(|sigma| log_normal(sigma, random).min(LONGEST_DRAW)),
        None => [(); 2].map(|()| random.sample(Exp1)),
    };
    tasks::Task {
        arrival,
        duration,
        millicores: log_normal(0.6, random),
        memory: log_normal(0.6, random),
        job: None,
    }
}

/// Durations are first cut at their 99th percentile, or a few tasks that run for months would be all the load.
fn normalised(mut tasks: Vec<tasks::Task>) -> Vec<tasks::Task> {
    let mut durations: Vec<_> = tasks.iter().map(|task| task.duration).collect();
    durations.sort_by(f64::total_cmp);
    let longest = durations[durations.len() * 99 / 100];
    let mut last = tasks[0].arrival;
    for task in &mut tasks {
        task.duration = task.duration.min(longest);
        (task.arrival, last) = (task.arrival - last, task.arrival);
    }
    tasks::rescale(&mut tasks, |task| &mut task.arrival, 1.0);
    tasks::rescale(&mut tasks, |task| &mut task.duration, 1.0);
    tasks::rescale(&mut tasks, |task| &mut task.millicores, 1.0);
    tasks::rescale(&mut tasks, |task| &mut task.memory, 1.0);
    tasks
}

fn size(layers: &[Layer]) -> f64 {
    layers.iter().map(|layer| layer.megabytes).sum()
}

/// With a mean of 1.
fn log_normal(sigma: f64, random: &mut Random) -> f64 {
    (sigma * random.sample::<f64, _>(StandardNormal) - sigma * sigma / 2.0).exp()
}
