//! Turns a recorded count of requests into a rate for each tick.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::simulator::TICK;
use super::workload::scaled_to_peak;
use crate::traces;

/// About a year.
const MOST_TICKS: f64 = 2_200_000.0;

/// The requests from `t_s` to the end of its bin.
#[derive(Deserialize)]
struct Bin {
    t_s: f64,
    requests: f64,
}

pub fn read(path: &Path) -> Result<Vec<f32>> {
    let bins = traces::read(path, "a rate trace, with the columns t_s and requests")?;
    resample(&bins).with_context(|| format!("cannot replay {}", path.display()))
}

/// A bin is as long as the median step. Its requests are spread evenly over it, and a missing bin has none.
fn resample(bins: &[Bin]) -> Result<Vec<f32>> {
    for (row, Bin { t_s, requests }) in (1..).zip(bins) {
        ensure!(t_s.is_finite(), "row {row} has the time {t_s}");
        ensure!(requests.is_finite() && *requests >= 0.0, "row {row} has {requests} requests");
    }
    let tick = TICK.as_secs_f64();
    let mut steps: Vec<_> = bins.array_windows().map(|[a, b]| (b.t_s - a.t_s) / tick).collect();
    if let Some(at) = steps.iter().position(|&step| step <= 0.0) {
        anyhow::bail!("row {} is not later than the row before it", at + 2);
    }
    steps.sort_by(f64::total_cmp);
    let step = steps.get(steps.len().saturating_sub(1) / 2).copied().unwrap_or(1.0);
    let start = |bin: &Bin| (bin.t_s - bins[0].t_s) / tick;
    // A last part of a tick is left out.
    let ticks = (bins.last().map_or(0.0, start) + step + 1e-6).floor().max(1.0);
    ensure!(ticks <= MOST_TICKS, "it spans {:.0} days, and the limit is a year", ticks * tick / 86_400.0);

    let mut load = vec![0.0; ticks as usize];
    for bin in bins {
        let (from, to) = (start(bin), start(bin) + step);
        for at in from as usize..(to.ceil() as usize).min(load.len()) {
            load[at] += bin.requests * ((to.min(at as f64 + 1.0) - from.max(at as f64)) / step);
        }
    }
    ensure!(load.iter().any(|&requests| requests > 0.0), "it has no requests");
    ensure!(load.iter().all(|requests| requests.is_finite()), "its counts are too large to add up");
    Ok(scaled_to_peak(&load))
}
