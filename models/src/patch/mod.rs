//! Which patches cross a thin link, and when: greedy, the DSOC paper's priority, and covey's.

pub mod workload;

use std::time::Duration;

use anyhow::{Result, ensure};
use covey_shared::patches::{AppReport, Case, Conditions, Priority, Weights, admit, at_once};
use covey_shared::units::Bytes;
use rand::RngExt;

use self::workload::{Classifier, MINUTES};
use crate::Evaluation;
use crate::report::{Metrics, Report};
use crate::seed::{self, Purpose};

const EPISODES: usize = 20;
/// Per second: 2 Mbit/s.
const UPLINK: Bytes = Bytes(250_000);

#[derive(clap::Args)]
pub struct Options {
    /// What a megabyte must buy under covey's priority, in points of accuracy for an hour
    #[arg(long, default_value_t = Weights::default().price)]
    pub price: f32,
}

/// One classifier on the site.
#[derive(Default)]
struct Served {
    /// How many of its updates have been published, and how many it has.
    published: usize,
    applied: usize,
    waiting_since: Option<u32>,
    /// The version under way, and the bytes to come.
    coming: Option<(usize, f32)>,
}

pub fn evaluate(evaluation: &Evaluation, options: &Options) -> Result<Report> {
    ensure!(evaluation.trace.is_none(), "patch takes no trace, because its workload is synthetic");
    let (seed, mut random) = (evaluation.seed, seed::random(evaluation.seed, Purpose::Evaluation));
    let episodes: Vec<_> =
        (0..EPISODES).map(|_| workload::draw(random.random_range(40..=140), &mut random)).collect();
    let ours = Weights { price: options.price, ..Weights::default() };
    let policies =
        [("greedy", None), ("dsoc", Some(Weights::PAPER)), ("covey", Some(ours))].map(|(name, weights)| {
            (name.to_owned(), episodes.iter().map(|it| run(it, weights.as_ref())).collect())
        });
    let scenario =
        format!("patch: seed {seed}, {EPISODES} fortnights of 40 to 140 classifiers behind 2 Mbit/s");
    let mut report = Report { scenario, policies: policies.into(), remarks: Vec::new() };
    for policy in ["dsoc", "covey"] {
        let percent =
            |metric| Some(100.0 * report.get(policy, metric)?.mean / report.get("greedy", metric)?.mean);
        let shares = percent("accuracy_gain").zip(percent("bytes"));
        report.remarks.extend(shares.map(|(gain, bytes)| {
            format!("{policy} has {gain:.1}% of greedy's gain for {bytes:.1}% of its bytes.")
        }));
    }
    Ok(report)
}

/// With no weights the oldest patch goes first. Under every policy a newer patch replaces a waiting one.
pub fn run(classifiers: &[Classifier], weights: Option<&Weights>) -> Metrics {
    let mut site: Vec<_> = classifiers.iter().map(|_| Served::default()).collect();
    let mean_execution_ms =
        classifiers.iter().map(|it| it.execution_ms).sum::<f32>() / classifiers.len() as f32;
    let (mut gain, mut bytes, mut updates) = (0.0, 0.0, 0.0);
    for minute in 0..MINUTES {
        for (served, classifier) in site.iter_mut().zip(classifiers) {
            while classifier.updates.get(served.published).is_some_and(|update| update.minute <= minute) {
                served.published += 1;
                served.waiting_since.get_or_insert(minute);
            }
            gain += f64::from(served.accuracy(classifier) - classifier.accuracy);
        }
        let under_way = site.iter().filter(|served| served.coming.is_some()).count();
        let room = at_once(Some(UPLINK)).saturating_sub(under_way);
        let mut waiting: Vec<_> = (0..site.len())
            .filter(|at| site[*at].waiting_since.is_some() && site[*at].coming.is_none())
            .collect();
        waiting.sort_by_key(|at| site[*at].waiting_since);
        let starting = weights.map_or(Vec::from_iter(0..room.min(waiting.len())), |weights| {
            let priority =
                |at: &usize| site[*at].priority(&classifiers[*at], mean_execution_ms, minute, weights);
            admit(&waiting.iter().map(priority).collect::<Vec<_>>(), room)
        });
        for at in starting.into_iter().map(|rank| waiting[rank]) {
            let served = &mut site[at];
            let size = classifiers[at].patch_bytes(served.published - served.applied);
            (served.coming, served.waiting_since) = (Some((served.published, size)), None);
            (bytes, updates) = (bytes + f64::from(size), updates + 1.0);
        }
        let share = UPLINK.0 as f32 * 60.0
            / site.iter().filter(|served| served.coming.is_some()).count().max(1) as f32;
        for served in &mut site {
            served.coming.iter_mut().for_each(|(_, left)| *left -= share);
            served.applied = served
                .coming
                .take_if(|(_, left)| *left <= 0.0)
                .map_or(served.applied, |(version, _)| version);
        }
    }
    vec![
        ("accuracy_gain", gain / f64::from(MINUTES) / classifiers.len() as f64),
        ("bytes", bytes),
        ("updates", updates),
    ]
}

impl Served {
    fn accuracy(&self, classifier: &Classifier) -> f32 {
        classifier.updates[..self.applied].last().map_or(classifier.accuracy, |update| update.accuracy)
    }

    fn priority(
        &self,
        classifier: &Classifier,
        mean_execution_ms: f32,
        minute: u32,
        weights: &Weights,
    ) -> Priority {
        let update = &classifier.updates[self.published - 1];
        let case = Case {
            accuracy: Some(update.declared),
            latency: Some(Duration::from_secs_f32(update.latency_ms / 1000.0)),
            bytes: Bytes(classifier.patch_bytes(self.published - self.applied) as u64),
            waited: Duration::from_mins(u64::from(minute - self.waiting_since.unwrap_or(minute))),
            urgent: false,
        };
        let report = AppReport {
            accuracy: Some(self.accuracy(classifier)),
            latency_ms: Some(
                classifier.updates[..self.applied].last().map_or(classifier.latency_ms, |it| it.latency_ms),
            ),
            execution_ms: Some(classifier.execution_ms),
            ..AppReport::default()
        };
        Priority::of(
            &case,
            &[Conditions { shares: classifier.shares, report, mean_execution_ms: Some(mean_execution_ms) }],
            weights,
        )
    }
}
