//! How covey stands against the baselines, and what each of its parts adds.

use crate::report::{Estimate, Report};

const BASELINES: [&str; 5] = ["RU", "RULS", "FB", "LS", "LECU"];
/// In percent of total cost.
const UNDER_RULS: f64 = 30.0;
const UNDER_BEST: f64 = 16.0;

/// The target is set only in the paper's cost model.
pub fn remarks(report: &Report, has_target: bool) -> Vec<String> {
    let mean = |policy, metric| report.get(policy, metric).map_or(f64::INFINITY, |estimate| estimate.mean);
    let best = BASELINES.into_iter().min_by(|a, b| mean(a, "total_cost").total_cmp(&mean(b, "total_cost")));
    let best = best.unwrap_or_default();
    let verdict = |target: String, met| match (has_target, met) {
        (false, _) => String::new(),
        (true, true) => format!(" (target {target}: met)"),
        (true, false) => format!(" (target {target}: missed)"),
    };
    let against = |policy, role, target: Option<f64>| {
        let Estimate { mean, margin } = saving(report, policy);
        let side = if mean < 0.0 { "over" } else { "under" };
        let verdict = target.map(|target| verdict(format!("{target}%"), mean >= target)).unwrap_or_default();
        format!(
            "covey's total cost is {:.1}% ±{:.1} {side} {policy}{role}{verdict}.",
            mean.abs(),
            margin.unwrap_or(0.0)
        )
    };
    let (ours, theirs) = (mean("covey", "offloaded"), mean(best, "offloaded"));
    vec![
        against("RULS", "", Some(UNDER_RULS)),
        against(best, ", the best baseline", Some(UNDER_BEST)),
        format!(
            "covey offloads {ours:.1} tasks and {best} {theirs:.1}{}.",
            verdict("no more".into(), ours <= theirs)
        ),
        against("covey-rule", ", which has no model", None),
        against("covey-unsteered", ", which places tasks by plain RBA", None),
        against("LS-steered", ", which searches with covey's steering", None),
    ]
}

/// In percent of `other`'s mean. The interval comes from the differences in each episode.
fn saving(report: &Report, other: &str) -> Estimate {
    let costs = |policy: &str| -> Vec<f64> {
        let episodes =
            report.policies.iter().filter(|(name, _)| name == policy).flat_map(|(_, episodes)| episodes);
        episodes.flatten().filter(|(metric, _)| *metric == "total_cost").map(|&(_, cost)| cost).collect()
    };
    let (ours, theirs) = (costs("covey"), costs(other));
    let scale = Estimate::of(&theirs).mean;
    let ratio = Estimate::of(&ours).mean / scale;
    let residuals: Vec<_> =
        ours.iter().zip(&theirs).map(|(ours, theirs)| 100.0 * (ours - ratio * theirs) / scale).collect();
    Estimate { mean: 100.0 * (1.0 - ratio), ..Estimate::of(&residuals) }
}
