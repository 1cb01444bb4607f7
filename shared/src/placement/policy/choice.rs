//! The choice of a gateway. The rule takes the least estimated latency. The model corrects the rule's scores
//! for what one estimate leaves out: a coming upgrade, and the work that will follow.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::features::{self, FREE_CPU, FREE_MEMORY, Row};
use super::{Candidate, Latency, Work};
use crate::models::{Advisor, Decision, Task};

/// The score that a gateway loses when its estimated latency grows by a factor of e.
const SHARPNESS: f32 = 8.0;
/// The model sees only this many candidates, the rule's best, because attention costs their square.
const SHORTLIST: usize = 20;
const PLAUSIBLE: RangeInclusive<f32> = -100.0..=100.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Chooser {
    Model,
    /// The model gave no usable answer, or there was only one candidate.
    Rule,
}

/// A gateway, and why. Each list has an entry for each candidate.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub index: usize,
    pub by: Chooser,
    /// The highest wins.
    pub scores: Vec<f32>,
    pub latencies: Vec<Latency>,
    pub rows: Vec<Row>,
}

impl Choice {
    /// For retraining, once the outcome is known.
    pub fn record(&self, seconds: f32, interrupted: u32) -> Decision {
        let rows = self.rows.iter().map(|row| row.to_vec()).collect();
        Decision { task: Task::Placement, rows, chosen: vec![self.index as u32], seconds, interrupted }
    }
}

/// `None` only if there is no candidate. Among equals it takes the emptiest, and then the first.
pub fn choose(work: &Work, candidates: &[Candidate], advisor: &Advisor) -> Option<Choice> {
    let mut choice = by_rule(work, candidates)?;
    let listed = shortlist(&choice);
    let rows: Vec<_> = listed.iter().map(|&at| choice.rows[at]).collect();
    if rows.len() > 1
        && let Some(answer) = advisor.ask(Task::Placement, &rows, PLAUSIBLE)
    {
        // Those that were not listed stay behind all that were.
        let least = answer.iter().map(|&[correction]| correction).fold(f32::INFINITY, f32::min);
        let mut corrections = vec![least; candidates.len()];
        listed.into_iter().zip(answer).for_each(|(at, [correction])| corrections[at] = correction);
        choice.scores.iter_mut().zip(corrections).for_each(|(score, correction)| *score += correction);
        choice.index = highest(&choice.scores, &choice.rows)?;
        choice.by = Chooser::Model;
    }
    Some(choice)
}

/// What [`choose`] does with no model.
pub fn by_rule(work: &Work, candidates: &[Candidate]) -> Option<Choice> {
    let latencies: Vec<_> = candidates.iter().map(|gateway| Latency::estimate(work, gateway)).collect();
    let least = latencies.iter().map(Latency::total).fold(f32::INFINITY, f32::min);
    let scores: Vec<_> = latencies.iter().map(|latency| SHARPNESS * (least / latency.total()).ln()).collect();
    let rows = features::rows(work, candidates, &latencies);
    Some(Choice { index: highest(&scores, &rows)?, by: Chooser::Rule, scores, latencies, rows })
}

fn shortlist(choice: &Choice) -> Vec<usize> {
    let mut listed: Vec<_> = (0..choice.rows.len()).collect();
    if listed.len() > SHORTLIST {
        listed.select_nth_unstable_by(SHORTLIST, |&a, &b| rank(&choice.scores, &choice.rows, a, b));
        listed.truncate(SHORTLIST);
    }
    listed
}

fn highest(scores: &[f32], rows: &[Row]) -> Option<usize> {
    (0..scores.len()).min_by(|&a, &b| rank(scores, rows, a, b))
}

/// The better comes first.
fn rank(scores: &[f32], rows: &[Row], a: usize, b: usize) -> Ordering {
    let free = |at: usize| rows[at][FREE_CPU] + rows[at][FREE_MEMORY];
    scores[b].total_cmp(&scores[a]).then_with(|| free(b).total_cmp(&free(a))).then(a.cmp(&b))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::units::{Bytes, Millicores, Resources};

    fn gateway() -> Candidate {
        let capacity = Resources { cpu: Millicores(4000), memory: Bytes::mib(4096) };
        Candidate { capacity, free: capacity, ..Candidate::default() }
    }

    fn ruled(seconds: u64, candidates: &[Candidate]) -> Option<usize> {
        let work = Work { duration: Some(Duration::from_secs(seconds)), ..Work::default() };
        choose(&work, candidates, &Advisor::rules_only()).map(|choice| choice.index)
    }

    #[test]
    fn a_faster_gateway_is_worth_a_download_only_for_long_work() {
        let site = [gateway(), Candidate { speed: Some(2.0), missing: Bytes::mib(300), ..gateway() }];
        assert_eq!((ruled(10, &site), ruled(100, &site), ruled(10, &[])), (Some(0), Some(1), None));
    }

    #[test]
    fn a_download_queue_delays_only_work_that_needs_a_download() {
        let lacking = Candidate { missing: Bytes::mib(10), ..gateway() };
        let queued = Bytes::mib(900);
        assert_eq!(ruled(10, &[Candidate { queued, ..lacking }, lacking]), Some(1));
        assert_eq!(ruled(10, &[Candidate { queued, ..gateway() }, lacking]), Some(0));
    }

    #[test]
    fn among_equals_the_emptiest_wins() {
        let free = Resources { memory: Bytes::mib(100), ..gateway().free };
        assert_eq!(ruled(10, &[Candidate { free, ..gateway() }, gateway(), gateway()]), Some(1));
    }

    #[test]
    fn the_model_corrects_the_rule_unless_it_is_absurd() {
        let site = [gateway(), Candidate { speed: Some(0.9), ..gateway() }];
        for (correction, expected) in [(5.0, (1, Chooser::Model)), (1e9, (0, Chooser::Rule))] {
            let advisor = Advisor::new(move |_, _: &[f32], _| Some(vec![0.0, correction]));
            let choice = choose(&Work::default(), &site, &advisor).unwrap();
            assert_eq!((choice.index, choice.by), expected);
        }
    }

    #[test]
    fn on_a_large_site_the_model_chooses_among_the_best() {
        let site: Vec<_> =
            (100..350u16).map(|speed| Candidate { speed: Some(speed.into()), ..gateway() }).collect();
        let prefers_slow = Advisor::new(|_, rows: &[f32], width| {
            Some(rows.chunks(width).map(|row| -50.0 * row[features::SPEED]).collect())
        });
        assert_eq!(choose(&Work::default(), &site, &prefers_slow).unwrap().index, site.len() - SHORTLIST);
    }

    #[test]
    fn nonsense_from_a_gateway_leaves_every_figure_in_range() {
        let work = Work { duration: Some(Duration::MAX), popularity: f32::NAN, ..Work::default() };
        let site = [f32::NAN, 0.0, -1.0, f32::INFINITY].map(|speed| Candidate {
            speed: Some(speed),
            link: Some(Bytes(0)),
            missing: Bytes(u64::MAX),
            free: gateway().free,
            ..Candidate::default()
        });
        let choice = by_rule(&work, &site).unwrap();
        assert!(choice.rows.as_flattened().iter().all(|value| (0.0..=1.0).contains(value)), "{choice:?}");
        assert!(choice.scores.iter().all(|score| score.is_finite()), "{choice:?}");
        assert_eq!(choice.latencies[0].duration(), Duration::MAX);
    }
}
