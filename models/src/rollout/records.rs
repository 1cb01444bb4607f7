//! Fits a scenario to what a site's own rollouts met, and to how their waves turned out.

use anyhow::{Context, Result, ensure};
use covey_shared::models::Decision;
use covey_shared::rollout::policy::{LONGEST_JOB_SECONDS, Row};

use super::MOST_GATEWAYS;
use super::scenario::{Mechanics, Scenario, Span};

/// The mean of what a generated release changes.
const GENERATED_MEGABYTES: f64 = 94.0;
/// These bound the tasks in one episode.
const MOST_TASKS_ON_A_GATEWAY: f64 = 100.0;
const MOST_LIVES_IN_A_WAVE: f64 = 20.0;

struct Recorded {
    rows: Vec<Row>,
    chosen: Vec<Row>,
    seconds: f64,
    interrupted: f64,
}

impl Recorded {
    fn read(decision: &Decision) -> Option<Self> {
        let rows: Vec<_> = decision.rows.iter().map(|row| Row::from_slice(row)).collect::<Option<_>>()?;
        let chosen: Vec<_> =
            decision.chosen.iter().map(|&at| rows.get(at as usize).copied()).collect::<Option<_>>()?;
        let (seconds, interrupted) = (decision.seconds.into(), decision.interrupted.into());
        (!chosen.is_empty() && (0.0..1e9).contains(&seconds)).then_some(Self {
            rows,
            chosen,
            seconds,
            interrupted,
        })
    }

    fn site(&self) -> Row {
        self.rows[0]
    }

    fn total(&self, column: fn(&Row) -> f32) -> f64 {
        self.rows.iter().map(|row| f64::from(column(row))).sum()
    }

    /// What the wave took beyond its draining and downloads.
    fn settle(&self) -> f64 {
        let expected = self.chosen.iter().map(|row| row.downtime() - row.settle).fold(0.0, f32::max);
        (self.seconds - f64::from(expected)).max(0.0)
    }
}

pub fn fit(decisions: &[Decision]) -> Result<Scenario> {
    let read = |(number, decision)| {
        Recorded::read(decision)
            .with_context(|| format!("rollout decision {number} is damaged, or not of this version"))
    };
    let waves: Vec<_> = (1..).zip(decisions).map(read).collect::<Result<_>>()?;
    let total = |column| waves.iter().map(|wave| wave.total(column)).sum::<f64>();
    let median = |of: &dyn Fn(&Recorded) -> f64| quantile(waves.iter().map(of), 0.5);
    let span = |column: fn(&Row) -> f32, low: f64, high: f64| {
        let values =
            waves.iter().flat_map(|wave| &wave.rows).map(|row| f64::from(column(row)).clamp(low, high));
        bulk(values)
    };

    let gateways = median(&|wave| wave.rows.len() as f64 + f64::from(wave.site().rest_gateways)) as usize;
    ensure!(
        gateways <= MOST_GATEWAYS,
        "the records are of {gateways} gateways, and at most {MOST_GATEWAYS} can be simulated"
    );
    let jobs = total(|row| row.jobs);
    ensure!(
        gateways > 1 && jobs > 0.0,
        "no recorded wave had a choice among gateways with jobs, so no model would change this site's rollouts"
    );

    let (cores, link) = (span(|row| row.room, 0.1, 1e3), span(|row| row.link, 0.1, 1e4));
    let load = waves.iter().map(|wave| {
        let busy = wave.total(|row| row.jobs_cpu) + f64::from(wave.site().rest_jobs_cpu);
        (busy / (wave.total(|row| row.room) + f64::from(wave.site().rest_room)).max(0.1)).clamp(0.01, 0.95)
    });
    // Each gateway is chosen once in a rollout, however many waves it waits.
    let chosen: Vec<_> =
        waves.iter().flat_map(|wave| &wave.chosen).map(|row| f64::from(row.missing)).collect();
    let missing = (chosen.iter().sum::<f64>() / chosen.len() as f64).min(600.0 * link.start());
    let [grace, settle] = [median(&|wave| wave.site().grace.into()), median(&Recorded::settle)]
        .map(|seconds| seconds.min(LONGEST_JOB_SECONDS.into()));
    let wave = grace + settle + missing / link.start();
    let declared = (jobs - total(|row| row.undeclared)).max(0.0);
    let declared_seconds = (declared > 0.0)
        .then(|| total(|row| row.remaining - LONGEST_JOB_SECONDS * row.undeclared) / declared);
    Ok(Scenario {
        gateways,
        task_cores: (total(|row| row.jobs_cpu) / jobs)
            .clamp(cores.end() / MOST_TASKS_ON_A_GATEWAY, *cores.end()),
        task_seconds: task_seconds(&waves, declared_seconds, grace)
            .min(LONGEST_JOB_SECONDS.into())
            .max(1.0 + wave / MOST_LIVES_IN_A_WAVE),
        cores,
        speed: span(|row| row.speed, 0.1, 10.0),
        uplink: *link.start(),
        link,
        load: bulk(load),
        declared: declared / jobs,
        // A canary goes alone, whatever the parallelism.
        most: waves.iter().map(|wave| wave.site().most as usize).fold(1, usize::max),
        layer_scale: missing / GENERATED_MEGABYTES,
        mechanics: Mechanics { shared_uplink: grace > 0.0, prefetch: missing == 0.0, grace, settle },
        ..Scenario::default()
    })
}

/// Jobs' declared times may be wrong or unknown. Where enough were drained, the share that outlasted the
/// grace period tells their true mean.
fn task_seconds(waves: &[Recorded], declared: Option<f64>, grace: f64) -> f64 {
    let drained: f64 = waves.iter().flat_map(|wave| &wave.chosen).map(|row| f64::from(row.jobs)).sum();
    let interrupted: f64 = waves.iter().map(|wave| wave.interrupted).sum();
    let observed =
        (grace > 0.0 && drained > interrupted).then(|| grace / (drained / interrupted.max(0.5)).ln());
    let is_telling = interrupted.min(drained - interrupted) >= 10.0;
    observed.filter(|_| is_telling).or(declared).or(observed).unwrap_or(LONGEST_JOB_SECONDS.into())
}

/// From the 5th to the 95th percentile.
fn bulk(values: impl Iterator<Item = f64> + Clone) -> Span {
    quantile(values.clone(), 0.05)..=quantile(values, 0.95)
}

fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get((share * values.len() as f64) as usize).copied().unwrap_or(0.0)
}
