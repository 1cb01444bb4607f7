//! The choice of the rigid pod whose slack an elastic pod will live in.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::forecast::LogScale;
use crate::models::{Advisor, Task};
use crate::units::{Bytes, Millicores, Resources};

/// How much CPU weighs as much as how much memory. Fits less than one unit apart are equally tight.
pub const UNIT: Resources = Resources { cpu: Millicores(25), memory: Bytes::mib(25) };
/// The unit of time.
pub const STEP: Duration = Duration::from_secs(10);
/// A longer life, or an unbounded one, counts as this long.
const HORIZON: Duration = Duration::from_secs(24 * 60 * 60);

pub const FEATURES: usize = 11;
/// A loan's cost is in guests: those that it keeps out later, and a part of one if it outlives its host.
const PLAUSIBLE: RangeInclusive<f32> = -5.0..=20.0;
/// A host may leave this many times as much over as the tightest fit, and this many units more. Larger slack
/// stays whole for a large guest, which the model cannot foresee.
const LEEWAY: (f32, f32) = (1.5, 8.0);

const RIVALS: LogScale = LogScale { top: 64.0 };
pub const AMOUNTS: LogScale = LogScale { top: 512.0 };
const TIMES: LogScale = LogScale { top: (HORIZON.as_secs() / STEP.as_secs()) as f32 };

/// An elastic pod that needs a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guest {
    pub demand: Resources,
    /// `None` is unbounded.
    pub life: Option<Duration>,
}

/// A running rigid pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host {
    /// What it neither uses nor has lent already.
    pub slack: Resources,
    /// `None` is unbounded.
    pub remaining: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// An index into the hosts that were offered.
    pub host: usize,
    pub by: ChosenBy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChosenBy {
    Model,
    /// The model's output was missing or absurd.
    Rule,
}

/// Picks the host whose loan the model expects to cost least, and without it the tightest fit.
///
/// The model only ranks hosts that have room and are not much looser than the tightest. `None` means that no
/// host has room.
pub fn choose_peer(guest: &Guest, hosts: &[Host], model: &Advisor) -> Option<Choice> {
    let (indices, roomy): (Vec<_>, Vec<Host>) =
        hosts.iter().enumerate().filter(|(_, host)| guest.demand.fits_in(host.slack)).unzip();
    let spare = |host| Fitness::exact(guest, host).spare;
    let loosest = LEEWAY.0 * roomy.iter().map(spare).reduce(f32::min)? + LEEWAY.1;
    let close = indices.iter().zip(&roomy).filter(|(_, host)| spare(host) <= loosest);
    let (close, rows): (Vec<usize>, Vec<_>) =
        close.map(|(&at, host)| (at, features(guest, host, &roomy))).unzip();
    let (host, by) = match model.ask(Task::Peer, &rows, PLAUSIBLE) {
        Some(costs) => {
            let cheapest = close.into_iter().zip(costs).min_by(|(_, [a]), (_, [b])| a.total_cmp(b))?;
            (cheapest.0, ChosenBy::Model)
        }
        None => {
            let fitness = roomy.iter().map(|host| Fitness::exact(guest, host));
            (fittest(indices.into_iter().zip(fitness))?, ChosenBy::Rule)
        }
    };
    Some(Choice { host, by })
}

/// How well a guest suits a host that has room for it. Less is better.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fitness {
    /// f1: the CPU and memory that would be left over, summed, in [`UNIT`]s.
    pub spare: f32,
    /// f2: the time between the two pods' ends, in [`STEP`]s.
    pub mismatch: f32,
}

impl Fitness {
    pub fn exact(guest: &Guest, host: &Host) -> Self {
        let [cpu, memory] = units(host.slack - guest.demand);
        Self { spare: cpu + memory, mismatch: (steps(host.remaining) - steps(guest.life)).abs() }
    }
}

/// The tightest fit, and among equally tight ones the host that ends closest to the guest.
pub fn fittest(hosts: impl Iterator<Item = (usize, Fitness)>) -> Option<usize> {
    let order = |(_, a): &(usize, Fitness), (_, b): &(usize, Fitness)| {
        a.spare.round().total_cmp(&b.spare.round()).then(a.mismatch.total_cmp(&b.mismatch))
    };
    hosts.min_by(order).map(|(host, _)| host)
}

/// The model's input, each from 0 to 1. `roomy` are all the hosts with room, this one included.
///
/// The host is given relative to the guest, because eight bits cannot tell 2,000 from 2,020 millicores.
pub fn features(guest: &Guest, host: &Host, roomy: &[Host]) -> [f32; FEATURES] {
    let [cpu, memory] = units(guest.demand).map(|amount| AMOUNTS.squeeze(amount));
    let [spare_cpu, spare_memory] = units(host.slack - guest.demand).map(|amount| AMOUNTS.squeeze(amount));
    let (life, remaining) = (steps(guest.life), steps(host.remaining));
    // Slack that others could stand in for is cheap to spend.
    let rivals = roomy.iter().filter(|other| host.slack.fits_in(other.slack)).count();
    let spare = |host| Fitness::exact(guest, host).spare;
    let tightest = roomy.iter().map(spare).fold(spare(host), f32::min);
    [
        cpu,
        memory,
        spare_cpu,
        spare_memory,
        AMOUNTS.squeeze(spare(host) - tightest),
        TIMES.squeeze(life),
        TIMES.squeeze(remaining),
        TIMES.squeeze_signed(remaining - life),
        (remaining / life.max(f32::EPSILON)).min(1.0),
        RIVALS.squeeze(rivals as f32),
        RIVALS.squeeze(roomy.len() as f32),
    ]
}

/// CPU and memory in [`UNIT`]s.
pub fn units(amount: Resources) -> [f32; 2] {
    [amount.cpu.0 as f32 / UNIT.cpu.0 as f32, amount.memory.0 as f32 / UNIT.memory.0 as f32]
}

/// A time in [`STEP`]s.
pub fn steps(life: Option<Duration>) -> f32 {
    life.unwrap_or(HORIZON).min(HORIZON).div_duration_f32(STEP)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GUEST: Guest = Guest {
        demand: Resources { cpu: Millicores(100), memory: Bytes::mib(64) },
        life: Some(Duration::from_secs(600)),
    };

    fn answers(costs: Vec<f32>) -> Advisor {
        Advisor::new(move |_, _: &[f32], _| Some(costs.clone()))
    }

    fn host(millicores: u32, mib: u64, seconds: Option<u64>) -> Host {
        let slack = Resources { cpu: Millicores(millicores), memory: Bytes::mib(mib) };
        Host { slack, remaining: seconds.map(Duration::from_secs) }
    }

    #[test]
    fn the_rule_takes_the_tightest_fit_and_then_the_closest_end() {
        let hosts = [host(900, 900, Some(600)), host(200, 128, None), host(203, 128, Some(700))];
        assert_eq!(
            choose_peer(&GUEST, &hosts, &Advisor::rules_only()),
            Some(Choice { host: 2, by: ChosenBy::Rule })
        );
    }

    #[test]
    fn an_unbounded_guest_prefers_an_unbounded_host() {
        let guest = Guest { life: None, ..GUEST };
        let hosts = [host(200, 128, Some(3600)), host(200, 128, None)];
        assert_eq!(choose_peer(&guest, &hosts, &Advisor::rules_only()).unwrap().host, 1);
    }

    #[test]
    fn a_host_that_is_short_of_either_resource_is_never_chosen() {
        let hosts = [host(99, 4096, None), host(4000, 63, None), host(100, 64, None)];
        let model = answers(vec![1.0]);
        assert_eq!(choose_peer(&GUEST, &hosts, &model), Some(Choice { host: 2, by: ChosenBy::Model }));
        assert_eq!(choose_peer(&GUEST, &hosts[..2], &model), None);
    }

    #[test]
    fn the_model_may_prefer_a_looser_fit_but_not_a_far_looser_one() {
        let hosts = [host(100, 64, None), host(900, 900, None), host(200, 128, None)];
        let choice = choose_peer(&GUEST, &hosts, &answers(vec![0.5, 0.2]));
        assert_eq!(choice, Some(Choice { host: 2, by: ChosenBy::Model }));
    }

    #[test]
    fn absurd_output_leaves_the_choice_to_the_rule() {
        let hosts = [host(250, 200, None), host(200, 128, None)];
        for answer in [vec![0.0], vec![0.0, f32::NAN], vec![0.0, f32::INFINITY], vec![-30.0, 0.5]] {
            let choice = choose_peer(&GUEST, &hosts, &answers(answer));
            assert_eq!(choice, Some(Choice { host: 1, by: ChosenBy::Rule }));
        }
    }

    #[test]
    fn features_stay_on_their_scale_for_any_pod() {
        let most = Resources { cpu: Millicores(u32::MAX), memory: Bytes(u64::MAX) };
        let extremes = [(Resources::default(), Some(Duration::ZERO)), (most, Some(Duration::MAX))];
        for (demand, life) in extremes {
            for (slack, remaining) in extremes {
                let hosts = [Host { slack, remaining }; 100];
                let row = features(&Guest { demand, life }, &hosts[0], &hosts);
                assert!(row.iter().all(|value| (0.0..=1.0).contains(value)), "{row:?}");
            }
        }
    }
}
