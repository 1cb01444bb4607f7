//! The placement simulator, the shipped policy, traces and a site's records.

use std::fs;
use std::time::Duration;

use covey_inference::Models;
use covey_models::Evaluation;
use covey_models::placement::catalogue::Images;
use covey_models::placement::comparison::{self, run};
use covey_models::placement::learning::flat::{Flat, Kind};
use covey_models::placement::learning::{self, Course};
use covey_models::placement::scenario::{Episode, GB, Physics, Scenario, Spread};
use covey_models::placement::site::{Question, Site};
use covey_models::placement::{self, Options, records};
use covey_models::reinforcement::ppo::Settings;
use covey_models::report::Report;
use covey_models::seed::{self, Purpose, Random};
use covey_shared::models::{Advisor, Decision};
use covey_shared::placement::policy::{Candidate, Chooser, Upgrade, Work, by_rule, choose};
use covey_shared::units::{Bytes, Millicores, Resources};

fn random() -> Random {
    seed::random(7, Purpose::Evaluation)
}

/// Two gateways of speed 1, with room for two images. An image takes 20 s to download, and a task
/// 10 s to run. `tasks` are arrivals and images.
fn pair(upgrade: Option<f64>, tasks: &[(f64, usize)]) -> Episode {
    let scenario = Scenario {
        gateways: 2,
        speed: Spread::fixed(1.0),
        link: Spread::fixed(GB / 20.0),
        disk: 2.5 * GB,
        cached: 0,
        upgrade,
        images: Images::Drawn { count: 3, size: Spread::fixed(GB) },
        tasks: tasks.len(),
        input: Spread::fixed(0.0),
        duration: Spread::fixed(10.0),
        ..Scenario::default()
    };
    let mut episode = scenario.draw(&mut random());
    episode.tasks.iter_mut().zip(tasks).for_each(|(task, &given)| (task.arrival, task.image) = given);
    episode
}

fn last(question: &Question) -> usize {
    question.offers.len() - 1
}

fn metric(site: &Site, name: &str) -> f64 {
    site.metrics().into_iter().find(|&(metric, _)| metric == name).map_or(f64::NAN, |(_, value)| value)
}

#[test]
fn images_download_in_turn_and_only_once() {
    let episode = pair(None, &[(0.0, 0), (5.0, 0), (6.0, 1), (25.0, 0)]);
    assert_eq!(run(&episode, false, last).latencies(), [30.0, 25.0, 44.0, 10.0]);
}

#[test]
fn a_full_disk_loses_its_least_recently_used_image() {
    let episode = pair(None, &[(0.0, 0), (50.0, 1), (100.0, 0), (150.0, 2), (200.0, 0), (250.0, 1)]);
    assert_eq!(run(&episode, false, last).latencies(), [30.0, 30.0, 10.0, 30.0, 10.0, 30.0]);
}

#[test]
fn an_evicted_task_keeps_its_progress_and_downloads_again() {
    // It runs from 20 s until the second gateway's turn at 24 s, and then waits 20 s for its last 6 s.
    assert_eq!(run(&pair(Some(24.0), &[(0.0, 0)]), false, last).latencies(), [50.0]);
}

#[test]
fn a_task_that_fits_nowhere_waits_and_the_wait_counts() {
    let mut episode = pair(None, &[(0.0, 0); 3]);
    let all = episode.gateways[0].capacity;
    episode.gateways[1].capacity = all;
    episode.tasks.iter_mut().for_each(|task| task.demand = all);
    assert_eq!(run(&episode, false, last).latencies(), [30.0, 30.0, 40.0]);
}

#[test]
fn a_copy_takes_time_on_the_slower_link_and_is_lost_when_a_task_needs_the_link() {
    let outcome = |tasks: &[(f64, usize)]| {
        let mut episode = pair(None, tasks);
        let slow = &mut episode.gateways[0];
        (slow.speed, slow.link, slow.cached) = (0.5, GB / 40.0, vec![0]);
        let site = run(&episode, true, last);
        (site.latencies(), metric(&site, "copied_gb"))
    };
    assert_eq!(outcome(&[(50.0, 0)]), (vec![10.0], 1.0));
    assert_eq!(outcome(&[(30.0, 0)]), (vec![20.0], 1.0));
    assert_eq!(outcome(&[(30.0, 1)]), (vec![30.0], 0.75));
}

#[test]
fn what_is_fetched_ahead_does_not_depend_on_tasks_to_come() {
    let offers = |later: Option<usize>| {
        let mut episode = Scenario { tasks: 120, ..Scenario::default() }.draw(&mut random());
        episode.tasks[100..].iter_mut().for_each(|task| task.image = later.unwrap_or(task.image));
        let mut offers = Vec::new();
        run(&episode, true, |question| {
            offers.push(question.candidates.clone());
            comparison::ask(&Advisor::rules_only(), question)
        });
        offers
    };
    let (one, other) = (offers(None), offers(Some(3)));
    assert!(one[..100] == other[..100] && one != other);
}

fn evaluate(trace: Option<&str>, records: &[Decision], options: Options) -> anyhow::Result<Report> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, trace.unwrap_or_default())?;
    let advisor = &Advisor::new(Models::default());
    let evaluation = Evaluation { seed: 3, trace: trace.map(|_| file.path()), advisor, records };
    let report = placement::evaluate(&evaluation, &options)?;
    assert!(advisor.tallies().values().all(|tally| tally.fallbacks == 0));
    Ok(report)
}

fn brief() -> Options {
    Options { episodes: Some(2), tasks: Some(40), ..Options::default() }
}

fn latency(report: &Report, policy: &str) -> f64 {
    report.get(policy, "mean_latency").map_or(f64::NAN, |estimate| estimate.mean)
}

#[test]
fn covey_beats_every_baseline_and_the_learned_ones_have_learnt() {
    let report = evaluate(None, &[], Options { episodes: Some(6), ..Options::default() }).unwrap();
    for baseline in ["EQ", "LA", "RO", "RV", "DRL", "OCS", "image-locality", "greedy"] {
        assert!(latency(&report, "covey") < 0.93 * latency(&report, baseline), "{baseline}: {report}");
    }
    for learned in ["RV", "DRL", "OCS"] {
        assert!(latency(&report, learned) < latency(&report, "image-locality"), "{learned}: {report}");
    }
}

fn board() -> Candidate {
    let capacity = Resources { cpu: Millicores(4000), memory: Bytes::mib(4096) };
    Candidate { capacity, free: capacity, ..Candidate::default() }
}

fn chosen(site: &[Candidate]) -> Option<(usize, Chooser)> {
    let demand = Resources { cpu: Millicores(250), memory: Bytes::mib(128) };
    let work = Work { demand, duration: Some(Duration::from_secs(20)), ..Work::default() };
    choose(&work, site, &Advisor::new(Models::default())).map(|choice| (choice.index, choice.by))
}

#[test]
fn the_model_keeps_a_download_off_the_gateway_that_is_upgraded_next() {
    let cold = Candidate { missing: Bytes::mib(500), upgrade: Upgrade::Done, ..board() };
    let site = [Candidate { speed: Some(1.1), upgrade: Upgrade::Next, ..cold }, cold];
    assert_eq!(by_rule(&Work::default(), &site).unwrap().index, 0);
    assert_eq!(chosen(&site), Some((1, Chooser::Model)));
}

#[test]
fn on_a_site_of_any_size_the_model_passes_over_crowded_gateways_and_those_without_the_image() {
    let crowded = Candidate { free: Resources { cpu: Millicores(600), ..board().free }, ..board() };
    let cold = Candidate { missing: Bytes::mib(500), ..board() };
    for size in [3, 15, 250] {
        let mut site: Vec<_> = [crowded, cold].into_iter().cycle().take(size).collect();
        site[size - 1] = board();
        assert_eq!(chosen(&site), Some((size - 1, Chooser::Model)));
    }
}

#[test]
fn ppo_teaches_a_blank_policy_to_go_where_the_image_is() {
    let scenario =
        Scenario { gateways: 4, tasks: 80, rate: 0.2, upgrade: None, cached: 15, ..Scenario::default() };
    let (random, episodes) = (&mut random(), comparison::draw(&scenario, 8, &mut random()));
    let agent = Flat::new(Kind::Drl, random).unwrap();
    let total = || {
        let mut sites: Vec<_> = episodes.iter().map(|episode| Site::new(episode, false)).collect();
        learning::play(&agent, &mut sites).unwrap();
        sites.iter().map(|site| metric(site, "mean_latency")).sum::<f64>()
    };
    let before = total();
    let course =
        Course { settings: Settings { discount: 0.4, ..Settings::default() }, updates: 10, episodes: 8 };
    learning::train(&agent, &course, &|random| (scenario.draw(random), false), random, &|_, _| ()).unwrap();
    assert!(total() < 0.5 * before, "{before} became {}", total());
}

#[test]
fn each_kind_of_trace_changes_the_episodes() {
    let plain = latency(&evaluate(None, &[], brief()).unwrap(), "covey");
    for trace in [
        "\u{feff}image,stars,pulls,layers,size_bytes\r\na,0,5,1,1000\r\n\r\nb,0,0,1,0\r\n",
        "image,tag,seq,layer_index,digest,size_bytes\na,1,0,0,x,900\na,1,1,0,x,900\na,1,1,1,y,0\n",
        "arrival_s,duration_s,job,instances,cpu_milli,mem_norm\n9,3,1,1,500,0.1\n5,0,1,1,0,0.2\n",
        "arrival_s,duration_s,cpu_milli,memory_mib\n0,1e9,1e6,0\n",
    ] {
        let traced = latency(&evaluate(Some(trace), &[], brief()).unwrap(), "covey");
        assert!(traced > 0.0 && traced != plain, "{traced} for {trace}");
    }
}

#[test]
fn a_bad_trace_is_refused_with_its_cause() {
    for (trace, cause) in [
        ("t,requests\n0,1\n", "not a trace of tasks, of layers or of images"),
        ("pulls,size_bytes\n", "has no rows"),
        ("pulls,size_bytes\n1,big\n", "not a catalogue of images"),
        ("pulls,size_bytes\n1,30000000000\n", "but a gateway holds"),
        ("arrival_s,duration_s,cpu_milli,memory_mib\n0,NaN,1,1\n", "task 1 of"),
    ] {
        let error = evaluate(Some(trace), &[], brief()).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// What the gateways of a site would have recorded, where runs and downloads are slower than declared.
fn recorded() -> Vec<Decision> {
    let site = Scenario {
        physics: Physics::Wired { download_stretch: 2.0 },
        gateways: 6,
        cores: Spread::fixed(4.0),
        background: Spread::fixed(0.25),
        cached: 0,
        upgrade: None,
        images: Images::Drawn { count: 12, size: Spread::around(0.2 * GB, 0.5) },
        rate: 0.2,
        task_cores: Spread::fixed(0.4),
        stretch: Spread::fixed(1.5),
        ..Scenario::default()
    };
    let (episode, mut choices) = (site.draw(&mut random()), Vec::new());
    let site = run(&episode, false, |question| {
        choices.extend(by_rule(&question.work, &question.candidates));
        choices.last().map_or(0, |choice| choice.index)
    });
    let outcomes = site.stays.iter().map(|stay| (stay.ended - stay.placed) as f32);
    choices.iter().zip(outcomes).map(|(choice, seconds)| choice.record(seconds, 0)).collect()
}

#[test]
fn a_scenario_fitted_to_records_resembles_the_site() {
    let decisions = recorded();
    let fitted = records::fit(&decisions).unwrap();
    let (Physics::Wired { download_stretch }, Images::Weighted(images)) = (fitted.physics, &fitted.images)
    else {
        panic!("records are of a wired site, with known images")
    };
    assert_eq!((fitted.gateways, fitted.upgrade), (6, None));
    assert!((10..=14).contains(&images.len()), "{images:?}");
    let took =
        decisions.iter().map(|decision| f64::from(decision.seconds)).sum::<f64>() / decisions.len() as f64;
    let report = evaluate(None, &decisions, Options { episodes: Some(4), ..Options::default() }).unwrap();
    for (name, found, truth) in [
        ("rate", fitted.rate, 0.2),
        ("download stretch", download_stretch, 2.0),
        ("background", fitted.background.draw(&mut random()), 0.25),
        ("latency", latency(&report, "rule"), took),
    ] {
        assert!((found / truth - 1.0).abs() < 0.25, "the {name} is {found}, not {truth}");
    }
}

#[test]
fn damaged_or_too_few_records_are_refused() {
    let refusal = |damage: fn(&mut Vec<Decision>)| {
        let mut decisions = recorded();
        damage(&mut decisions);
        format!("{:#}", records::fit(&decisions).err().unwrap())
    };
    assert!(refusal(|all| all.truncate(5)).contains("at least 20"));
    assert_eq!(refusal(|all| all[2].chosen = vec![99]), "decision 3 is damaged: it chose none of its rows");
    assert!(refusal(|all| all[0].rows[0].push(0.0)).contains("16 values"));
    assert!(refusal(|all| all[0].rows[0][3] = f32::NAN).contains("outside 0 to 1"));
    assert!(refusal(|all| all[0].seconds = -1.0).contains("-1 seconds"));
}
