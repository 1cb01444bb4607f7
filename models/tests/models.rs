//! The trainer, the simulator and the shipped models, through their public API.

use std::fs;
use std::time::Duration;

use covey_inference::{CheckVector, Models, Network};
use covey_models::network::int8::Int8Mlp;
use covey_models::network::{self, Mlp, train};
use covey_models::peer::agreement::Agreement;
use covey_models::peer::policy::Policy;
use covey_models::peer::workload::Episode;
use covey_models::peer::{self, DEFAULT_RATE};
use covey_models::report::{self, Report};
use covey_models::seed::{self, Purpose};
use covey_shared::slack::peer::{Choice, ChosenBy, Guest, Host, RuleOnly, choose_peer};
use covey_shared::units::{Bytes, Millicores, Resources};
use serde_json::json;

fn episode(steps: u32) -> Episode {
    Episode::draw(DEFAULT_RATE, steps, &mut seed::random(7, Purpose::Evaluation))
}

#[test]
fn the_more_a_method_knows_the_more_pods_it_seats() {
    let episode = episode(4000);
    let [blind, bucket, best, rule] =
        [Policy::BOTTOM_UP, Policy::BOTTOM_UP_EXACT, Policy::BEST, Policy::RULE]
            .map(|policy| policy.run(&episode, &RuleOnly));
    assert!(blind.pairs < bucket.pairs && bucket.pairs < rule.pairs, "{blind:?} {bucket:?} {rule:?}");
    assert!(blind.pairs < best.pairs && best.pairs < rule.pairs, "{blind:?} {best:?} {rule:?}");
    assert!(blind.utilisation < best.utilisation && best.utilisation < 1.0);
}

#[test]
fn a_seed_reproduces_an_episode() {
    assert_eq!(
        Policy::BOTTOM_UP.run(&episode(500), &RuleOnly),
        Policy::BOTTOM_UP.run(&episode(500), &RuleOnly)
    );
}

#[test]
fn the_shipped_model_seats_as_many_pods_as_the_rule() {
    let (episode, models) = (episode(2000), Models::default());
    let [covey, rule] = [Policy::COVEY, Policy::RULE].map(|policy| policy.run(&episode, &models).pairs);
    assert!(covey * 100 >= rule * 98, "{covey} against {rule}");
}

#[test]
fn the_shipped_model_follows_the_rule_on_pods_of_real_sizes() {
    let agreement = Agreement::measure(&Models::default(), 500, &mut seed::random(7, Purpose::Evaluation));
    assert!(agreement.same >= 0.9 && agreement.close >= 0.99, "{agreement}");
}

#[test]
fn the_shipped_model_tells_hosts_apart_by_size_and_by_life() {
    let amount = |millicores, mib| Resources { cpu: Millicores(millicores), memory: Bytes::mib(mib) };
    let host = |slack, minutes: Option<u64>| Host { slack, remaining: minutes.map(Duration::from_mins) };
    let hosts = [
        host(amount(3500, 7000), None),
        host(amount(2100, 2148), None),
        host(amount(100, 100), None),
        host(amount(100, 100), Some(12)),
        host(amount(100, 100), Some(1)),
        host(amount(30, 40), None),
    ];
    let cases = [
        (amount(2000, 2048), None, 1),
        (amount(2000, 4096), Some(5), 0),
        (amount(50, 50), None, 2),
        (amount(50, 50), Some(10), 3),
        (amount(10, 16), Some(10), 5),
    ];
    let models = Models::default();
    for (demand, minutes, host) in cases {
        let guest = Guest { demand, life: minutes.map(Duration::from_mins) };
        assert_eq!(
            choose_peer(&guest, &hosts, &models),
            Some(Choice { host, by: ChosenBy::Model }),
            "{guest:?}"
        );
    }
}

#[test]
fn a_rate_that_brings_no_pods_is_refused() {
    for rate in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        let error = peer::evaluate(1, rate).err().unwrap();
        assert!(error.to_string().starts_with("the rate must be"), "{error}");
    }
}

#[test]
fn a_report_gives_each_policy_its_mean_metrics_as_json() {
    let metrics = report::mean(&[vec![("pairs", 1.0), ("late", 0.0)], vec![("pairs", 2.0), ("late", 1.0)]]);
    let report = Report { scenario: String::new(), policies: vec![("covey".into(), metrics)] };
    assert_eq!(report.to_json(), json!({"policies": {"covey": {"pairs": 1.5, "late": 0.5}}}));
}

fn grid() -> Vec<[f32; 2]> {
    (0..1024u16).map(|at| [f32::from(at / 32) / 31.0, f32::from(at % 32) / 31.0]).collect()
}

/// Learns a distance, which no network without a working ReLU can.
fn learn_distance(epochs: usize) -> anyhow::Result<Mlp> {
    let mut examples: Vec<_> = grid().into_iter().map(|[a, b]| ([a, b], [(a - b).abs()])).collect();
    train::fit(&mut examples, &[32, 16], epochs, &mut seed::random(7, Purpose::Training), |_, _| ())
}

#[test]
fn a_seed_reproduces_a_network() {
    assert_eq!(learn_distance(2).unwrap(), learn_distance(2).unwrap());
}

#[test]
fn a_trained_network_survives_quantisation_export_and_tract() {
    let (inputs, folder) = (grid(), tempfile::tempdir().unwrap());
    let float = learn_distance(100).unwrap();
    let int8 = Int8Mlp::quantise(&float, &inputs);
    network::ship(&int8, "distance", &inputs[..40], folder.path()).unwrap();

    let read = |name| fs::read(folder.path().join(name)).unwrap();
    let network = Network::load(&read("distance.onnx")).unwrap();
    network
        .check(&serde_json::from_slice::<Vec<CheckVector>>(&read("distance.check.json")).unwrap())
        .unwrap();
    let outputs = network.run(&inputs).unwrap();
    assert_eq!(outputs, inputs.iter().flat_map(|input| int8.run(input)).collect::<Vec<_>>());
    for ([a, b], output) in inputs.into_iter().zip(outputs) {
        let unrounded = float.run(&[a, b])[0];
        assert!((output - unrounded).abs() < 0.02, "{unrounded} became {output}");
        assert!((output - (a - b).abs()).abs() < 0.08, "|{a} - {b}| is not {output}");
    }
}
