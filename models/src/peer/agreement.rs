//! Pods of the sizes that real gateways run, and how closely a model follows the exact rule on them.

use std::fmt;
use std::time::Duration;

use covey_shared::models::Advisor;
use covey_shared::slack::peer::{Choice, ChosenBy, Fitness, Guest, Host, choose_peer};
use covey_shared::units::{Bytes, Millicores, Resources};
use rand::RngExt;

use crate::seed::Random;

/// A guest of up to 2 cores and 2 GiB, and hosts with up to 8 of each. At least two have room.
pub fn draw_decision(random: &mut Random) -> (Guest, Vec<Host>) {
    loop {
        let guest = Guest { demand: amount(2000.0, random), life: life(random) };
        let hosts: Vec<_> = (0..random.random_range(2..=30))
            .map(|_| Host { slack: amount(8000.0, random), remaining: life(random) })
            .filter(|host| guest.demand.fits_in(host.slack))
            .collect();
        if hosts.len() >= 2 {
            return (guest, hosts);
        }
    }
}

fn amount(most: f64, random: &mut Random) -> Resources {
    let cpu = Millicores(log_uniform(10.0, most, random) as u32);
    Resources { cpu, memory: Bytes::mib(log_uniform(8.0, most * 1.024, random) as u64) }
}

/// Five seconds to three days, or unbounded.
fn life(random: &mut Random) -> Option<Duration> {
    random.random_bool(0.7).then(|| Duration::from_secs_f64(log_uniform(5.0, 259_200.0, random)))
}

fn log_uniform(least: f64, most: f64, random: &mut Random) -> f64 {
    random.random_range(least.ln()..most.ln()).exp()
}

/// Shares of decisions. One that fell back to the rule counts against the model.
#[derive(Debug)]
pub struct Agreement {
    /// The model chose the rule's host.
    pub same: f64,
    /// Its host leaves at most one unit and 5% more spare than the rule's.
    pub close: f64,
}

impl Agreement {
    pub fn measure(model: &Advisor, decisions: u32, random: &mut Random) -> Self {
        let (mut same, mut close) = (0, 0);
        for _ in 0..decisions {
            let (guest, hosts) = draw_decision(random);
            let choices = [model, &Advisor::rules_only()].map(|model| choose_peer(&guest, &hosts, model));
            let [Some(Choice { host, by: ChosenBy::Model }), Some(rule)] = choices else { continue };
            let spare = |at: usize| Fitness::exact(&guest, &hosts[at]).spare;
            same += u32::from(host == rule.host);
            close += u32::from(spare(host) <= spare(rule.host) * 1.05 + 1.0);
        }
        let share = |count| f64::from(count) / f64::from(decisions);
        Self { same: share(same), close: share(close) }
    }
}

impl fmt::Display for Agreement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "the rule's host in {:.1}%, a fit as close in {:.1}%",
            self.same * 100.0,
            self.close * 100.0
        )
    }
}
