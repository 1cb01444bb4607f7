//! The paper's sweeps and comparisons.

use std::path::Path;

use anyhow::Result;
use covey_shared::models::Advisor;

use super::lecu::{self, Lecu, Releases};
use super::scenario::{NOMINAL_GIGAHERTZ, Scenario, Span};
use super::scheduler::Scheduler;
use super::site::Method;
use super::training::{self, MOST_GATEWAYS, Waves};
use super::workload::Workload;
use super::{compare, episodes, episodes_for, play, policy};
use crate::network::Mlp;
use crate::plot::{self, Chart, Line};
use crate::reinforcement::off_policy::{self, Algorithm, Budget, Environment};
use crate::report::{Estimate, Report};
use crate::seed::{self, Purpose};

const SEED: u64 = 1;
const EPISODES: usize = 120;
const POLICIES: [&str; 7] = ["covey", "covey-rule", "LS", "LECU", "RULS", "FB", "RU"];
const LOADS: [f64; 8] = [5.0, 15.0, 25.0, 35.0, 45.0, 55.0, 65.0, 75.0];
const LOAD_LABEL: &str = "task load, % of all cores";
const SCHEDULERS: [(&str, Scheduler); 6] = [
    ("steering", Scheduler::Steering),
    ("RBA", Scheduler::Rba),
    ("random", Scheduler::Random),
    ("round-robin", Scheduler::RoundRobin),
    ("least-active", Scheduler::LeastActive),
    ("RBA, fullest first", Scheduler::RbaAscending),
];
/// What each learner gets, from each of as many seeds.
const BUDGET: Budget =
    Budget { hidden: [64, 48], updates: 2400, batch: 64, steps: 4, learning_rate: 2e-3, checkpoints: 6 };
const LEARNER_SEEDS: u64 = 5;

type Progress<'a> = &'a dyn Fn(String);

pub fn sweeps(folder: &Path, advisor: &Advisor, progress: Progress) -> Result<()> {
    let sweep = |name: &str, x_label: &str, values: &[f64], scenario: fn(f64) -> Scenario| {
        let report = |&x: &f64| {
            progress(format!("rollout: {x_label}: {x}"));
            Ok((x, run(&scenario(x), advisor)?))
        };
        let reports = values.iter().map(report).collect::<Result<Vec<_>>>()?;
        let charts = ["total_cost", "update_cost", "interrupted", "offloaded"]
            .map(|metric| Chart::sweep(x_label, metric, &POLICIES, &reports));
        plot::draw(&folder.join(format!("rollout-{name}.svg")), &format!("Rollouts by {name}"), &charts)
    };
    let sizes = format!("gateways (at most {MOST_GATEWAYS} in training)");
    sweep("gateways", &sizes, &[5.0, 10.0, 15.0, 25.0, 40.0, 70.0, 100.0], |gateways| Scenario {
        gateways: gateways as usize,
        ..Scenario::default()
    })?;
    sweep("tasks", LOAD_LABEL, &LOADS, loaded)?;
    sweep(
        "bandwidth",
        "uplink in Mbit/s, links in proportion",
        &[25.0, 50.0, 100.0, 200.0, 400.0],
        |megabits| {
            let usual = Scenario::default();
            let uplink = megabits / 8.0;
            Scenario { link: scaled(&usual.link, uplink / usual.uplink), uplink, ..usual }
        },
    )?;
    sweep("frequency", "mean CPU frequency, GHz", &[7.5, 10.0, 12.5, 15.0, 20.0, 25.0], |gigahertz| {
        let usual = Scenario::default();
        Scenario { speed: scaled(&usual.speed, gigahertz / NOMINAL_GIGAHERTZ), ..usual }
    })
}

/// LECU is trained anew for each other size of site, as far as covey's own training goes.
fn run(scenario: &Scenario, advisor: &Advisor) -> Result<Report> {
    let mut lecu = Lecu::shipped(scenario)?;
    if lecu.is_none() && scenario.gateways <= MOST_GATEWAYS {
        let budget = Budget { updates: BUDGET.updates, ..lecu::BUDGET };
        lecu = Some(Lecu::train(scenario, &budget, &mut seed::random(SEED, Purpose::Training))?);
    }
    let count = episodes_for(scenario, 2 * EPISODES).min(EPISODES);
    compare(&episodes(scenario, &Workload::default(), count, SEED), advisor, lecu.as_ref(), SEED)
}

fn loaded(percent: f64) -> Scenario {
    Scenario { load: percent / 100.0..=percent / 100.0, ..Scenario::default() }
}

fn scaled(span: &Span, factor: f64) -> Span {
    span.start() * factor..=span.end() * factor
}

/// Under RULS, since a scheduler has no choice while all gateways switch at once.
pub fn schedulers(folder: &Path, progress: Progress) -> Result<()> {
    let reports = LOADS.map(|load| {
        progress(format!("rollout: schedulers at {load}% load"));
        let episodes = episodes(&loaded(load), &Workload::default(), 2 * EPISODES, SEED);
        let policies = SCHEDULERS.map(|(name, scheduler)| {
            (name.to_owned(), play(&episodes, Method { scheduler, ..Method::PAPER }, policy::rolling))
        });
        (load, Report { scenario: String::new(), policies: policies.into(), remarks: Vec::new() })
    });
    let names = SCHEDULERS.map(|(name, _)| name);
    let charts =
        ["interrupted", "task_latency"].map(|metric| Chart::sweep(LOAD_LABEL, metric, &names, &reports));
    plot::draw(&folder.join("rollout-schedulers.svg"), "Task schedulers, under waves of 25%", &charts)
}

pub fn learners(folder: &Path, progress: Progress) -> Result<()> {
    let scenario = Scenario::default();
    let [steered, plain] =
        [Method::COVEY, Method::PAPER].map(|method| training::validation(&scenario, method, SEED));
    let waves = &mut Waves::new(|_| (scenario.clone(), Method::COVEY));
    let of_waves = |policy: &Mlp| training::validate(&steered[..EPISODES], &Advisor::new(policy.clone())).0;
    let of_releases = |policy: &Mlp| lecu::validate(&plain[..EPISODES], policy);
    let charts = [
        curves("total_cost of covey's network", waves, &of_waves, progress)?,
        curves("total_cost of LECU's network", &mut Releases::new(&scenario), &of_releases, progress)?,
    ];
    let title = format!("Learners with equal budgets, over {LEARNER_SEEDS} seeds");
    plot::draw(&folder.join("rollout-learners.svg"), &title, &charts)
}

fn curves(
    y_label: &str,
    environment: &mut dyn Environment,
    cost: &dyn Fn(&Mlp) -> f64,
    progress: Progress,
) -> Result<Chart> {
    let mut lines = Vec::new();
    for (name, algorithm) in Algorithm::ALL {
        let mut costs = std::collections::BTreeMap::<usize, Vec<f64>>::new();
        for seed in 1..=LEARNER_SEEDS {
            let random = &mut seed::random(seed, Purpose::Training);
            off_policy::learn(algorithm, environment, &BUDGET, random, &mut |update, policy| {
                costs.entry(update * BUDGET.steps).or_default().push(cost(policy));
                Ok(())
            })?;
        }
        let points: Vec<_> =
            costs.iter().map(|(&steps, costs)| (steps as f64, Estimate::of(costs))).collect();
        points.last().inspect(|(_, last)| progress(format!("rollout: {y_label}, by {name}: {last}")));
        lines.push(Line { name: name.into(), points });
    }
    Ok(Chart { x_label: "steps in the simulator".into(), y_label: y_label.into(), lines })
}
