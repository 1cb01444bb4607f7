//! Runs every policy on the same episodes, and says how covey stands.

use std::path::Path;

use anyhow::{Context, Result};
use covey_shared::models::Advisor;
use covey_shared::placement::policy::choose;

use super::learning;
use super::learning::flat::{self, Flat, Kind};
use super::rules::{self, Rule};
use super::scenario::{Episode, Physics, Scenario};
use super::site::{Question, Site};
use crate::report::{Estimate, Metrics, Report};
use crate::seed::{self, Purpose, Random};

const RULES: [(&str, Rule); 5] = [
    ("EQ", rules::equal),
    ("LA", rules::least_allocated),
    ("RO", rules::least_traffic),
    ("image-locality", rules::image_locality),
    ("greedy", rules::greedy),
];
/// The targets: covey's mean latency over LA's, and its gain on the best baseline.
const MOST_OF_LA: f64 = 0.5;
const LEAST_GAIN: f64 = 0.1;

pub fn run(episode: &Episode, fetches_ahead: bool, mut decide: impl FnMut(&Question) -> usize) -> Site<'_> {
    let mut site = Site::new(episode, fetches_ahead);
    while let Some(question) = site.ask() {
        site.place(&question, decide(&question));
    }
    site
}

/// The agent's own decision.
pub fn ask(advisor: &Advisor, question: &Question) -> usize {
    choose(&question.work, &question.candidates, advisor).map_or(0, |choice| choice.index)
}

pub fn draw(scenario: &Scenario, count: usize, random: &mut Random) -> Vec<Episode> {
    (0..count).map(|_| scenario.draw(random)).collect()
}

/// The report has no description and no remarks yet.
pub fn compare(scenario: &Scenario, count: usize, seed: u64, advisor: &Advisor) -> Result<Report> {
    let random = &mut seed::random(seed, Purpose::Evaluation);
    let episodes = draw(scenario, count, random);
    let mut policies: Vec<(String, Vec<Metrics>)> = Vec::new();
    if scenario.gateways <= flat::GATEWAYS && scenario.physics == Physics::Paper {
        for kind in Kind::ALL {
            let mut sites: Vec<_> = episodes.iter().map(|episode| Site::new(episode, false)).collect();
            learning::play(&Flat::load(kind, Path::new(env!("CARGO_MANIFEST_DIR")), random)?, &mut sites)?;
            policies.push((kind.name().into(), sites.iter().map(Site::metrics).collect()));
        }
    }
    let mut add = |name: &str, ahead, decide: &mut dyn FnMut(&Question) -> usize| {
        let runs = episodes.iter().map(|episode| run(episode, ahead, &mut *decide).metrics());
        policies.push((name.into(), runs.collect()));
    };
    for (name, rule) in RULES {
        add(name, false, &mut |question| rule(question, random));
    }
    add("greedy-ahead", true, &mut |question| rules::greedy(question, random));
    add("rule", true, &mut |question| ask(&Advisor::rules_only(), question));
    add("covey-no-ahead", false, &mut |question| ask(advisor, question));
    add("covey", true, &mut |question| ask(advisor, question));
    Ok(Report { scenario: String::new(), policies, remarks: Vec::new() })
}

/// By what share the mean of `own` is under that of `other`, episode by episode on the same episodes.
pub fn gain(own: &[Metrics], other: &[Metrics]) -> Estimate {
    let mean = |episodes: &[Metrics]| episodes.iter().map(mean_latency).sum::<f64>() / episodes.len() as f64;
    let (ratio, whole) = (mean(own) / mean(other), mean(other));
    // The interval of a ratio of means, to first order.
    let gain = |(own, other)| 1.0 - ratio - (mean_latency(own) - ratio * mean_latency(other)) / whole;
    Estimate::of(&own.iter().zip(other).map(gain).collect::<Vec<_>>())
}

fn mean_latency(metrics: &Metrics) -> f64 {
    metrics[0].1
}

pub fn percent(Estimate { mean, margin }: Estimate) -> String {
    format!(
        "{:.1}%{}",
        100.0 * mean,
        margin.map_or(String::new(), |margin| format!(" ±{:.1}", 100.0 * margin))
    )
}

pub fn verdict(report: &Report) -> Result<Vec<String>> {
    let runs = |name: &str| {
        let found = report.policies.iter().find(|(policy, _)| policy == name);
        found.map(|(_, runs)| runs).with_context(|| format!("the report lacks {name}"))
    };
    let gain = |policy, other| anyhow::Ok(gain(runs(policy)?, runs(other)?));
    let latency = |policy: &str| Some(report.get(policy, "mean_latency")?.mean);
    let baselines = RULES.map(|(name, _)| name).into_iter().chain(Kind::ALL.map(Kind::name));
    let best = baselines.filter_map(|name| Some((latency(name)?, name))).min_by(|a, b| a.0.total_cmp(&b.0));
    let (_, best) = best.context("there is no baseline")?;

    let judge = |gain: Estimate, target: f64| match gain.mean - target {
        lead if lead < 0.0 => "missed",
        lead if lead < gain.margin.unwrap_or(0.0) => "met, but not by the whole interval",
        _ => "met",
    };
    let (on_la, on_best) = (gain("covey", "LA")?, gain("covey", best)?);
    let (whole, model, ahead) =
        (gain("covey", "greedy")?, gain("covey-no-ahead", "greedy")?, gain("greedy-ahead", "greedy")?);
    let mut remarks = vec![
        format!(
            "covey has {} of LA's mean latency; the target of at most {}% is {}",
            percent(Estimate { mean: 1.0 - on_la.mean, ..on_la }),
            100.0 * MOST_OF_LA,
            judge(on_la, 1.0 - MOST_OF_LA)
        ),
        format!(
            "covey is {} under {best}, the best baseline; the target of {}% is {}",
            percent(on_best),
            100.0 * LEAST_GAIN,
            judge(on_best, LEAST_GAIN)
        ),
        format!(
            "under greedy: {} by the model alone, {} by fetching ahead alone",
            percent(model),
            percent(ahead)
        ),
    ];
    if whole.mean > whole.margin.unwrap_or(0.0) {
        // The mean of adding it before the model and after.
        let share = (ahead.mean + whole.mean - model.mean) / 2.0 / whole.mean;
        remarks.push(format!("fetching ahead gives {:.0}% of covey's gain on greedy", 100.0 * share));
    }
    Ok(remarks)
}
