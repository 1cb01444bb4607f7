//! The agent's controller, with the shipped model, on containers that it knows nothing of.

use std::ops::Range;
use std::time::Duration;

use covey_inference::Models;
use covey_models::scale::simulator::{self, Outcome, Scenario, cores};
use covey_models::scale::{Signals, covey, workload};
use covey_models::seed::{self, Purpose};
use covey_shared::models::{Advisor, Task};
use covey_shared::scale::{Bounds, Constraint, Controller, Learnt, Observation, Outlook, Reason, Size, Step};
use covey_shared::units::Millicores;
use rand::seq::IndexedRandom;

use super::container::{Container, WEB};

const TARGET: Duration = Duration::from_millis(100);

fn scenario(tick: u64) -> Scenario {
    let bounds = Bounds {
        min_replicas: 1,
        max_replicas: 6,
        min_cpu: Millicores(50),
        max_cpu: Millicores(500),
        latency: Some(TARGET),
    };
    let (tick, start_up) = (Duration::from_secs(tick), Duration::from_secs(4));
    Scenario { first: Size { replicas: 1, cpu: bounds.max_cpu }, bounds, tick, start_up }
}

fn shipped() -> Advisor {
    Advisor::new(Models::default())
}

fn steps(levels: &[(f32, usize)]) -> Vec<f32> {
    levels.iter().flat_map(|&(rate, ticks)| vec![rate; ticks]).collect()
}

/// What truly happened in each tick, and what the controller made of it.
struct Run(Vec<(Observation, Step)>, Outcome);

impl Run {
    fn of(scenario: &Scenario, service: Container, load: &[f32]) -> Self {
        Self::told(scenario, service, load, |seen| seen)
    }

    fn told(
        scenario: &Scenario,
        service: Container,
        load: &[f32],
        tell: fn(Observation) -> Observation,
    ) -> Self {
        let (mut controller, advisor, mut ticks) = (Controller::new(None), shipped(), Vec::new());
        let outcome = simulator::run(scenario, load, service.serving(scenario.tick.as_secs_f32()), |&seen| {
            let step = controller.step(&scenario.bounds, &tell(seen), &advisor);
            assert_eq!(step.size, scenario.bounds.clamp(step.size));
            ticks.push((seen, step.clone()));
            step.size
        });
        assert_eq!(advisor.tallies()[&Task::Scale].fallbacks, 0);
        Self(ticks, outcome)
    }

    fn mean(&self, ticks: Range<usize>, value: impl Fn(&Observation) -> f32) -> f32 {
        self.0[ticks.clone()].iter().map(|(seen, _)| value(seen)).sum::<f32>() / ticks.len() as f32
    }

    fn late(&self, ticks: Range<usize>) -> f32 {
        self.mean(ticks, |seen| f32::from(seen.latency > Some(TARGET)))
    }

    fn cpu(&self, ticks: Range<usize>) -> f32 {
        self.mean(ticks, |seen| seen.size.replicas as f32 * cores(seen.size.cpu))
    }

    fn replicas(&self, tick: usize) -> u32 {
        self.0[tick].0.size.replicas
    }

    fn outlook(&self, tick: usize) -> &Outlook {
        let Reason::Planned(outlook) = &self.0[tick].1.reason else { panic!("nothing was planned") };
        outlook
    }
}

const TENFOLD: [(f32, usize); 3] = [(15.0, 40), (150.0, 60), (15.0, 120)];

#[test]
fn a_tenfold_rise_and_fall_is_followed_both_ways_at_any_tick() {
    for tick in [2, 15, 60] {
        let run = Run::of(&scenario(tick), WEB, &steps(&TENFOLD));
        let replicas = [39, 46, 160].map(|at| run.replicas(at));
        assert!(matches!(replicas, [1, 3..=6, 1..=2]), "tick {tick}: {replicas:?}");
        let late = [0..40, 48..100, 100..220].map(|ticks| run.late(ticks));
        assert!(late.iter().all(|&late| late <= 0.05), "tick {tick}: {late:?}");
        assert!(run.cpu(180..220) < 0.75, "tick {tick}: {}", run.cpu(180..220));
    }
}

#[test]
fn forty_ticks_after_a_single_rush_one_replica_is_left() {
    let service = Container { cost: 0.004, idle: 0.002, network: 0.002, burst: 1.0, ..WEB };
    let mut scenario = scenario(3);
    scenario.bounds =
        Bounds { max_replicas: 3, min_cpu: Millicores(100), max_cpu: Millicores(250), ..scenario.bounds };
    scenario.first = scenario.bounds.smallest();
    for before in [5, 13, 20, 27, 200] {
        let run = Run::of(&scenario, service, &steps(&[(6.0, before), (60.0, 10), (6.0, 100)]));
        assert!(run.replicas(before - 1) == 1 && run.replicas(before + 5) > 1, "{before}");
        let calm = before + 50..before + 110;
        assert_eq!(run.mean(calm.clone(), |seen| seen.size.replicas as f32), 1.0, "{before}");
        assert!(run.cpu(calm.clone()) < 0.2 && run.late(calm) == 0.0, "{before}");
    }
}

#[test]
fn cpu_alone_is_enough() {
    let unproxied: [fn(_) -> _; 2] = [
        |seen| Observation { rate: None, latency: None, ..seen },
        |seen| Observation { rate: Some(0.0), latency: None, ..seen },
    ];
    for tell in unproxied {
        let run = Run::told(&scenario(15), WEB, &steps(&TENFOLD), tell);
        assert!(run.replicas(46) >= 3 && run.replicas(160) <= 2);
        assert!(run.late(48..220) <= 0.05, "{}", run.late(48..220));
    }
}

#[test]
fn cost_and_latency_are_learnt() {
    let run = Run::of(&scenario(15), WEB, &steps(&[(20.0, 60), (100.0, 60), (50.0, 80)]));
    let outlook = run.outlook(199);
    assert!((outlook.cost.unwrap().as_secs_f32() / WEB.cost - 1.0).abs() < 0.1, "{outlook}");
    let latency = run.mean(180..200, |seen| seen.latency.unwrap().as_secs_f32());
    assert!((outlook.latency.unwrap().as_secs_f32() / latency - 1.0).abs() < 0.3, "{latency}: {outlook}");
    assert!(outlook.to_string().contains("req/s; the model allows for"), "{outlook}");
}

#[test]
fn a_steady_load_leaves_the_size_alone() {
    for rate in [0.0, 5.0, 35.0, 70.0, 110.0] {
        let Run(_, outcome) = Run::of(&scenario(15), WEB, &[rate; 1500]);
        assert!(outcome.replica_changes() < 2.0 && outcome.limit_changes() < 30.0, "{rate}: {outcome:?}");
        assert!(outcome.violations() < 0.02, "{rate}: {outcome:?}");
        assert!(outcome.cpu() < 0.2 + 2.0 * f64::from(rate * WEB.cost), "{rate}: {outcome:?}");
    }
}

#[test]
fn bursts_that_use_up_the_quota_get_room_though_mean_use_is_low() {
    let run = Run::of(&scenario(15), Container { burst: 8.0, ..WEB }, &[40.0; 400]);
    assert!(run.late(40..400) < 0.1, "{}", run.late(40..400));
    assert!(run.cpu(40..400) > 2.0 * 40.0 * WEB.cost);
}

#[test]
fn a_target_that_no_size_meets_does_not_take_the_maximum() {
    let run = Run::of(&scenario(15), Container { network: 0.3, ..WEB }, &[50.0; 400]);
    assert!(run.cpu(100..400) < 1.0, "{}", run.cpu(100..400));
    assert!(run.mean(100..400, |seen| seen.latency.unwrap().as_secs_f32()) < 0.4);
    assert!(matches!(run.outlook(399).constraint, Some(Constraint::OutOfReach { .. })));
}

#[test]
fn a_single_thread_gets_replicas_in_place_of_a_limit_that_it_cannot_use() {
    let mut scenario = scenario(15);
    scenario.bounds.max_cpu = Millicores(4000);
    let load = steps(&[(40.0, 30), (250.0, 100)]);
    let [one, four] = [1.0, 4.0].map(|threads| Run::of(&scenario, Container { threads, ..WEB }, &load));
    assert!(one.replicas(129) >= 3 && four.replicas(129) <= 2);
    assert!(one.late(40..130) < 0.05 && four.late(40..130) < 0.05);
}

#[test]
fn either_range_may_be_a_single_value() {
    let (mut horizontal, mut vertical) = (scenario(15), scenario(15));
    horizontal.bounds.min_cpu = horizontal.bounds.max_cpu;
    vertical.bounds = Bounds { max_replicas: 1, max_cpu: Millicores(3000), ..vertical.bounds };
    for scenario in [horizontal, vertical] {
        let run = Run::of(&scenario, WEB, &steps(&TENFOLD));
        assert!(run.late(48..220) <= 0.05 && run.cpu(200..220) <= 0.5, "{:?}", scenario.bounds);
    }
}

#[test]
fn overload_at_the_maximum_is_named() {
    let run = Run::of(&scenario(15), WEB, &[1000.0; 20]);
    assert_eq!(run.0[19].1.size, scenario(15).bounds.largest());
    assert_eq!(run.outlook(19).constraint, Some(Constraint::Maximum));
}

fn seen(replicas: u32, used: u32) -> Observation {
    Observation {
        elapsed: Duration::from_secs(15),
        size: Size { replicas, cpu: Millicores(500) },
        ready: replicas,
        rate: None,
        latency: None,
        cpu_used: Some(Millicores(used)),
        throttled: None,
        start_up: None,
    }
}

#[test]
fn with_nothing_known_the_size_is_held() {
    let (mut controller, bounds, advisor) = (Controller::new(None), scenario(15).bounds, shipped());
    let unknown = Observation { cpu_used: None, ..seen(3, 0) };
    for (seen, reason) in
        [(unknown, Reason::LoadUnknown), (Observation { ready: 0, ..seen(3, 0) }, Reason::NoneReady)]
    {
        for _ in 0..100 {
            assert_eq!(
                controller.step(&bounds, &seen, &advisor),
                Step { size: seen.size, reason: reason.clone() }
            );
        }
    }
}

#[test]
fn advice_that_is_not_taken_stands() {
    let (mut controller, bounds, advisor) = (Controller::new(None), scenario(15).bounds, shipped());
    let advice: Vec<_> = (0..80).map(|_| controller.step(&bounds, &seen(5, 100), &advisor).size).collect();
    assert_eq!(advice[10].replicas, 5);
    assert!(advice[25..].iter().all(|size| size.replicas == 1), "{advice:?}");
}

#[test]
fn early_calls_do_not_hurry_a_replica_away() {
    let (mut controller, bounds, advisor) = (Controller::new(None), scenario(15).bounds, shipped());
    for call in 0..45 {
        let elapsed = Duration::from_secs(if call % 5 == 0 { 15 } else { 1 });
        assert_eq!(
            controller.step(&bounds, &Observation { elapsed, ..seen(5, 100) }, &advisor).size.replicas,
            5
        );
    }
}

#[test]
fn a_controller_resumes_exactly_from_under_a_kilobyte() {
    let (scenario, advisor) = (scenario(15), shipped());
    let mut unbroken = Controller::new(None);
    simulator::run(&scenario, &steps(&TENFOLD), WEB.serving(15.0), |seen| {
        let json = serde_json::to_string(&unbroken.learnt()).unwrap();
        assert!(json.len() < 1000, "{} bytes: {json}", json.len());
        let mut resumed = Controller::new(Some(serde_json::from_str(&json).unwrap()));
        let step = unbroken.step(&scenario.bounds, seen, &advisor);
        assert_eq!(resumed.step(&scenario.bounds, seen, &advisor), step);
        step.size
    });
}

#[test]
fn damaged_learning_reads_as_none() {
    let read = |json| serde_json::from_str::<Learnt>(json).unwrap();
    assert_ne!(read(r#"{"tick": 15}"#), Learnt::default());
    for json in [r#"{"tick": 0}"#, r#"{"response": {"ceiling": -1}}"#, r#"{"forecaster": {"stretch": 1e30}}"#]
    {
        assert_eq!(read(json), Learnt::default(), "{json}");
    }
}

#[test]
fn absurd_observations_stay_in_bounds_and_spoil_nothing() {
    let mut random = seed::random(1, Purpose::Evaluation);
    let (mut controller, advisor) = (Controller::new(None), shipped());
    let counts = [0, 1, 3, 500, u32::MAX];
    let shares = [f32::NAN, -1.0, 0.0, 1e-30, 0.5, 1.0, 1e7, f32::INFINITY].map(Some);
    let times = [Duration::ZERO, Duration::from_nanos(1), TARGET, Duration::from_secs(15), Duration::MAX];
    for _ in 0..5000 {
        let [a, b, c, d, e, f, g, h] = [(); 8].map(|()| *counts.choose(&mut random).unwrap());
        let [rate, throttled] = [(); 2].map(|()| *shares.choose(&mut random).unwrap());
        let [elapsed, target, latency, start_up] = [(); 4].map(|()| times.choose(&mut random).copied());
        let (min_cpu, max_cpu) = (Millicores(c), Millicores(d));
        let bounds = Bounds { min_replicas: a, max_replicas: b, min_cpu, max_cpu, latency: target };
        let (size, cpu_used) = (Size { replicas: e, cpu: Millicores(f) }, Some(Millicores(h)));
        let elapsed = elapsed.unwrap();
        let seen = Observation { elapsed, size, ready: g, rate, latency, cpu_used, throttled, start_up };
        let step = controller.step(&bounds, &seen, &advisor);
        assert_eq!(step.size, bounds.clamp(step.size), "{}", step.reason);
        assert!(g == 0 || controller.learnt() != Learnt::default(), "{seen:?}");
    }
}

#[test]
fn an_absurd_model_is_counted_and_the_plain_rule_decides() {
    let load = workload::draw(300, &mut seed::random(1, Purpose::Evaluation));
    let run = |advisor: &Advisor| covey(&Scenario::default(), &load, advisor, Signals::All);
    let absurd = Advisor::new(|_, _: &[f32], _| Some(vec![1e9; 14]));
    assert_eq!(run(&absurd), run(&Advisor::rules_only()));
    assert_eq!(absurd.tallies()[&Task::Scale].fallbacks, 300);
    assert_ne!(run(&shipped()), run(&absurd));
}

#[test]
fn a_model_that_is_too_sure_is_corrected_online() {
    let narrow = Advisor::new(|_, _: &[f32], _| Some([0.0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8].repeat(2)));
    let mut random = seed::random(1, Purpose::Evaluation);
    let (mut controller, bounds) = (Controller::new(None), scenario(15).bounds);
    let covered: Vec<_> = (0..600)
        .map(|_| {
            let used = *[600, 800, 1000, 1200].choose(&mut random).unwrap();
            let Reason::Planned(outlook) = controller.step(&bounds, &seen(6, used), &narrow).reason else {
                panic!()
            };
            outlook.next_tick.0
        })
        .collect();
    let mean = |ticks: Range<usize>| covered[ticks.clone()].iter().sum::<u32>() / ticks.len() as u32;
    assert!(mean(0..30) < 1200 && mean(500..600) > 1250, "{} {}", mean(0..30), mean(500..600));
}
