//! Reads recorded workloads.

pub mod images;
pub mod layers;
pub mod tasks;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use covey_shared::models::{Decision, Task};
use serde::de::DeserializeOwned;

fn open(path: &Path) -> Result<csv::Reader<fs::File>> {
    let reader = csv::ReaderBuilder::new().trim(csv::Trim::All).flexible(true).from_path(path);
    reader.with_context(|| format!("cannot open {}", path.display()))
}

/// The names of a trace's columns, which tell its kind.
pub fn columns(path: &Path) -> Result<Vec<String>> {
    let mut reader = open(path)?;
    let header = reader.headers().with_context(|| format!("cannot read {}", path.display()))?;
    Ok(header.iter().map(String::from).collect())
}

/// `kind` completes "FILE is not ...".
pub fn read<Row: DeserializeOwned>(path: &Path, kind: &str) -> Result<Vec<Row>> {
    let rows: Result<Vec<Row>, _> = open(path)?.deserialize().collect();
    let rows = rows.with_context(|| format!("{} is not {kind}", path.display()))?;
    ensure!(!rows.is_empty(), "{} has no rows", path.display());
    Ok(rows)
}

/// What `covey model collect` wrote: a decision on each line.
pub fn decisions(path: &Path, task: Task) -> Result<Vec<Decision>> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let all: Result<Vec<Decision>, _> =
        serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter().collect();
    let mut decisions = all.with_context(|| format!("{} is not a record of decisions", path.display()))?;
    decisions.retain(|decision| decision.task == task);
    ensure!(!decisions.is_empty(), "{} holds no {task} decision", path.display());
    Ok(decisions)
}
