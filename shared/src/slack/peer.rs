//! The choice of the rigid pod whose slack an elastic pod will live in.

use std::time::Duration;

use crate::models::{Advisor, Task};
use crate::units::{Bytes, Millicores, Resources};

/// How much CPU weighs as much as how much memory. Fits less than one unit apart are equally tight.
pub const UNIT: Resources = Resources { cpu: Millicores(25), memory: Bytes::mib(25) };
/// The unit of time.
pub const STEP: Duration = Duration::from_secs(10);
/// A longer life, or an unbounded one, counts as this long.
const HORIZON: Duration = Duration::from_secs(24 * 60 * 60);

const AMOUNTS: LogScale = LogScale { top: 512.0 };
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

/// Picks the tightest fit, and among equally tight ones the host that ends closest to the guest.
///
/// The model only ranks hosts that have room. `None` means that no host has.
pub fn choose_peer(guest: &Guest, hosts: &[Host], model: &Advisor) -> Option<Choice> {
    let permitted: Vec<_> =
        hosts.iter().enumerate().filter(|(_, host)| guest.demand.fits_in(host.slack)).collect();
    if permitted.is_empty() {
        return None;
    }
    let rows: Vec<_> = permitted.iter().map(|(_, host)| features(guest, host)).collect();
    let (fitness, by): (Vec<_>, _) = match model.ask(Task::Peer, &rows, -0.25..=1.25) {
        Some(outputs) => (outputs.into_iter().map(Fitness::from_output).collect(), ChosenBy::Model),
        None => (permitted.iter().map(|(_, host)| Fitness::exact(guest, host)).collect(), ChosenBy::Rule),
    };
    let (&(host, _), _) = permitted.iter().zip(fitness).min_by(|(_, a), (_, b)| {
        a.spare.round().total_cmp(&b.spare.round()).then(a.mismatch.total_cmp(&b.mismatch))
    })?;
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
        Self { spare: cpu + memory, mismatch: outlives_by(guest, host).abs() }
    }

    /// What a perfect model would answer: both figures, from 0 to 1.
    pub fn to_output(self) -> [f32; 2] {
        [AMOUNTS.squeeze(self.spare), TIMES.squeeze(self.mismatch)]
    }

    fn from_output([spare, mismatch]: [f32; 2]) -> Self {
        Self { spare: AMOUNTS.stretch(spare), mismatch: TIMES.stretch(mismatch) }
    }
}

/// The model's input, each from 0 to 1: the guest's CPU and memory, the CPU and memory that the host
/// would have left, the guest's life, and by how much the host outlives it (0.5 is not at all).
///
/// The host is given relative to the guest, because eight bits cannot tell 2,000 from 2,020 millicores.
pub fn features(guest: &Guest, host: &Host) -> [f32; 6] {
    let [cpu, memory] = units(guest.demand).map(|amount| AMOUNTS.squeeze(amount));
    let [spare_cpu, spare_memory] = units(host.slack - guest.demand).map(|amount| AMOUNTS.squeeze(amount));
    let lead = outlives_by(guest, host);
    let lead = 0.5 + TIMES.squeeze(lead.abs()).copysign(lead) / 2.0;
    [cpu, memory, spare_cpu, spare_memory, TIMES.squeeze(steps(guest.life)), lead]
}

fn units(amount: Resources) -> [f32; 2] {
    [amount.cpu.0 as f32 / UNIT.cpu.0 as f32, amount.memory.0 as f32 / UNIT.memory.0 as f32]
}

fn steps(life: Option<Duration>) -> f32 {
    life.unwrap_or(HORIZON).min(HORIZON).div_duration_f32(STEP)
}

fn outlives_by(guest: &Guest, host: &Host) -> f32 {
    steps(host.remaining) - steps(guest.life)
}

/// Maps 0 to `top` onto 0 to 1, so that small and large values keep the same relative precision.
struct LogScale {
    top: f32,
}

impl LogScale {
    fn squeeze(&self, value: f32) -> f32 {
        value.min(self.top).ln_1p() / self.top.ln_1p()
    }

    fn stretch(&self, squeezed: f32) -> f32 {
        (squeezed * self.top.ln_1p()).exp_m1().max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GUEST: Guest = Guest {
        demand: Resources { cpu: Millicores(100), memory: Bytes::mib(64) },
        life: Some(Duration::from_secs(600)),
    };

    fn answers(outputs: Vec<[f32; 2]>) -> Advisor {
        Advisor::new(move |_, _: &[f32], _| Some(outputs.concat()))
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
        let model = answers(vec![[1.0, 1.0]]);
        assert_eq!(choose_peer(&GUEST, &hosts, &model), Some(Choice { host: 2, by: ChosenBy::Model }));
        assert_eq!(choose_peer(&GUEST, &hosts[..2], &model), None);
    }

    #[test]
    fn estimates_that_round_to_the_same_fit_are_ranked_by_time() {
        let outputs = [(2.9, 50.0), (3.2, 5.0), (3.7, 0.0)];
        let model = answers(outputs.map(|(spare, mismatch)| Fitness { spare, mismatch }.to_output()).into());
        let choice = choose_peer(&GUEST, &[host(200, 128, None); 3], &model);
        assert_eq!(choice, Some(Choice { host: 1, by: ChosenBy::Model }));
    }

    #[test]
    fn absurd_output_leaves_the_choice_to_the_rule() {
        let hosts = [host(900, 900, None), host(200, 128, None)];
        let absurd = [
            vec![[0.0, 0.0]],
            vec![[0.0, 0.0], [f32::NAN, 0.5]],
            vec![[0.0, 0.0], [0.5, f32::INFINITY]],
            vec![[-3.0, 0.0], [0.5, 0.5]],
        ];
        for answer in absurd {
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
                let row = features(&Guest { demand, life }, &Host { slack, remaining });
                assert!(row.iter().all(|value| (0.0..=1.0).contains(value)), "{row:?}");
            }
        }
    }
}
