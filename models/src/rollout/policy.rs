//! The paper's baselines, and covey's waves.

use covey_shared::models::Advisor;
use covey_shared::rollout::policy::{Wave, next_wave};
use rand::RngExt;

use super::site::Site;
use crate::seed::Random;

/// Kubernetes' default, which the paper gives RU, RULS and FB.
const SHARE: f64 = 0.25;
/// The futures on which LS judges a plan, and the changes of order that it tries.
const FORECASTS: [f64; 2] = [0.0, 0.5];
const SWAPS: usize = 30;

/// An order, and how many gateways switch at once.
#[derive(Clone)]
pub struct Plan {
    pub order: Vec<usize>,
    pub at_once: usize,
}

impl Plan {
    pub fn run(&self, site: &mut Site) {
        let mut order = self.order.iter().copied();
        site.slide(self.at_once, |_| order.next());
    }
}

pub fn at_once(site: &Site, share: f64) -> usize {
    (share * site.hosts.all.len() as f64).ceil() as usize
}

/// RU and RULS.
pub fn rolling(site: &mut Site) {
    Plan { order: site.waiting(), at_once: at_once(site, SHARE) }.run(site);
}

/// FB: the gateway with the most free resources goes next.
pub fn resource_aware(site: &mut Site) {
    site.slide(at_once(site, SHARE), |site| {
        site.waiting().into_iter().max_by_key(|&at| site.hosts.all[at].emptiness().to_bits())
    });
}

/// LS: tunes the size, then the order, then the size again, by simulating the rollout. It knows when every
/// running task will end, and takes the recent arrivals for those to come.
pub fn local_search(site: &mut Site, random: &mut Random) {
    let cost = |plan: &Plan| {
        let outcomes = FORECASTS.map(|phase| {
            let mut future = site.forecast(phase);
            plan.run(&mut future);
            future.cost()
        });
        outcomes.iter().sum::<f64>()
    };
    let mut order = site.waiting();
    order.sort_by_key(|&at| site.hosts.tasks[at]);
    let count = order.len();
    let mut best = (Plan { order, at_once: count }, f64::INFINITY);
    let mut attempt = |change: &mut dyn FnMut(&mut Plan)| {
        let mut plan = best.0.clone();
        change(&mut plan);
        let cost = cost(&plan);
        if cost < best.1 {
            best = (plan, cost);
        }
    };
    for at_once in (1..=count).rev().step_by(count.div_ceil(15)) {
        attempt(&mut |plan| plan.at_once = at_once);
    }
    for _ in 0..SWAPS {
        attempt(&mut |plan| plan.order.swap(random.random_range(0..count), random.random_range(0..count)));
    }
    for change in [-1, 1] {
        attempt(&mut |plan| plan.at_once = plan.at_once.saturating_add_signed(change));
    }
    // On a large site the first search skips the small sizes.
    attempt(&mut |plan| plan.at_once = plan.at_once.div_ceil(2));
    best.0.run(site);
}

/// One wave, by the agent's own decision. `None` once every gateway is updated.
pub fn covey_wave(site: &mut Site, advisor: &Advisor) -> Option<Wave> {
    let (waiting, (candidates, rest)) = (site.waiting(), site.view());
    let wave = next_wave(&candidates, &rest, site.most() as u32, advisor);
    site.wave(wave.gateways.iter().map(|&at| waiting[at]));
    (!waiting.is_empty()).then_some(wave)
}

pub fn covey(site: &mut Site, advisor: &Advisor) {
    while covey_wave(site, advisor).is_some() {}
}
