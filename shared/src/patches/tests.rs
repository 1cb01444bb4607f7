use std::collections::BTreeSet;
use std::time::Duration;

use rand::SeedableRng;

use super::*;
use crate::digest::Digest;
use crate::names::ServiceName;
use crate::spec::{Blob, Compression, Layer, Origin, Service, Spec};
use crate::trust::{GatewayId, Identity};
use crate::units::Bytes;

fn priority(gain: f32, megabytes: u64, hours: u64) -> Priority {
    let place =
        Conditions { report: AppReport { accuracy: Some(0.8), ..Default::default() }, ..Default::default() };
    let (bytes, waited) = (Bytes(megabytes * 1_000_000), Duration::from_hours(hours));
    Priority::of(
        &Case { accuracy: Some(0.8 + gain / 100.0), bytes, waited, ..Case::default() },
        &[place],
        &Weights::default(),
    )
}

#[test]
fn the_papers_priority_is_as_worked_out_by_hand() {
    let report = AppReport {
        accuracy: Some(0.6),
        progress: Some(0.3),
        expected_progress: Some(0.5),
        latency_ms: Some(10.0),
        execution_ms: Some(4.0),
    };
    let place = Conditions { shares: [0.1, 0.2, 0.3, 0.4], report, mean_execution_ms: Some(16.0) };
    let case = Case { accuracy: Some(0.9), latency: Some(Duration::from_millis(20)), ..Case::default() };
    // Half of 0.25 x 1.0, and half of 0.25 x (-0.4 - 0.5 + 2 + 0.5).
    let priority = Priority::of(&case, &[place], &Weights::PAPER);
    assert!((priority.value() - 0.325).abs() < 1e-6 && priority.colour() == Colour::Yellow, "{priority}");
}

#[test]
fn a_patch_that_buys_little_for_its_bytes_is_held_until_it_has_aged() {
    assert_eq!(priority(5.0, 0, 0).colour(), Colour::Green);
    assert_eq!(priority(0.0, 0, 0).colour(), Colour::Green);
    assert_eq!(priority(0.01, 50, 0).colour(), Colour::Red);
    assert_ne!(priority(0.01, 50, 24 * 7).colour(), Colour::Red);
    assert_ne!(priority(-1.0, 50, 24 * 7).colour(), Colour::Red);
}

#[test]
fn nonsense_in_a_report_leaves_a_priority_that_ages() {
    for value in [f32::NAN, f32::INFINITY, -1.0, 0.0, f32::MAX] {
        let figure = Some(value);
        let report = AppReport {
            accuracy: figure,
            progress: figure,
            expected_progress: figure,
            latency_ms: figure,
            execution_ms: figure,
        };
        let place = Conditions { shares: [value; 4], report, mean_execution_ms: figure };
        let case = Case {
            accuracy: Some(0.9),
            latency: Some(Duration::MAX),
            waited: Duration::from_hours(500),
            ..Case::default()
        };
        assert_eq!(Priority::of(&case, &[place], &Weights::default()).colour(), Colour::Green, "{value}");
    }
}

#[test]
fn green_goes_first_red_is_held_and_an_urgent_patch_passes_the_queue() {
    let red = priority(0.01, 50, 0);
    let waiting = [
        Priority::of(&Case::default(), &[Conditions::default()], &Weights::default()),
        red,
        priority(5.0, 0, 0),
    ];
    assert_eq!((admit(&waiting, 1), admit(&waiting, 8)), (vec![2], vec![2, 0]));
    assert_eq!(admit(&[waiting[2], Priority { urgent: true, ..red }], 0), [1]);
    assert_eq!([None, Some(Bytes(1000)), Some(Bytes(500_000))].map(at_once), [2, 1, 4]);
}

fn layer(name: &str) -> Layer {
    let digest = Digest::of(name.as_bytes());
    Layer { blob: Blob { digest, size: Bytes(1) }, compression: Compression::None, diff_id: digest }
}

fn patch(id: PatchId, services: &[&str]) -> Patch {
    let part = |service: &&str| Part {
        service: service.parse().unwrap(),
        path: "/model".into(),
        base: layer("base").diff_id,
        content: layer(&id.to_string()),
        deltas: Vec::new(),
        origin: Origin::Operator,
    };
    Patch {
        id,
        number: id,
        parts: services.iter().map(part).collect(),
        accuracy: None,
        latency: None,
        urgent: false,
    }
}

fn spec(base: &str) -> Spec {
    let mut service = Service::default();
    service.container.patchable.push(Patchable { path: "/model".into(), base: layer(base) });
    Spec {
        services: ["a", "b"].map(|name| (name.parse().unwrap(), service.clone())).into(),
        ..Spec::default()
    }
}

#[test]
fn a_newer_patch_replaces_a_waiting_one_and_new_files_in_a_release_end_them_all() {
    let all = [patch(1, &["a"]), patch(2, &["a", "b"]), patch(3, &["a"]), patch(4, &["a"])];
    let patching = Patching { good: [1, 2].into(), ..Patching::default() };
    let states = |base| all.each_ref().map(|patch| patching.state(patch, &all, &spec(base)));
    assert_eq!(states("base"), [State::Replaced, State::Applied, State::Replaced, State::Waiting]);
    assert_eq!(states("other"), [State::Replaced; 4]);
}

#[test]
fn a_set_starts_on_one_gateway_for_each_service_and_spreads_only_if_all_pass() {
    let random = &mut rand_chacha::ChaCha20Rng::seed_from_u64(1);
    let ids: [GatewayId; 4] = std::array::from_fn(|_| Identity::generate(random).public());
    let services: [ServiceName; 4] = ["a", "a", "b", "b"].map(|name| name.parse().unwrap());
    let (set, busy) = (patch(1, &["a", "b"]), || Stage::Delayed("busy".into()));
    let step = |patching: &mut Patching, stages: [Stage; 4]| {
        let host =
            |at: usize| Host { id: ids[at], services: [&services[at]].into(), stage: Some(&stages[at]) };
        patching.advance(&set, &[0, 1, 2, 3].map(host));
        let cleared = patching.trials.get(&1)?;
        Some((0..4).filter(|at| cleared.contains(&ids[*at])).collect::<Vec<_>>())
    };
    let mut patching = Patching { trials: [(1, BTreeSet::new())].into(), ..Patching::default() };
    assert_eq!(step(&mut patching, [Stage::Ready, Stage::Ready, Stage::Fetching, busy()]), Some(vec![]));
    assert_eq!(step(&mut patching, [busy(), Stage::Ready, Stage::Ready, Stage::Ready]), Some(vec![1, 2]));
    assert_eq!(step(&mut patching, [busy(), Stage::Passed, Stage::Watching, Stage::Ready]), Some(vec![1, 2]));

    let mut failing = patching.clone();
    assert_eq!(
        step(&mut failing, [busy(), Stage::Passed, Stage::Worse("it fell".into()), Stage::Ready]),
        None
    );
    assert!(failing.good.is_empty() && failing.failed[&1].gateway == Some(ids[2]));

    assert_eq!(
        step(&mut patching, [busy(), Stage::Passed, Stage::Passed, Stage::Ready]),
        Some(vec![0, 1, 2, 3])
    );
    assert_eq!(step(&mut patching, [busy(), Stage::Passed, Stage::Passed, Stage::Passed]), None);
    assert_eq!(patching.good, [1].into());
}
