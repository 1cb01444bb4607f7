use super::history::BINS;
use super::*;
use crate::units::{Bytes, Millicores};

const RESERVED: Resources = amount(1000);
const SAMPLE: Duration = Duration::from_secs(2);

/// As many millicores as MiB.
const fn amount(size: u32) -> Resources {
    Resources { cpu: Millicores(size), memory: Bytes::mib(size as u64) }
}

fn pod(bins: impl IntoIterator<Item = u32>) -> History {
    let mut pod = History::new(RESERVED);
    bins.into_iter().for_each(|used| pod.record(amount(used), BIN));
    pod
}

fn keeping(margin: f32) -> Advisor {
    Advisor::new(move |_, _: &[f32], _| Some(vec![features::output(margin); 2]))
}

fn cpu_kept(pods: &[&History], model: &Advisor) -> Vec<u32> {
    Forecaster::default().peaks(pods, None, model).iter().map(|kept| kept.cpu.0).collect()
}

#[test]
fn a_pod_with_no_sample_lends_nothing() {
    let peaks = Forecaster::default().peaks(&[&pod([]), &pod([100; 30])], None, &keeping(0.0));
    assert_eq!((peaks[0], peaks[1].cpu), (RESERVED, Millicores(100)));
}

#[test]
fn a_new_pod_lends_most_of_its_slack_soon_after_a_busy_start_and_more_with_age() {
    let mut pod = pod([]);
    pod.record(Resources { cpu: RESERVED.cpu, ..amount(100) }, SAMPLE);
    let mut idle_for = |samples| {
        (0..samples).for_each(|_| pod.record(Resources { cpu: Millicores(0), ..amount(100) }, SAMPLE));
        cpu_kept(&[&pod], &Advisor::rules_only())[0]
    };
    assert_eq!([idle_for(0), idle_for(4), idle_for(895)], [1000, 400, 156]);
}

#[test]
fn a_bin_holds_the_mean_of_cpu_and_the_peak_of_memory() {
    let mut pod = pod([]);
    pod.record(amount(900), BIN / 4);
    pod.record(amount(100), BIN * 2);
    assert_eq!(pod.bins(), [[100.0, 100.0], [300.0, 900.0]]);
    assert_eq!(pod.span(), BIN * 9 / 4);
}

#[test]
fn a_history_stays_bounded() {
    let mut pod = pod([1; 2000]);
    pod.record(amount(2), Duration::MAX);
    assert_eq!(pod.bins().len(), BINS);
}

#[test]
fn the_margin_goes_to_the_pod_that_swings_until_its_reservation_is_full() {
    let (flat, swinging) = (pod([100; 24]), pod([500, 100].repeat(12)));
    assert_eq!(cpu_kept(&[&flat, &swinging], &keeping(0.1)), [108, 292]);
    assert_eq!(cpu_kept(&[&flat, &swinging], &keeping(0.7)), [600, 1000]);
}

#[test]
fn pods_that_peak_in_turn_need_less_than_their_peaks() {
    let (early, late) = (pod([600, 100].repeat(24)), pod([100, 600].repeat(24)));
    assert_eq!(cpu_kept(&[&early], &Advisor::rules_only()), [610]);
    assert_eq!(cpu_kept(&[&early, &late], &Advisor::rules_only()).iter().sum::<u32>(), 720);
}

#[test]
fn absurd_output_leaves_the_margin_to_the_rule_and_is_counted() {
    for answer in [vec![f32::NAN, 0.0], vec![0.0, -9.0], vec![0.0]] {
        let model = Advisor::new(move |_, _: &[f32], _| Some(answer.clone()));
        assert_eq!(cpu_kept(&[&pod([100; 24])], &model), [110]);
        assert_eq!(model.tallies()[&Task::Slack].fallbacks, 1);
    }
}

#[test]
fn any_pod_keeps_between_its_use_and_its_reservation() {
    let most = Resources { cpu: Millicores(u32::MAX), memory: Bytes(u64::MAX) };
    let sizes = [Resources::default(), amount(3), most];
    for (reservation, used) in sizes.into_iter().flat_map(|reserved| sizes.map(|used| (reserved, used))) {
        for age in [Duration::ZERO, HORIZON, Duration::MAX] {
            let mut pod = History::new(reservation);
            pod.record(used, age);
            let rows = Pool::of(&[&pod]).map(|pool| features::row(&pool, 1));
            assert!(rows.iter().flatten().all(|value| (0.0..=1.0).contains(value)), "{rows:?}");
            for life in [Duration::ZERO, Duration::MAX] {
                for model in [keeping(0.0), keeping(1.0), Advisor::rules_only()] {
                    let kept = Forecaster::default().peaks(&[&pod], Some(life), &model)[0];
                    assert!(kept.fits_in(reservation) && (used.fits_in(kept) || kept == reservation));
                }
            }
        }
    }
}

/// The CPU that is kept back above current use after two days, by a model that always asks for 100.
fn margin_after(used: impl Fn(usize) -> u32) -> u32 {
    let (mut forecaster, mut pod, model) = (Forecaster::default(), pod([]), keeping(0.1));
    let mut kept = 0;
    for bin in 0..BINS {
        pod.record(Resources { cpu: Millicores(used(bin)), ..amount(100) }, BIN);
        forecaster.observe(&[&pod], BIN);
        kept = forecaster.peaks(&[&pod], None, &model)[0].cpu.0;
    }
    kept - used(BINS - 1)
}

#[test]
fn a_gateway_widens_a_margin_that_just_misses_and_narrows_one_that_is_never_needed() {
    let widened = margin_after(|bin| if bin % 20 == 0 { 230 } else { 100 });
    assert!((130..200).contains(&widened), "{widened}");
    assert!(margin_after(|_| 100) < 80);
}
