//! Arrivals of tasks, in either of Alibaba's formats.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;

/// One instance of a task, on the trace's own scale.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Task {
    /// Seconds.
    #[serde(rename = "arrival_s")]
    pub arrival: f64,
    #[serde(rename = "duration_s")]
    pub duration: f64,
    #[serde(rename = "cpu_milli")]
    pub millicores: f64,
    /// In MiB or as a share of a machine, so only its ratio to other tasks' has a meaning.
    #[serde(rename = "memory_mib", alias = "mem_norm")]
    pub memory: f64,
    /// Tasks of one job run the same program.
    #[serde(default)]
    pub job: Option<u64>,
}

pub fn is_trace(columns: &[String]) -> bool {
    columns.iter().any(|column| column == "arrival_s")
}

/// In order of arrival.
pub fn read(path: &Path) -> Result<Vec<Task>> {
    let kind = "a trace of tasks, with arrival_s, duration_s, cpu_milli, and memory_mib or mem_norm";
    let mut tasks: Vec<Task> = super::read(path, kind)?;
    for (row, task) in (1..).zip(&tasks) {
        let amounts = [task.arrival, task.duration, task.millicores, task.memory];
        ensure!(
            amounts.iter().all(|amount| (0.0..1e18).contains(amount)),
            "task {row} of {} has an amount that is negative or out of range",
            path.display()
        );
    }
    ensure!(tasks.iter().any(|task| task.duration > 0.0), "no task in {} takes any time", path.display());
    tasks.sort_by(|a, b| a.arrival.total_cmp(&b.arrival));
    Ok(tasks)
}

/// Multiplies one amount of every task, so that its mean is `mean`. If all are zero, each becomes `mean`.
pub fn rescale(tasks: &mut [Task], amount: fn(&mut Task) -> &mut f64, mean: f64) {
    let old = tasks.iter_mut().map(|task| *amount(task)).sum::<f64>() / tasks.len() as f64;
    for value in tasks.iter_mut().map(amount) {
        *value = if old > 0.0 { *value * mean / old } else { mean };
    }
}
