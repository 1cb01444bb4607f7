//! The forecast of how much of rigid pods' reservations will stay free.

pub mod generator;
pub mod guests;
pub mod policy;
mod training;
pub mod usage;

use anyhow::{Result, ensure};
use covey_shared::models::Advisor;
use rand::seq::SliceRandom;

use crate::Evaluation;
use crate::report::{self, Metrics, Report};
use crate::seed::{self, Purpose, Random};
use policy::{PeakRule, Truth};
pub use training::train;
use usage::Group;

/// The pods of one gateway.
pub const GROUP: usize = 10;
const SIGMAS: [f64; 6] = [0.5, 1.0, 2.0, 3.0, 5.0, 8.0];

#[derive(clap::Args)]
pub struct Options {
    /// How many groups of pods to generate
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=2000), conflicts_with = "trace")]
    pub groups: u16,
    /// Group a trace's VMs at random, by the seed, and not in the file's order
    #[arg(long)]
    pub shuffle: bool,
    /// Seat elastic pods on present and on forecast slack, and count their evictions
    #[arg(long)]
    pub guests: bool,
}

pub fn evaluate(
    &Evaluation { seed, trace, advisor, records }: &Evaluation,
    options: &Options,
) -> Result<Report> {
    ensure!(records.is_empty(), "slack takes no records\n  help: give recorded use with --trace");
    ensure!(trace.is_some() || !options.shuffle, "--shuffle needs a --trace");
    let mut random = seed::random(seed, Purpose::Evaluation);
    let (groups, source): (Vec<_>, _) = match trace {
        Some(path) => {
            let mut pods = usage::read(path)?;
            if options.shuffle {
                pods.shuffle(&mut random);
            }
            (pods.chunks(GROUP).map(|pods| Group::new(pods.into())).collect(), path.display().to_string())
        }
        None => {
            ((0..options.groups).map(|_| generator::draw(GROUP, &mut random)).collect(), "generated".into())
        }
    };
    let scenario =
        format!("slack: {source}, seed {seed}, {} groups of {GROUP} pods, an hour ahead", groups.len());
    let report =
        if options.guests { seating(&groups, advisor, &mut random) } else { forecasts(&groups, advisor) };
    Ok(Report { scenario, ..report })
}

fn forecasts(groups: &[Group], model: &Advisor) -> Report {
    let truths: Vec<_> = groups.iter().map(Truth::new).collect();
    let rules: Vec<_> = groups.iter().map(PeakRule::new).collect();
    let peak = |sigmas| -> Vec<_> {
        truths.iter().zip(&rules).map(|(truth, rule)| truth.score(&rule.at(sigmas))).collect()
    };
    let covey = |model, learns| -> Vec<_> {
        truths
            .iter()
            .zip(groups)
            .map(|(truth, group)| truth.score(&policy::covey(group, model, learns)))
            .collect()
    };
    let (rules_only, ours) = (Advisor::rules_only(), covey(model, true));
    let remarks = verdict(means(&ours), |sigmas| means(&peak(sigmas)));
    let mut policies: Vec<_> = SIGMAS.map(|sigmas| (format!("peak@{sigmas}"), peak(sigmas))).into();
    policies.push(("covey-no-model".into(), covey(&rules_only, true)));
    policies.push(("covey-no-learning".into(), covey(model, false)));
    policies.push(("covey".into(), ours));
    Report { scenario: String::new(), policies, remarks }
}

/// `reclaimed` and `violations`, over the groups.
fn means(scores: &[Metrics]) -> [f64; 2] {
    let estimates = report::estimates(scores);
    [0, 1].map(|at| estimates[at].1.mean)
}

/// The target is to reclaim as much as `peak@3`, with at most half the violations of the best N that
/// reclaims as much as covey. A finer choice of N makes it harder, so both are given.
pub fn verdict([reclaimed, violations]: [f64; 2], peak: impl Fn(f64) -> [f64; 2]) -> Vec<String> {
    let met = |met| if met { "met" } else { "missed" };
    let against = |sigmas: &mut dyn Iterator<Item = f64>| {
        let rivals =
            sigmas.map(|sigmas| (sigmas, peak(sigmas))).filter(|(_, [theirs, _])| *theirs >= reclaimed);
        match rivals.min_by(|(_, [_, a]), (_, [_, b])| a.total_cmp(b)) {
            Some((sigmas, [_, theirs])) => format!(
                "{violations:.4} against {theirs:.4} for peak@{sigmas}, a ratio of {:.3}: {}",
                if violations == 0.0 { 0.0 } else { violations / theirs },
                met(violations <= theirs / 2.0)
            ),
            None => "no N reclaims as much as covey: met".into(),
        }
    };
    let [usual, _] = peak(3.0);
    vec![
        format!("Reclaim as much as peak@3: {reclaimed:.4} against {usual:.4}: {}", met(reclaimed >= usual)),
        format!(
            "Half the violations of the best listed N that reclaims as much: {}",
            against(&mut SIGMAS.into_iter())
        ),
        format!(
            "The same with N in steps of 0.1: {}",
            against(&mut (0..=100).map(|tenths| f64::from(tenths) / 10.0))
        ),
    ]
}

fn seating(groups: &[Group], model: &Advisor, random: &mut Random) -> Report {
    let arrivals: Vec<_> = groups.iter().map(|group| guests::draw(group, random)).collect();
    let policies = [("present-slack", false), ("covey", true)].map(|(name, forecast)| {
        let runs = groups
            .iter()
            .zip(&arrivals)
            .map(|(group, arrivals)| guests::seat(group, arrivals, forecast, model));
        (name.to_owned(), runs.collect())
    });
    Report { scenario: String::new(), policies: policies.into(), remarks: Vec::new() }
}
