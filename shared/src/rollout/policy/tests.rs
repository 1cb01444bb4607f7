use super::*;
use crate::units::Resources;

fn gateway(jobs: u32, seconds: u64) -> Candidate {
    let job = Job { cpu: Millicores(200), remaining: Some(Duration::from_secs(seconds)) };
    Candidate {
        capacity: Millicores(4000),
        load: Millicores(200 * jobs),
        jobs: vec![job; jobs as usize],
        ..Candidate::default()
    }
}

fn rest() -> Rest {
    Rest { settle: Duration::from_secs(5), ..Rest::default() }
}

fn answering(output: Action) -> Advisor {
    Advisor::new(move |_, _: &[f32], _| Some(output.to_vec()))
}

#[test]
fn a_site_without_jobs_goes_as_fast_as_it_may_and_asks_no_model() {
    let advisor = answering([-9.0; OUTPUTS]);
    for (most, size) in [(0, 1), (3, 3), (u32::MAX, 5)] {
        let wave = next_wave(&vec![gateway(0, 0); 5], &rest(), most, &advisor);
        assert_eq!((wave.gateways.len(), wave.chooser, wave.rows.len()), (size, Chooser::Unhindered, 5));
    }
    assert!(advisor.tallies().is_empty());
    assert!(next_wave(&[], &rest(), 3, &advisor).gateways.is_empty());
}

#[test]
fn the_rule_holds_back_gateways_whose_jobs_are_about_to_end() {
    let site = [gateway(9, 2), gateway(0, 0), gateway(8, 2), gateway(1, 2)];
    let wave = next_wave(&site, &rest(), 4, &answering([f32::NAN; OUTPUTS]));
    assert_eq!((wave.gateways, wave.chooser), (vec![1, 3], Chooser::Rule));
}

#[test]
fn the_rule_leaves_room_for_the_jobs_of_the_site() {
    let site = vec![gateway(8, 9000); 4];
    assert_eq!(next_wave(&site, &rest(), 4, &Advisor::rules_only()).gateways.len(), 2);
    let roomy = Rest { gateways: 2, free: Millicores(8000), ..rest() };
    assert_eq!(next_wave(&site, &roomy, 4, &Advisor::rules_only()).gateways.len(), 4);
}

#[test]
fn a_model_sets_the_size_within_the_limit_but_cannot_hold_back_idle_gateways() {
    let site = [gateway(3, 2), gateway(0, 0), gateway(2, 2), gateway(0, 0)];
    let wave = |size, most| next_wave(&site, &rest(), most, &answering([size, 0.0, 0.0, 0.0]));
    assert_eq!(wave(9.0, 3).gateways, [1, 3, 2]);
    assert_eq!(wave(-9.0, 4).gateways, [1, 3]);
    assert_eq!(wave(0.0, 4).chooser, Chooser::Model);
}

#[test]
fn absurd_reports_still_give_the_model_inputs_from_0_to_1() {
    let job = Job { cpu: Millicores(u32::MAX), remaining: Some(Duration::MAX) };
    let absurd = Candidate {
        jobs: vec![job, Job::default()],
        missing: Bytes(u64::MAX),
        link: Some(Bytes(0)),
        speed: Some(f32::NAN),
        ..Candidate::default()
    };
    let rest = Rest { grace: Duration::MAX, ..Rest::default() };
    let situation = Situation::new(&[absurd, Candidate::default()], &rest, 2);
    assert!(situation.summary().iter().all(|input| (0.0..=1.0).contains(input)));
    assert_eq!(situation.by_rule().len(), 1);
}

#[test]
fn a_recorded_row_reads_back_unless_it_is_damaged() {
    let row = sample_decision(3)(&Advisor::rules_only()).rows.remove(1);
    assert_eq!(Row::from_slice(&row).unwrap().to_vec(), row);
    assert_eq!(Row::from_slice(&row[1..]), None);
    assert_eq!(Row::from_slice(&vec![-1.0; row.len()]), None);
}

#[test]
fn a_job_goes_to_an_updated_gateway_and_else_joins_others_on_one_that_waits() {
    let cpu = |cpu| Resources { cpu: Millicores(cpu), memory: Bytes(0) };
    let host = |stage, free| Host { stage, capacity: cpu(4000), free: cpu(free), speed: None };
    let hosts = [
        host(Stage::Switching, 4000),
        host(Stage::Waiting, 3000),
        host(Stage::Waiting, 2000),
        host(Stage::Updated, 500),
        host(Stage::Updated, 1000),
    ];
    let chosen = [500, 1500, 2500, 3500].map(|need| steer(cpu(need), &hosts));
    assert_eq!(chosen, [Some(4), Some(2), Some(1), None]);
}
