//! What `scripts/eval` prints, for any task.

use std::fmt;

use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Map, Value, json};

/// Named figures, in the order in which they are shown.
pub type Metrics = Vec<(&'static str, f64)>;

pub struct Report {
    pub scenario: String,
    /// Every policy has the same metrics.
    pub policies: Vec<(String, Metrics)>,
}

/// The mean of each metric over episodes.
pub fn mean(episodes: &[Metrics]) -> Metrics {
    let Some(first) = episodes.first() else { return Metrics::new() };
    let mean_at =
        |at: usize| episodes.iter().map(|metrics| metrics[at].1).sum::<f64>() / episodes.len() as f64;
    first.iter().enumerate().map(|(at, &(name, _))| (name, mean_at(at))).collect()
}

impl Report {
    pub fn to_json(&self) -> Value {
        let policies: Map<_, _> = self
            .policies
            .iter()
            .map(|(policy, metrics)| (policy.clone(), metrics.iter().copied().collect()))
            .collect();
        json!({ "policies": policies })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names = self.policies.iter().take(1).flat_map(|(_, metrics)| metrics).map(|&(name, _)| name);
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(["policy"].into_iter().chain(names));
        for (policy, metrics) in &self.policies {
            let figures = metrics.iter().map(|(_, value)| format!("{value:.3}"));
            table.add_row([policy.clone()].into_iter().chain(figures));
        }
        table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        write!(f, "{}\n{table}", self.scenario)
    }
}
