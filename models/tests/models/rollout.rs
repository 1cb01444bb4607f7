//! The rollout simulator, its baselines, the learners and the shipped model.

use std::fs;
use std::rc::Rc;

use covey_inference::Models;
use covey_models::Evaluation;
use covey_models::reinforcement::off_policy::{self, Algorithm, Budget, Environment};
use covey_models::report::{Estimate, Metrics, Report};
use covey_models::rollout::scenario::{Episode, Gateway, Mechanics, Scenario};
use covey_models::rollout::site::{Method, Site};
use covey_models::rollout::workload::{Layer, Task, Workload};
use covey_models::rollout::{self, Options, policy, records};
use covey_models::seed::{self, Purpose, Random};
use covey_shared::models::{self, Advisor, Decision};
use rand::RngExt;

fn shipped() -> Advisor {
    Advisor::new(Models::default())
}

fn metric(metrics: &Metrics, name: &str) -> f64 {
    metrics.iter().find(|metric| metric.0 == name).map_or(f64::NAN, |metric| metric.1)
}

/// Two gateways with links of 25 MB/s, a kept layer of 100 MB and a new one of 50. At the release, at 60 s,
/// one task has 10 s left and one 50 s. Another arrives a second later.
fn small(mechanics: Mechanics) -> Rc<Episode> {
    let task = |arrival, seconds| Task {
        arrival,
        seconds,
        cores: 1.0,
        gigabytes: 1.0,
        input: 0.0,
        declared: true,
        dice: 0,
    };
    Rc::new(Episode {
        scenario: Scenario { gateways: 2, mechanics, ..Scenario::default() },
        gateways: vec![Gateway { cores: 4.0, speed: 1.0, link: 25.0 }; 2],
        layers: vec![Layer { megabytes: 100.0, new: false }, Layer { megabytes: 50.0, new: true }],
        held: vec![vec![true, false]; 2],
        tasks: vec![task(50.0, 20.0), task(51.0, 59.0), task(61.0, 1.0)],
        release: 60.0,
    })
}

#[test]
fn costs_are_those_of_the_papers_equations() {
    let (paper, unshared) = (Mechanics::PAPER, Method { sharing: false, ..Method::PAPER });
    let cases: [(_, _, &[&[usize]], _); 5] = [
        // 4 s from the registry and 1 s to unpack, while the new task has nowhere to go.
        (paper, Method::PAPER, &[&[0, 1]], [5.0, 2.0, 1.0]),
        // The second gateway takes the layer from the first, in 2 s.
        (paper, Method::PAPER, &[&[0], &[1]], [8.0, 2.0, 0.0]),
        (paper, unshared, &[&[0, 1]], [15.0, 2.0, 1.0]),
        (Mechanics { shared_uplink: true, ..paper }, unshared, &[&[0, 1]], [27.0, 2.0, 1.0]),
        // Both have it after 7 s. Only the long task outlasts the 30 s of grace, and restarting takes 2 s.
        (Mechanics::DRAINING, Method::PAPER, &[&[0, 1]], [39.0, 1.0, 0.0]),
    ];
    for (mechanics, method, waves, [seconds, interrupted, offloaded]) in cases {
        let mut site = Site::new(&small(mechanics), method);
        waves.iter().for_each(|wave| site.wave(wave.iter().copied()));
        let metrics = site.metrics();
        let expected = [0.6 * seconds + 0.4 * interrupted, seconds, interrupted, offloaded];
        for (name, expected) in
            ["total_cost", "update_cost", "interrupted", "offloaded"].into_iter().zip(expected)
        {
            assert!(
                (metric(&metrics, name) - expected).abs() < 1e-4,
                "{name} of {metrics:?} in {mechanics:?}"
            );
        }
    }
}

fn evaluate(trace: Option<&std::path::Path>, records: &[Decision], episodes: u16) -> anyhow::Result<Report> {
    let advisor = &shipped();
    let options = Options { episodes: Some(episodes), ..Options::default() };
    let report = rollout::evaluate(&Evaluation { seed: 7, trace, advisor, records }, &options);
    assert!(advisor.tallies().values().all(|tally| tally.fallbacks == 0));
    report
}

#[test]
fn the_shipped_model_meets_its_targets_and_beats_its_rule() -> anyhow::Result<()> {
    let report = evaluate(None, &[], 80)?;
    let mean = |policy, metric| report.get(policy, metric).unwrap().mean;
    let cost = |policy| mean(policy, "total_cost");
    assert!(cost("covey") < 0.7 * cost("RULS") && cost("covey") < cost("covey-rule"), "{report}");
    for baseline in ["LS", "LECU"] {
        assert!(cost("covey") < 0.84 * cost(baseline), "{report}");
        assert!(mean("covey", "offloaded") < mean(baseline, "offloaded"), "{report}");
        // No straw man: the paper reports 5% to 8%.
        assert!(cost(baseline) < 0.9 * cost("RULS"), "{report}");
    }
    assert_eq!(report.remarks.iter().filter(|remark| remark.contains(": met)")).count(), 3);
    Ok(())
}

#[test]
fn one_file_serves_a_site_larger_than_any_in_training() {
    let episodes =
        rollout::episodes(&Scenario { gateways: 80, ..Scenario::default() }, &Workload::default(), 6, 7);
    let cost = |runs: Vec<Metrics>| {
        Estimate::of(&runs.iter().map(|run| metric(run, "total_cost")).collect::<Vec<_>>()).mean
    };
    let advisor = &shipped();
    let covey = cost(rollout::play(&episodes, Method::COVEY, |site| policy::covey(site, advisor)));
    assert!(covey < 0.7 * cost(rollout::play(&episodes, Method::PAPER, policy::rolling)));
    assert_eq!(advisor.tallies()[&models::Task::Rollout].fallbacks, 0);
}

#[test]
fn a_trace_is_read_by_its_columns_and_a_bad_one_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let run = |text: &str| {
        let path = folder.path().join("trace.csv");
        fs::write(&path, text).unwrap();
        evaluate(Some(&path), &[], 2).map_err(|error| format!("{error:#}"))
    };
    let layers = "\u{feff}image,tag,seq,layer_index,digest,size_bytes\r\na,b,0,0,base,9000000\r\n\r\n";
    assert!(run(layers).err().unwrap().contains("two versions"));
    // 1 s to download and at most half of one to unpack, in each of four waves.
    let report = run(&format!("{layers}a,b,1,0,base,9000000\r\na,b,1,1,top,12500000\r\n")).unwrap();
    assert!((3.0..6.0).contains(&report.get("RULS", "update_cost").unwrap().mean), "{report}");

    let report = run("arrival_s,duration_s,cpu_milli,mem_norm\n5,37,500,0.1\n").unwrap();
    assert!(report.get("RULS", "interrupted").unwrap().mean > 50.0, "{report}");
    assert!(run("t,rate\n1,2\n").err().unwrap().contains("neither a trace of layers nor one of tasks"));
}

/// What a site of this kind would have recorded.
fn recorded(scenario: &Scenario) -> Vec<Decision> {
    let mut decisions = Vec::new();
    for episode in rollout::episodes(scenario, &Workload::default(), 60, 7) {
        let mut site = Site::new(&episode, Method::COVEY);
        let mut before = (site.seconds(), 0);
        while let Some(wave) = policy::covey_wave(&mut site, &Advisor::rules_only()) {
            decisions.push(Decision {
                task: models::Task::Rollout,
                rows: wave.rows,
                chosen: wave.gateways.iter().map(|&at| at as u32).collect(),
                seconds: (site.seconds() - before.0) as f32,
                interrupted: site.interrupted - before.1,
            });
            before = (site.seconds(), site.interrupted);
        }
    }
    decisions
}

fn shop() -> Scenario {
    let (cores, speed) = (4.0..=4.0, 1.0..=1.0);
    let (task_cores, task_seconds, mechanics) = (0.3, 40.0, Mechanics::DRAINING);
    Scenario {
        gateways: 6,
        most: 3,
        cores,
        speed,
        task_cores,
        task_seconds,
        mechanics,
        ..Scenario::default()
    }
}

#[test]
fn a_site_is_recovered_from_its_records() {
    let near = |fitted: f64, truth: f64| (fitted / truth - 1.0).abs() < 0.2;
    let mut decisions = recorded(&shop());
    // Waves took longer than the site expected.
    decisions.iter_mut().for_each(|decision| decision.seconds += 10.0);
    let fitted = records::fit(&decisions).unwrap();
    assert_eq!((fitted.gateways, fitted.most, fitted.mechanics.prefetch), (6, 3, true));
    assert!(near(fitted.mechanics.settle, 12.0) && near(fitted.task_cores, 0.3), "{fitted:?}");
    assert!(evaluate(None, &decisions, 2).unwrap().scenario.contains("6 gateways"));

    // Only the interruptions tell how long these jobs run.
    let undeclared = records::fit(&recorded(&Scenario { declared: 0.0, ..shop() })).unwrap();
    assert!(near(undeclared.task_seconds, 40.0) && undeclared.declared == 0.0, "{undeclared:?}");
    let paper = records::fit(&recorded(&Scenario::default())).unwrap();
    assert!(near(paper.layer_scale, 1.0) && !paper.mechanics.prefetch, "{paper:?}");
}

#[test]
fn records_that_are_damaged_or_show_no_job_are_refused() {
    let refusal = |decisions: &[Decision]| records::fit(decisions).unwrap_err().to_string();
    assert!(
        refusal(&recorded(&Scenario { load: 0.0..=0.0, ..shop() })).contains("no recorded wave had a choice")
    );
    let mut decisions = recorded(&shop());
    decisions[2].chosen.push(99);
    assert!(refusal(&decisions).contains("decision 3 is damaged"));
}

/// The first action should match the state. Its reward comes a step late, so only a critic that looks ahead
/// can teach it.
#[derive(Default)]
struct Delayed {
    goal: f32,
    miss: Option<f32>,
}

impl Environment for Delayed {
    fn widths(&self) -> (usize, usize) {
        (2, 1)
    }

    fn reset(&mut self, random: &mut Random) -> Vec<f32> {
        *self = Self { goal: random.random(), miss: None };
        vec![self.goal, 0.0]
    }

    fn step(&mut self, action: &[f32]) -> (f32, Option<Vec<f32>>) {
        if let Some(miss) = self.miss {
            return (-miss, None);
        }
        let miss = *self.miss.insert((action[0] - (self.goal - 0.5)).abs() / 1.5);
        (0.0, Some(vec![miss, 1.0]))
    }
}

#[test]
fn every_learner_learns_from_a_late_reward() {
    let budget =
        Budget { hidden: [24, 24], updates: 1200, batch: 32, steps: 4, learning_rate: 2e-3, checkpoints: 1 };
    for (name, algorithm) in Algorithm::ALL {
        let random = &mut seed::random(1, Purpose::Training);
        let policy =
            off_policy::learn(algorithm, &mut Delayed::default(), &budget, random, &mut |_, _| Ok(()))
                .unwrap();
        let [low, high] = [0.1, 0.9].map(|goal| policy.run(&[goal, 0.0])[0].tanh());
        assert!((low + 0.4).abs() < 0.25 && (high - 0.4).abs() < 0.25, "{name} gives {low} and {high}");
    }
}
