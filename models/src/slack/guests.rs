//! Elastic pods in slack that moves: the peer chosen on present slack, or on the forecast.

use covey_shared::models::Advisor;
use covey_shared::slack::forecast::{BIN, Forecaster, HORIZON};
use covey_shared::slack::peer::{Guest, Host, choose_peer};
use covey_shared::units::{Bytes, Millicores, Resources};

use super::generator::Dice;
use super::usage::{AHEAD, Group};
use crate::report::Metrics;
use crate::seed::Random;

/// In each sample. They live for an hour, so they ask for about a third more than all the reservations.
const ARRIVALS: usize = 4;

/// The demands that arrive at each sample: 10% to 60% of the mean pod's CPU, and of its memory.
pub fn draw(group: &Group, random: &mut Random) -> Vec<[Resources; ARRIVALS]> {
    let mut part = |whole: u64| whole as f64 / group.pods.len() as f64 * Dice(random).between(0.1, 0.6);
    let mut demand = |_| Resources {
        cpu: Millicores(part(group.reserved.cpu.0.into()) as u32),
        memory: Bytes(part(group.reserved.memory.0) as u64),
    };
    group.used.iter().map(|_| std::array::from_fn(&mut demand)).collect()
}

struct Loan {
    host: usize,
    demand: Resources,
    ends: usize,
}

/// A guest with no peer goes elsewhere. The newest are evicted whenever rigid use and the loans together
/// pass the reservations.
pub fn seat(group: &Group, arrivals: &[[Resources; ARRIVALS]], forecast: bool, model: &Advisor) -> Metrics {
    let (mut forecaster, mut loans) = (Forecaster::default(), Vec::<Loan>::new());
    let (mut pairs, mut evictions) = (0u32, 0u32);
    group.replay(|at, pods| {
        forecaster.observe(pods, BIN);
        let fits = |loans: &[Loan]| {
            (group.used[at] + loans.iter().map(|loan| loan.demand).sum()).fits_in(group.reserved)
        };
        while !fits(&loans) && loans.pop().is_some() {
            evictions += 1;
        }
        loans.retain(|loan| loan.ends > at);
        if !group.scored().contains(&at) {
            return;
        }
        let present = || group.pods.iter().map(|pod| pod.used[at]).collect();
        let kept = if forecast { forecaster.peaks(pods, Some(HORIZON), model) } else { present() };
        for demand in arrivals[at] {
            // One pod's overrun comes out of the others' slack, so the sum must have room too.
            let lent = |of: &dyn Fn(&&Loan) -> bool| loans.iter().filter(of).map(|loan| loan.demand).sum();
            if !(demand + kept.iter().copied().sum() + lent(&|_| true)).fits_in(group.reserved) {
                continue;
            }
            let slack = |host: usize| pods[host].reservation() - kept[host] - lent(&|loan| loan.host == host);
            let hosts: Vec<_> =
                (0..pods.len()).map(|host| Host { slack: slack(host), remaining: None }).collect();
            if let Some(choice) = choose_peer(&Guest { demand, life: Some(HORIZON) }, &hosts, model) {
                loans.push(Loan { host: choice.host, demand, ends: at + AHEAD });
                pairs += 1;
            }
        }
    });
    vec![
        ("pairs", pairs.into()),
        ("evictions", evictions.into()),
        ("not_evicted", (pairs - evictions).into()),
    ]
}
