//! What `scripts/eval` prints, for any task.

use std::fmt;

use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Map, Value, json};

/// Named figures, in the order in which they are shown.
pub type Metrics = Vec<(&'static str, f64)>;

pub struct Report {
    pub scenario: String,
    /// Each policy's figures in each episode. All have the same metrics.
    pub policies: Vec<(String, Vec<Metrics>)>,
    /// Shown under the table, such as how the result stands against a baseline.
    pub remarks: Vec<String>,
}

/// A mean over episodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub mean: f64,
    /// Half the width of its 95% confidence interval. One episode gives none.
    pub margin: Option<f64>,
}

impl Estimate {
    pub fn of(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
        // Student's t at 97.5%, by its expansion in the degrees of freedom; the first two are too far out for it.
        let t = match values.len() {
            2 => 12.706,
            3 => 4.303,
            _ => 1.96 + 2.372 / (count - 1.0) + 2.823 / (count - 1.0).powi(2) + 2.556 / (count - 1.0).powi(3),
        };
        Self { mean, margin: (values.len() > 1).then(|| t * (variance / count).sqrt()) }
    }
}

/// Each metric over the episodes.
pub fn estimates(episodes: &[Metrics]) -> Vec<(&'static str, Estimate)> {
    let of = |at: usize| Estimate::of(&episodes.iter().map(|metrics| metrics[at].1).collect::<Vec<_>>());
    episodes.first().into_iter().flatten().enumerate().map(|(at, &(name, _))| (name, of(at))).collect()
}

impl Report {
    pub fn get(&self, policy: &str, metric: &str) -> Option<Estimate> {
        let (_, episodes) = self.policies.iter().find(|(name, _)| name == policy)?;
        estimates(episodes).into_iter().find_map(|(name, estimate)| (name == metric).then_some(estimate))
    }

    pub fn to_json(&self) -> Value {
        let figures = |episodes| {
            let mut figures = Map::new();
            for (name, Estimate { mean, margin }) in estimates(episodes) {
                figures.insert(name.into(), mean.into());
                figures.extend(margin.map(|margin| (format!("{name}_ci95"), margin.into())));
            }
            figures.into()
        };
        let policies: Map<_, _> =
            self.policies.iter().map(|(policy, episodes)| (policy.clone(), figures(episodes))).collect();
        json!({ "policies": policies })
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let places = (3.0 - self.mean.abs().log10().floor()).clamp(0.0, 5.0) as usize;
        write!(f, "{:.places$}", self.mean)?;
        self.margin.map_or(Ok(()), |margin| write!(f, " ±{margin:.places$}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let first = self.policies.iter().flat_map(|(_, episodes)| episodes).take(1);
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(["policy"].into_iter().chain(first.flatten().map(|&(name, _)| name)));
        for (policy, episodes) in &self.policies {
            let figures = estimates(episodes).into_iter().map(|(_, estimate)| estimate.to_string());
            table.add_row([policy.clone()].into_iter().chain(figures));
        }
        table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        write!(f, "{}\n{table}", self.scenario)?;
        self.remarks.iter().try_for_each(|remark| write!(f, "\n{remark}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_gives_each_mean_with_its_confidence_interval() {
        let episodes = [1.0, 2.0, 3.0, 4.0, 5.0].map(|pairs| vec![("pairs", pairs)]);
        let policies = vec![("covey".into(), episodes.to_vec()), ("once".into(), episodes[..1].to_vec())];
        let json = Report { scenario: String::new(), policies, remarks: Vec::new() }.to_json();
        assert_eq!(json["policies"]["once"], json!({"pairs": 1.0}));
        assert_eq!(json["policies"]["covey"]["pairs"], 3.0);
        // From a table of Student's t: 2.776 standard errors.
        assert!((json["policies"]["covey"]["pairs_ci95"].as_f64().unwrap() - 1.963).abs() < 0.01, "{json}");
    }
}
