//! The choice of peers.

use std::time::Duration;

use covey_inference::Models;
use covey_models::Evaluation;
use covey_models::peer::policy::Policy;
use covey_models::peer::training::on_real_sizes;
use covey_models::peer::workload::Episode;
use covey_models::peer::{self, DEFAULT_RATE};
use covey_models::seed::{self, Purpose};
use covey_shared::models::Advisor;
use covey_shared::slack::peer::{Choice, ChosenBy, Guest, Host, choose_peer};
use covey_shared::units::{Bytes, Millicores, Resources};

fn episode(steps: u32) -> Episode {
    Episode::draw(DEFAULT_RATE, steps, &mut seed::random(7, Purpose::Evaluation))
}

#[test]
fn the_more_a_method_knows_the_more_pods_it_seats() {
    let episode = episode(4000);
    let [blind, bucket, best, rule] =
        [Policy::BOTTOM_UP, Policy::BOTTOM_UP_EXACT, Policy::BEST, Policy::RULE]
            .map(|policy| policy.run(&episode, &Advisor::rules_only()));
    assert!(blind.pairs < bucket.pairs && bucket.pairs < rule.pairs, "{blind:?} {bucket:?} {rule:?}");
    assert!(blind.pairs < best.pairs && best.pairs < rule.pairs, "{blind:?} {best:?} {rule:?}");
    assert!(blind.utilisation < best.utilisation && best.utilisation < 1.0);
}

#[test]
fn a_seed_reproduces_an_episode() {
    assert_eq!(
        Policy::BOTTOM_UP.run(&episode(500), &Advisor::rules_only()),
        Policy::BOTTOM_UP.run(&episode(500), &Advisor::rules_only())
    );
}

#[test]
fn the_authors_methods_seat_as_many_pods_as_in_their_own_simulator() {
    let episode = episode(12_000);
    for (policy, theirs) in [(Policy::RANDOM, 1591), (Policy::BOTTOM_UP, 1876), (Policy::BEST, 2709)] {
        let pairs = policy.run(&episode, &Advisor::rules_only()).pairs;
        assert!(pairs.abs_diff(theirs) < theirs / 20, "{pairs} against {theirs}");
    }
}

#[test]
fn the_papers_network_seats_as_many_pods_as_the_formula_that_it_imitates() {
    let episode = episode(2000);
    for policies in [[Policy::NN_BASIC, Policy::RULE], [Policy::BOTTOM_UP_NN, Policy::BOTTOM_UP_EXACT]] {
        let [network, exact] = policies.map(|policy| policy.run(&episode, &Advisor::rules_only()).pairs);
        assert!(network.abs_diff(exact) < exact / 50, "{network} against {exact}");
    }
}

#[test]
fn the_shipped_model_seats_more_pods_than_the_rule() {
    let (episode, models) = (episode(12_000), Advisor::new(Models::default()));
    let [covey, rule, best] =
        [Policy::COVEY, Policy::RULE, Policy::BEST].map(|policy| policy.run(&episode, &models).pairs);
    assert!(covey > rule && covey * 100 > best * 102, "{covey} against {rule} and {best}");
}

#[test]
fn with_pods_of_real_sizes_the_shipped_model_seats_as_many_as_the_rule() {
    let [(covey, _), (rule, _)] = [Advisor::new(Models::default()), Advisor::rules_only()]
        .map(|model| on_real_sizes(&model, 30, &mut seed::random(7, Purpose::Evaluation)));
    assert!(covey * 100 >= rule * 99, "{covey} against {rule}");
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
        (amount(50, 50), Some(10), 2),
    ];
    let models = Advisor::new(Models::default());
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
        let error = peer::evaluate(
            &Evaluation { seed: 1, trace: None, advisor: &Advisor::rules_only(), records: &[] },
            &peer::Options { rate, episodes: 1 },
        )
        .err()
        .unwrap();
        assert!(error.to_string().starts_with("the rate must be"), "{error}");
    }
}
