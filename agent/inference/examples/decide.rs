//! `scripts/bench decide`: the time of one whole decision, with its features, its model and its choice.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use covey_inference::Models;
use covey_shared::models::{Advisor, Task};
use covey_shared::placement::policy::{Candidate, Upgrade, Work, choose};
use covey_shared::rollout::policy::sample_decision;
use covey_shared::units::{Bytes, Millicores, Resources};

const RUNS: usize = 2001;

fn main() -> Result<()> {
    let advisor = &Advisor::new(Models::default());
    println!("Microseconds for one decision, over {RUNS} runs.\n");
    println!("{:<10} {:>8} {:>8} {:>8}", "", "gateways", "median", "p99");
    for gateways in [15, 250] {
        let candidates: Vec<_> = (0..gateways).map(candidate).collect();
        let work = Work { duration: Some(Duration::from_secs(10)), input: Bytes::mib(1), ..Work::default() };
        time(Task::Placement, gateways, || choose(black_box(&work), &candidates, advisor));
        let mut wave = sample_decision(gateways);
        time(Task::Rollout, gateways, || wave(advisor));
    }
    let tallies = advisor.tallies();
    ensure!(
        tallies.len() == 2 && tallies.values().all(|it| it.fallbacks == 0),
        "a rule was timed: {tallies:?}"
    );
    Ok(())
}

fn candidate(number: u32) -> Candidate {
    let amount =
        |share: u32| Resources { cpu: Millicores(500 * share), memory: Bytes::mib(u64::from(512 * share)) };
    Candidate {
        capacity: amount(8),
        free: amount(1 + number % 8),
        speed: Some(0.8 + (number % 5) as f32 / 10.0),
        link: Some(Bytes::mib(u64::from(5 + number % 7))),
        missing: Bytes::mib(u64::from(number % 3) * 100),
        queued: Bytes::mib(u64::from(number % 4) * 30),
        upgrade: if number.is_multiple_of(2) { Upgrade::Due } else { Upgrade::Done },
        round_trip: Some(Duration::from_millis(u64::from(1 + number % 9))),
    }
}

fn time<T>(task: Task, gateways: u32, mut decide: impl FnMut() -> T) {
    let once = |_| {
        let start = Instant::now();
        black_box(decide());
        start.elapsed().as_secs_f64() * 1e6
    };
    let mut times: Vec<_> = (0..RUNS).map(once).collect();
    times.sort_by(f64::total_cmp);
    println!("{:<10} {gateways:>8} {:>8.1} {:>8.1}", task.name(), times[RUNS / 2], times[RUNS * 99 / 100]);
}
