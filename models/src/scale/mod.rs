//! Autoscaling: a simulated service, the baselines, and the forecaster's training.

pub mod hpa;
pub mod rls;
pub mod simulator;
pub mod target;
pub mod threshold;
pub mod trace;
pub mod training;
pub mod workload;

use anyhow::{Context, Result, ensure};
use covey_shared::models::Advisor;
use covey_shared::scale::{Controller, Observation, Size};

use crate::Evaluation;
use crate::report::Report;
use crate::seed::{self, Purpose};
use hpa::Hpa;
use rls::{Rls, Weights};
use simulator::{Outcome, Scenario, queue};
use target::Standing;
use threshold::Setting;
pub use training::train;

const DAYS: usize = 20;

#[derive(clap::Args)]
pub struct Options {
    /// The replicas that every policy begins with
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=10))]
    pub replicas: u32,
}

/// What the controller is told.
#[derive(Clone, Copy, PartialEq)]
pub enum Signals {
    All,
    /// As for a service with no proxy.
    CpuOnly,
}

/// The agent's controller, from nothing learnt.
pub fn covey(scenario: &Scenario, load: &[f32], advisor: &Advisor, signals: Signals) -> Outcome {
    let mut controller = Controller::new(None);
    simulator::run(scenario, load, queue, |&seen| {
        let seen =
            if signals == Signals::All { seen } else { Observation { rate: None, latency: None, ..seen } };
        controller.step(&scenario.bounds, &seen, advisor).size
    })
}

/// A policy's outcome on each load.
struct Runs {
    standing: Standing,
    outcomes: Vec<Outcome>,
}

struct Episodes {
    scenario: Scenario,
    loads: Vec<Vec<f32>>,
}

impl Episodes {
    fn each(&self, name: &str, run: impl Fn(&[f32]) -> Outcome) -> Runs {
        let outcomes: Vec<_> = self.loads.iter().map(|load| run(load)).collect();
        let (violations, cpu) = (mean(&outcomes, Outcome::violations), mean(&outcomes, Outcome::cpu));
        Runs { standing: Standing { name: name.into(), violations, cpu }, outcomes }
    }

    fn baseline<P: FnMut(&Observation) -> Size>(&self, name: &str, policy: impl Fn() -> P) -> Runs {
        self.each(name, |load| simulator::run(&self.scenario, load, queue, policy()))
    }

    fn hpa(&self, percent: u32) -> Runs {
        self.baseline(&format!("hpa@{percent}"), || {
            let mut hpa = Hpa::new(percent);
            move |seen: &Observation| hpa.decide(seen)
        })
    }

    fn rls(&self, name: &str, weights: Weights, seed: u64) -> Runs {
        self.baseline(name, || {
            let mut rls =
                Rls::new(weights, self.scenario.bounds.latency, seed::random(seed, Purpose::Evaluation));
            move |seen: &Observation| rls.decide(seen)
        })
    }

    /// Tuned in hindsight on these very loads, which flatters it.
    fn threshold(&self, cpu: f64) -> Option<(Setting, Runs)> {
        let run = |setting: Setting| (setting, self.baseline("threshold", || setting.policy()));
        let tried: Vec<_> = Setting::grid().map(run).collect();
        target::best_within(&tried, cpu, |(_, runs)| &runs.standing).map(|&(setting, _)| run(setting))
    }
}

fn mean<T>(all: &[T], value: impl Fn(&T) -> f64) -> f64 {
    all.iter().map(value).sum::<f64>() / all.len() as f64
}

/// Runs every policy on the same loads.
pub fn evaluate(
    &Evaluation { seed, trace, advisor, records }: &Evaluation,
    &Options { replicas }: &Options,
) -> Result<Report> {
    ensure!(records.is_empty(), "scale takes no records\n  help: replay a service's requests with --trace");
    let mut random = seed::random(seed, Purpose::Evaluation);
    let (loads, source) = match trace {
        Some(path) => {
            let load = trace::read(path)?;
            let source = format!("{} ticks of {}", load.len(), path.display());
            (vec![load], source)
        }
        None => (
            (0..DAYS).map(|_| workload::draw(workload::DAY, &mut random)).collect(),
            format!("seed {seed}, mean of {DAYS} generated days"),
        ),
    };
    let mut scenario = Scenario::default();
    scenario.first.replicas = replicas;
    let episodes = Episodes { scenario, loads };

    let ours = [
        ("covey", advisor, Signals::All),
        ("covey-no-model", &Advisor::rules_only(), Signals::All),
        ("covey-cpu-only", advisor, Signals::CpuOnly),
    ]
    .map(|(name, advisor, signals)| {
        episodes.each(name, |load| covey(&episodes.scenario, load, advisor, signals))
    });
    let (setting, threshold) = episodes.threshold(ours[0].standing.cpu).context("no threshold was tried")?;
    let mut all: Vec<_> = (20..=90).step_by(10).map(|percent| episodes.hpa(percent)).collect();
    all.extend([
        episodes.rls("rls", Weights::PAPER, seed),
        episodes.rls("rls-rossi", Weights::ROSSI, seed),
        threshold,
    ]);

    let baselines: Vec<_> = all.iter().map(|runs| runs.standing.clone()).collect();
    let mut remarks = vec![
        "cpu is the mean of the cores granted; changes are per hour".into(),
        format!(
            "threshold is the best of {} settings within covey's CPU, on this very load: {setting}",
            Setting::grid().count()
        ),
    ];
    let verdicts = target::verdicts(&ours[0].standing, &baselines).into_iter();
    remarks.extend(verdicts.map(|it| format!("{}: {}", if it.met { "met" } else { "MISSED" }, it.claim)));
    let row = |runs: Runs| (runs.standing.name, runs.outcomes.iter().map(Outcome::metrics).collect());
    Ok(Report {
        scenario: format!("scale: {source}, with the busiest tick at {} req/s", workload::PEAK),
        policies: all.into_iter().chain(ours).map(row).collect(),
        remarks,
    })
}
