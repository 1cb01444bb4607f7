//! The paper's Figs. 4 to 7.

use std::path::Path;

use anyhow::Result;
use covey_shared::models::Advisor;

use super::Options;
use super::comparison::compare;
use super::scenario::Scenario;
use crate::plot::{self, Chart};

const EPISODES: usize = 20;
/// The first `CLOSE` lie too near each other to be told apart beside the rest.
const POLICIES: [&str; 10] =
    ["covey", "greedy-ahead", "greedy", "OCS", "DRL", "RV", "RO", "image-locality", "LA", "EQ"];
const CLOSE: usize = 3;

struct Sweep {
    name: &'static str,
    label: &'static str,
    values: &'static [u16],
    option: fn(&mut Options) -> &mut Option<u16>,
}

const SWEEPS: [Sweep; 4] = [
    // No site in training has more than 20.
    Sweep {
        name: "gateways",
        label: "gateways",
        values: &[5, 10, 15, 20, 30, 60],
        option: |o| &mut o.gateways,
    },
    Sweep { name: "tasks", label: "tasks", values: &[200, 450, 1000, 2000], option: |o| &mut o.tasks },
    Sweep {
        name: "bandwidth",
        label: "mean bandwidth, Mbit/s",
        values: &[75, 100, 150, 200, 300],
        option: |o| &mut o.bandwidth,
    },
    Sweep {
        name: "frequency",
        label: "mean CPU frequency, GHz",
        values: &[10, 15, 25, 35, 50],
        option: |o| &mut o.frequency,
    },
];

/// Writes `placement-NAME.svg` into `folder` for each sweep.
pub fn plots(folder: &Path, advisor: &Advisor) -> Result<()> {
    for Sweep { name, label, values, option } in SWEEPS {
        let report = |&value: &u16| {
            let mut options = Options::default();
            *option(&mut options) = Some(value);
            Ok((f64::from(value), compare(&options.vary(Scenario::default()), EPISODES, 1, advisor)?))
        };
        let reports = values.iter().map(report).collect::<Result<Vec<_>>>()?;
        let charts = [("mean_latency", POLICIES.len()), ("mean_latency", CLOSE), ("p99_latency", CLOSE)]
            .map(|(metric, count)| Chart::sweep(label, metric, &POLICIES[..count], &reports));
        let title = format!("Placement: seconds of latency by {name}, over {EPISODES} episodes");
        plot::draw(&folder.join(format!("placement-{name}.svg")), &title, &charts)?;
    }
    Ok(())
}
