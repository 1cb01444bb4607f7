//! Fits a scenario to a site's recorded decisions and their outcomes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use covey_shared::models::Decision;
use covey_shared::placement::policy::crowding;
use covey_shared::placement::policy::features::{self as column, Row, WIDTH};

use super::catalogue::Images;
use super::scenario::{GB, Physics, Scenario, Spread};

const FEWEST: usize = 20;
/// Records hold shares of a gateway, so any size will do.
const CORES: f64 = 4.0;
const MEMORY: f64 = 4.0 * GB;
/// Images whose sizes round to one multiple of this are taken for one image.
const SIZE_STEP: f64 = 1e5;

struct Record {
    rows: Vec<Row>,
    chosen: Row,
    seconds: f64,
    was_interrupted: bool,
}

impl Record {
    fn new(decision: &Decision) -> Result<Self> {
        let rows: Option<Vec<Row>> = decision.rows.iter().map(|row| row[..].try_into().ok()).collect();
        let rows = rows.with_context(|| format!("a row does not have {WIDTH} values"))?;
        ensure!(
            rows.as_flattened().iter().all(|value| (0.0..=1.0).contains(value)),
            "a value is outside 0 to 1"
        );
        ensure!((0.0..1e9).contains(&decision.seconds), "it took {} seconds", decision.seconds);
        let chosen = decision.chosen.first().and_then(|&at| rows.get(at as usize));
        let chosen = *chosen.context("it chose none of its rows")?;
        Ok(Self { rows, chosen, seconds: decision.seconds.into(), was_interrupted: decision.interrupted > 0 })
    }

    fn estimated(&self, amount: column::Amount) -> f64 {
        amount.read(&self.chosen).into()
    }

    fn download(&self) -> f64 {
        self.estimated(column::QUEUE) + self.estimated(column::DOWNLOAD)
    }

    /// On the fastest gateway, if that were empty.
    fn duration(&self) -> f64 {
        let busy = 1.0 - self.chosen[column::FREE_CPU] + self.chosen[column::DEMAND_CPU];
        self.estimated(column::RUN) * f64::from(self.chosen[column::SPEED] / crowding(busy))
    }

    /// The CPU in use, in gateways, on a site of `gateways`. Those that were not offered count as the mean.
    fn load(&self, gateways: usize) -> f64 {
        gateways as f64 * mean(self.rows.iter().map(|row| f64::from(1.0 - row[column::FREE_CPU])))
    }
}

pub fn fit(decisions: &[Decision]) -> Result<Scenario> {
    let check =
        |(number, decision)| Record::new(decision).with_context(|| format!("decision {number} is damaged"));
    let records = (1..).zip(decisions).map(check).collect::<Result<Vec<_>>>()?;
    let count = records.len();
    ensure!(
        count >= FEWEST,
        "the records hold {count} placement decisions, and at least {FEWEST} are needed"
    );
    let gateways = records.iter().map(|record| record.rows.len()).max().unwrap_or(0);
    ensure!(gateways > 1, "no decision had two gateways to choose from");

    let rows = || records.iter().flat_map(|record| &record.rows);
    let of_rows = |of: fn(&Row) -> f32| Spread::Seen(rows().map(|row| of(row).into()).collect());
    let of_tasks = |of: fn(&Record) -> f64| Spread::Seen(records.iter().map(of).collect());
    let (stretch, download_stretch) = stretches(&records);
    let (background, rate) = traffic(&records, gateways);
    let images = images(&records);
    let held = mean(rows().map(|row| f64::from(row[column::DOWNLOAD.column] == 0.0)));
    let is_upgraded = rows().any(|row| row[column::DUE] + row[column::NEXT] + row[column::DONE] > 0.0);
    let paper = Scenario::default();
    Ok(Scenario {
        physics: Physics::Wired { download_stretch },
        gateways,
        cores: Spread::fixed(CORES),
        memory: Spread::fixed(MEMORY),
        background: Spread::fixed(background),
        speed: of_rows(|row| row[column::SPEED].max(0.01)),
        link: of_rows(|row| column::LINK.read(row).max(1e4)),
        disk: images.iter().fold(paper.disk, |disk, (size, _)| disk.max(2.0 * size)),
        cached: (held * images.len() as f64).round() as usize,
        upgrade: paper.upgrade.filter(|_| is_upgraded),
        images: Images::Weighted(images.into()),
        rate,
        task_cores: of_tasks(|record| CORES * f64::from(record.chosen[column::DEMAND_CPU])),
        task_memory: of_tasks(|record| MEMORY * f64::from(record.chosen[column::DEMAND_MEMORY])),
        input: of_tasks(|record| record.estimated(column::INPUT) * record.estimated(column::LINK)),
        duration: of_tasks(|record| record.duration().max(0.01)),
        stretch,
        ..paper
    })
}

/// How outcomes stood to estimates: for runs, where the image was there, and then for downloads.
fn stretches(records: &[Record]) -> (Spread, f64) {
    let undisturbed = records.iter().filter(|record| !record.was_interrupted);
    let (warm, cold): (Vec<_>, Vec<_>) = undisturbed.partition(|record| record.download() == 0.0);
    let after_input = |record: &Record| record.seconds - record.estimated(column::INPUT);
    let run = |record: &Record| record.estimated(column::RUN).max(0.01);
    let mut runs: Vec<_> =
        warm.iter().map(|record| (after_input(record) / run(record)).clamp(0.01, 100.0)).collect();
    if runs.is_empty() {
        runs.push(1.0);
    }
    let usual = mean(runs.iter().copied());
    let took = mean(cold.iter().map(|record| after_input(record) - usual * run(record)));
    let promised = mean(cold.iter().map(|record| record.download()));
    (Spread::Seen(runs), if promised > 0.0 { (took / promised).clamp(0.1, 100.0) } else { 1.0 })
}

/// The share of each gateway that services take, and tasks a second. Records hold no times, so the rate comes
/// from Little's law, with whatever load exceeds the least that was seen taken for tasks.
fn traffic(records: &[Record], gateways: usize) -> (f64, f64) {
    let loads = || records.iter().map(|record| record.load(gateways));
    let least = loads().fold(f64::INFINITY, f64::min);
    let demand = mean(records.iter().map(|record| record.chosen[column::DEMAND_CPU].into())).max(0.01);
    let seconds = mean(records.iter().map(|record| record.seconds)).max(0.1);
    ((least / gateways as f64).min(0.9), ((mean(loads()) - least) / demand).max(0.1) / seconds)
}

/// Each size that a gateway lacked, and how often. Images that all had count as one of size zero.
fn images(records: &[Record]) -> Vec<(f64, f64)> {
    let mut counts = BTreeMap::new();
    for record in records {
        let lacked = record.rows.iter().map(|row| column::DOWNLOAD.read(row) * column::LINK.read(row));
        let steps = (f64::from(lacked.fold(0.0, f32::max)) / SIZE_STEP).round() as u64;
        *counts.entry(steps).or_insert(0.0) += 1.0;
    }
    counts.into_iter().map(|(steps, count)| (steps as f64 * SIZE_STEP, count)).collect()
}

/// Zero for no values.
fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / f64::max(count, 1.0)
}
