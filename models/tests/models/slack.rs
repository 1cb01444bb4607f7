//! The forecast of slack.

use std::fs;

use covey_inference::Models;
use covey_models::Evaluation;
use covey_models::report::Report;
use covey_models::seed::{self, Purpose};
use covey_models::slack::policy::{self, PeakRule, Truth};
use covey_models::slack::usage::{self, Group, Pod};
use covey_models::slack::{self, Options, generator};
use covey_shared::models::{Advisor, Task};

const OPTIONS: Options = Options { groups: 4, shuffle: false, guests: false };

fn evaluate(trace: Option<&str>, options: &Options) -> anyhow::Result<Report> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(file.path(), trace.unwrap_or_default())?;
    let advisor = &Advisor::new(Models::default());
    let trace = trace.map(|_| file.path());
    let report = slack::evaluate(&Evaluation { seed: 7, trace, advisor, records: &[] }, options)?;
    assert_eq!(advisor.tallies()[&Task::Slack].fallbacks, 0);
    Ok(report)
}

fn mean(report: &Report, policy: &str, metric: &str) -> f64 {
    report.get(policy, metric).map_or(f64::NAN, |estimate| estimate.mean)
}

fn pod(shares: impl IntoIterator<Item = f64>) -> Pod {
    Pod::new([1000.0, 1000.0], shares.into_iter().map(|share| (share, 0.5)))
}

#[test]
fn the_shipped_model_misses_far_less_than_a_peak_rule_that_reclaims_as_much() {
    let report = evaluate(None, &OPTIONS).unwrap();
    let [ours, rule] = ["covey", "peak@3"]
        .map(|policy| ["reclaimed", "violations"].map(|metric| mean(&report, policy, metric)));
    assert!(ours[0] > rule[0] - 0.02 && ours[1] < 0.7 * rule[1], "{report}");
}

#[test]
fn guests_seated_on_the_forecast_are_evicted_less() {
    // Most groups evict nobody, so it takes many.
    let options = Options { groups: 20, guests: true, ..OPTIONS };
    let advisor = &Advisor::new(Models::default());
    let report =
        slack::evaluate(&Evaluation { seed: 1, trace: None, advisor, records: &[] }, &options).unwrap();
    let ratio = |metric| mean(&report, "covey", metric) / mean(&report, "present-slack", metric);
    assert!(ratio("evictions") < 0.8 && ratio("pairs") > 0.85, "{report}");
}

#[test]
fn no_policy_sees_the_future() {
    let mut pods = generator::draw(3, &mut seed::random(7, Purpose::Evaluation)).pods;
    pods.iter_mut().for_each(|pod| pod.used.truncate(200));
    let calm = Group::new(pods.clone());
    pods.iter_mut().for_each(|pod| pod.used[150..].fill(pod.reservation));
    let model = Advisor::new(Models::default());
    let [calm, stormy] = [calm, Group::new(pods)]
        .map(|group| [policy::covey(&group, &model, true), PeakRule::new(&group).at(3.0)]);
    let storm = 150 - (usage::WARM_UP - 1);
    for (calm, stormy) in calm.iter().zip(stormy) {
        assert_eq!(calm[..storm], stormy[..storm]);
        assert_ne!(calm[storm], stormy[storm]);
    }
}

#[test]
fn the_peak_rule_takes_the_larger_of_sigmas_and_percentiles() {
    let group = Group::new(vec![pod([0.1, 0.3].repeat(18)), pod([0.3, 0.1].repeat(18))]);
    assert!((PeakRule::new(&group).at(8.0)[0][0] - 0.3).abs() < 1e-6, "the sum is flat");
    let group = Group::new(vec![pod([0.1, 0.3].repeat(18))]);
    let three_sigmas = 0.2 + 3.0 * 0.1 * (24.0f64 / 23.0).sqrt();
    assert!((PeakRule::new(&group).at(3.0)[0][0] - three_sigmas).abs() < 1e-6);
    assert_eq!(PeakRule::new(&group).at(8.0)[0], [1.0, 0.5]);
}

#[test]
fn a_peak_violates_each_prediction_of_the_hour_before_it() {
    let group = Group::new(vec![pod((0..83).map(|at| if at == 50 { 0.9 } else { 0.1 }))]);
    assert_eq!(
        Truth::new(&group).score(&vec![[0.25, 0.5]; 48])[..2],
        [("reclaimed", 0.625), ("violations", 0.25)]
    );
}

#[test]
fn the_verdict_compares_with_the_safest_rule_that_reclaims_as_much() {
    let peak = |sigmas: f64| [0.9 - sigmas / 100.0, 0.4 - sigmas / 25.0];
    let [reclaim, listed, fine] = &slack::verdict([0.8745, 0.155], peak)[..] else { panic!() };
    assert!(reclaim.ends_with(": met"), "{reclaim}");
    assert!(listed.contains("peak@2,") && listed.ends_with(": met"), "{listed}");
    assert!(fine.contains("peak@2.5,") && fine.ends_with(": missed"), "{fine}");
    assert!(slack::verdict([0.86, 0.0], peak)[0].ends_with(": missed"));
}

#[test]
fn a_trace_is_read_whatever_its_line_ends_and_refused_with_the_cause() {
    let samples = ",12.5".repeat(39);
    let (cpu, memory) = (format!("a,cpu,2000,140{samples}"), format!("a,mem,512,0{samples}"));
    let trace = |rows: &[&str]| format!("vm,resource,request,t0\n{}\n", rows.join("\n"));
    let clean = trace(&[&cpu, &memory]);
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n"));
    let [clean, windows] = [clean, windows].map(|trace| evaluate(Some(&trace), &OPTIONS).unwrap().to_json());
    assert_eq!(clean, windows);
    assert_eq!(clean["policies"]["covey"]["violations"], 0.0);

    let cases = [
        ("t,rate\n0,1\n".to_owned(), "is not a usage trace"),
        (trace(&[]), "has no rows"),
        (trace(&[&cpu]), "needs both a cpu and a mem row"),
        (trace(&[&cpu, &cpu]), "has two cpu rows"),
        (trace(&[&cpu.replace("cpu", "disk")]), "neither cpu nor mem"),
        (trace(&[&cpu.replace("140", "NaN"), &memory]), "negative or not finite"),
        (trace(&[&cpu.replace("140", "much"), &memory]), "is not a usage trace"),
        (trace(&["a,cpu,1,2,3"]), "has 2 samples, and a forecast needs 36"),
    ];
    for (trace, cause) in cases {
        let error = format!("{:#}", evaluate(Some(&trace), &OPTIONS).err().unwrap());
        assert!(error.contains(cause), "{error}");
    }
}
