//! The choice of peers.

use std::time::Duration;

use covey_inference::Models;
use covey_models::Evaluation;
use covey_models::peer::agreement::Agreement;
use covey_models::peer::policy::Policy;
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
fn the_shipped_model_seats_as_many_pods_as_the_rule() {
    let (episode, models) = (episode(2000), Advisor::new(Models::default()));
    let [covey, rule] = [Policy::COVEY, Policy::RULE].map(|policy| policy.run(&episode, &models).pairs);
    assert!(covey * 100 >= rule * 98, "{covey} against {rule}");
}

#[test]
fn the_shipped_model_follows_the_rule_on_pods_of_real_sizes() {
    let agreement =
        Agreement::measure(&Advisor::new(Models::default()), 500, &mut seed::random(7, Purpose::Evaluation));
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
            &peer::Options { rate },
        )
        .err()
        .unwrap();
        assert!(error.to_string().starts_with("the rate must be"), "{error}");
    }
}
