//! Autoscaling: the simulator, the baselines and the shipped forecaster.
#![allow(clippy::unwrap_used, clippy::panic)]

mod container;
mod controller;

use std::fs;

use covey_inference::Models;
use covey_models::scale::hpa::Hpa;
use covey_models::scale::rls::{Rls, Weights};
use covey_models::scale::simulator::{self, ONE_CORE, Scenario, queue};
use covey_models::scale::target::{Standing, verdicts};
use covey_models::scale::{Signals, covey, trace, workload};
use covey_models::seed::{self, Purpose};
use covey_shared::models::Advisor;
use covey_shared::scale::{Observation, Size};
use covey_shared::units::Millicores;

/// What a policy saw in each tick of the default scenario.
fn watch(load: &[f32], mut policy: impl FnMut(&Observation) -> Size) -> Vec<Observation> {
    let mut all = Vec::new();
    simulator::run(&Scenario::default(), load, queue, |seen| {
        all.push(*seen);
        policy(seen)
    });
    all
}

#[test]
fn a_replica_is_an_m_d_1_queue() {
    // 10 ms of service at 80%: 10 + 10 x 0.8 / 0.4.
    let served = queue(160.0, Size { replicas: 2, cpu: Millicores(500) });
    assert!((served.latency.unwrap() - 0.030).abs() < 1e-6 && (served.used - 0.8).abs() < 1e-6);
    let overloaded = queue(400.0, Size { replicas: 1, cpu: ONE_CORE });
    assert!(overloaded.latency.unwrap() > 1.0 && overloaded.used == 1.0);
}

#[test]
fn a_starting_replica_is_paid_for_and_serves_after_thirty_seconds() {
    let two = |_: &Observation| Size { replicas: 2, cpu: ONE_CORE };
    assert_eq!(watch(&[300.0; 5], two).iter().map(|seen| seen.ready).collect::<Vec<_>>(), [1, 1, 1, 2, 2]);
    let outcome = simulator::run(&Scenario::default(), &[300.0; 5], queue, two);
    assert_eq!((outcome.violations(), outcome.cpu()), (0.6, 1.8));
}

#[test]
fn the_hpa_doubles_when_saturated_tolerates_a_tenth_and_waits_five_minutes() {
    let load = [vec![400.0; 10], vec![430.0; 10], vec![90.0; 25]].concat();
    let mut hpa = Hpa::new(50);
    let replicas: Vec<_> =
        watch(&load, |seen| hpa.decide(seen)).iter().map(|seen| seen.size.replicas).collect();
    assert_eq!(replicas, [vec![1, 2, 2, 2], vec![4; 36], vec![1; 5]].concat());
}

#[test]
fn the_papers_learner_finds_a_size_for_a_steady_load() {
    let mut rls =
        Rls::new(Weights::ROSSI, Scenario::default().bounds.latency, seed::random(1, Purpose::Evaluation));
    let seen = watch(&[500.0; 4000], |seen| rls.decide(seen));
    let late = |ticks: &[Observation]| {
        ticks.iter().filter(|seen| seen.latency > Scenario::default().bounds.latency).count()
    };
    assert!(late(&seen[..500]) > 2 * late(&seen[3500..]), "{} {}", late(&seen[..500]), late(&seen[3500..]));
    let size = seen[3999].size;
    assert!(size.replicas * size.cpu.0 <= 5000, "{size}");
}

fn standing(name: &str, violations: f64, cpu: f64) -> Standing {
    Standing { name: name.into(), violations, cpu }
}

#[test]
fn the_target_can_be_missed_in_each_of_its_ways() {
    let baselines = [
        standing("hpa@50", 0.0002, 4.0),
        standing("hpa@60", 0.0008, 3.0),
        standing("hpa@70", 0.02, 2.0),
        standing("rls", 0.1, 1.9),
    ];
    let met = |violations, cpu| -> Vec<_> {
        verdicts(&standing("covey", violations, cpu), &baselines).iter().map(|verdict| verdict.met).collect()
    };
    assert_eq!(met(0.01, 2.5), [true, true, true, true]);
    assert_eq!(met(0.011, 2.5), [true, false, true, true]);
    assert_eq!(met(0.0, 3.1), [true, false, true, false]);
    assert_eq!(met(0.0, 4.1), [false, false, true, false]);
    assert_eq!(met(0.2, 1.0), [true, false, false, false]);
}

#[test]
fn the_shipped_model_meets_the_target_on_unseen_loads_and_saves_cpu_over_the_plain_rule() {
    let (scenario, mut random) = (Scenario::default(), seed::random(2, Purpose::Evaluation));
    let load: Vec<_> = (0..12).flat_map(|_| workload::draw(1500, &mut random)).collect();
    let stand = |name: &str, outcome: simulator::Outcome| standing(name, outcome.violations(), outcome.cpu());
    let hpas = [50, 60, 70, 80, 90].map(|percent| {
        let mut hpa = Hpa::new(percent);
        stand(&format!("hpa@{percent}"), simulator::run(&scenario, &load, queue, |seen| hpa.decide(seen)))
    });
    let [model, rule] = [Advisor::new(Models::default()), Advisor::rules_only()]
        .map(|advisor| stand("covey", covey(&scenario, &load, &advisor, Signals::All)));
    let verdicts = verdicts(&model, &hpas);
    assert!(verdicts.len() == 2 && verdicts.iter().all(|verdict| verdict.met), "{verdicts:?}");
    assert!(model.cpu < rule.cpu, "{model:?} {rule:?}");
}

fn replay(text: &str) -> Result<Vec<f32>, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rate.csv");
    fs::write(&path, text).unwrap();
    trace::read(&path).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_trace_of_any_step_and_size_becomes_ticks_with_the_same_peak() {
    assert_eq!(replay("t_s,requests\n600,1\n630,2\n").unwrap(), [750.0, 750.0, 1500.0, 1500.0]);
    assert_eq!(replay("t_s,requests\n0,1e9\n10,2e9\n20,3e9\n30,1\n").unwrap(), [750.0, 1500.0]);
    assert_eq!(
        replay("\u{feff}t_s,requests\r\n0,4\r\n\r\n15,2\r\n45,1\r\n").unwrap(),
        [1500.0, 750.0, 0.0, 375.0]
    );
    assert_eq!(replay("t_s,requests\n0,7\n").unwrap(), [1500.0]);
}

#[test]
fn a_bad_trace_is_refused_with_its_cause() {
    for (text, cause) in [
        ("image,size\na,1\n", "is not a rate trace"),
        ("t_s,requests\n", "has no rows"),
        ("t_s,requests\n0,0\n15,0\n", "has no requests"),
        ("t_s,requests\n0,1\n15,-1\n", "row 2 has -1 requests"),
        ("t_s,requests\n0,NaN\n", "row 1 has NaN requests"),
        ("t_s,requests\n15,1\n15,1\n", "row 2 is not later"),
        ("t_s,requests\n0,1\n1e12,1\n", "the limit is a year"),
    ] {
        let error = replay(text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
