//! The paper's simulated machine: two queues, and slack that is constant and known.

use std::collections::VecDeque;

use covey_shared::slack::peer::{Guest, Host, STEP};
use covey_shared::units::Resources;
use rand::{RngExt, SeedableRng};

use super::workload::{Episode, Pod, resources};
use crate::report::Metrics;
use crate::seed::Random;

const CAPACITY: Resources = resources((512, 512));
/// The chance, at each attempt, that an elastic pod with no peer asks for a reservation of its own.
const GIVE_UP: f64 = 0.2;

/// A running pod, rigid or not, as a policy sees it.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub host: Host,
    pub slack_at_start: Resources,
}

/// Proposes one of the candidates. The gateway checks that the guest really fits.
pub type Proposer<'a> = dyn FnMut(&Guest, &[Candidate], &mut Random) -> Option<usize> + 'a;

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// Elastic pods that were seated in a rigid pod's slack.
    pub pairs: u32,
    /// The mean share of the CPU that was in use.
    pub utilisation: f64,
    pub rigid: Punctuality,
    pub elastic: Punctuality,
}

/// A pod that is still queued at the end is late if its time has passed.
#[derive(Debug, Default, PartialEq)]
pub struct Punctuality {
    on_time: u32,
    late: u32,
    /// The authors count only the pods that have finished, and those of them that were late.
    finished: u32,
    finished_late: u32,
    queued: usize,
}

impl Punctuality {
    pub fn satisfied(&self) -> f64 {
        1.0 - f64::from(self.late) / f64::from((self.on_time + self.late).max(1))
    }

    fn satisfied_of_finished(&self) -> f64 {
        1.0 - f64::from(self.finished_late) / f64::from(self.finished.max(1))
    }
}

impl Outcome {
    pub fn metrics(&self) -> Metrics {
        vec![
            ("pairs", self.pairs.into()),
            ("utilisation", self.utilisation),
            ("rigid_satisfied", self.rigid.satisfied()),
            ("elastic_satisfied", self.elastic.satisfied()),
            ("rigid_of_finished", self.rigid.satisfied_of_finished()),
            ("elastic_of_finished", self.elastic.satisfied_of_finished()),
            ("rigid_queue", self.rigid.queued as f64),
            ("elastic_queue", self.elastic.queued as f64),
        ]
    }

    fn punctuality_of(&mut self, pod: &Pod) -> &mut Punctuality {
        if pod.elastic { &mut self.elastic } else { &mut self.rigid }
    }
}

pub fn simulate(episode: &Episode, propose: &mut Proposer) -> Outcome {
    let mut gateway = Gateway { free: CAPACITY, ..Gateway::default() };
    let mut random = Random::seed_from_u64(episode.seed);
    let (mut rigid, mut elastic) = (VecDeque::new(), VecDeque::new());
    let mut arrivals = episode.pods.iter().peekable();

    while gateway.now < episode.steps {
        while let Some(&pod) = arrivals.next_if(|pod| pod.arrives <= gateway.now) {
            if pod.elastic { &mut elastic } else { &mut rigid }.push_back(pod);
        }
        while gateway.reserve_for_first(&mut rigid) {}
        while gateway.lend_to_first(&mut elastic, propose, &mut random)
            || (random.random_bool(GIVE_UP) && gateway.reserve_for_first(&mut elastic))
        {}
        gateway.advance();
    }

    let mut outcome = gateway.outcome;
    for pod in rigid.iter().chain(&elastic).filter(|pod| pod.start_by() < episode.steps) {
        outcome.punctuality_of(pod).late += 1;
    }
    (outcome.rigid.queued, outcome.elastic.queued) = (rigid.len(), elastic.len());
    outcome.utilisation = gateway.used_millicore_steps / f64::from(CAPACITY.cpu.0) / f64::from(episode.steps);
    outcome
}

#[derive(Default)]
struct Gateway {
    now: u32,
    free: Resources,
    used: Resources,
    used_millicore_steps: f64,
    running: Vec<Running>,
    outcome: Outcome,
}

struct Running {
    pod: Pod,
    /// What is left to lend. A loan is for good: the guest returns it to the gateway, not to its host.
    slack: Resources,
    ends: u32,
}

impl Gateway {
    /// A pod that finds no room lets the next in the queue try first.
    fn reserve_for_first(&mut self, queue: &mut VecDeque<Pod>) -> bool {
        let Some(pod) = queue.pop_front_if(|pod| pod.demand.fits_in(self.free)) else {
            if queue.len() > 1 {
                queue.swap(0, 1);
            }
            return false;
        };
        self.free = self.free - pod.demand;
        self.start(pod);
        true
    }

    fn lend_to_first(
        &mut self,
        queue: &mut VecDeque<Pod>,
        propose: &mut Proposer,
        random: &mut Random,
    ) -> bool {
        let Some(&pod) = queue.front() else { return false };
        let candidates = self.running.iter().map(|running| Candidate {
            host: Host { slack: running.slack, remaining: Some(STEP * (running.ends - self.now)) },
            slack_at_start: running.pod.slack,
        });
        let guest = Guest { demand: pod.demand, life: Some(STEP * pod.steps) };
        let proposed =
            propose(&guest, &candidates.collect::<Vec<_>>(), random).map(|at| &mut self.running[at]);
        let Some(host) = proposed.filter(|host| pod.demand.fits_in(host.slack)) else { return false };

        host.slack = host.slack - pod.demand;
        self.outcome.pairs += 1;
        queue.pop_front();
        self.start(pod);
        true
    }

    fn start(&mut self, pod: Pod) {
        let punctuality = self.outcome.punctuality_of(&pod);
        if self.now <= pod.start_by() {
            punctuality.on_time += 1;
        } else {
            punctuality.late += 1;
        }
        self.used += pod.demand - pod.slack;
        self.running.push(Running { pod, slack: pod.slack, ends: self.now + pod.steps });
    }

    /// As in the authors' simulator, a pod takes one more step to leave after its last.
    fn advance(&mut self) {
        self.used_millicore_steps += f64::from(self.used.cpu.0);
        for Running { pod, slack, ends } in self.running.extract_if(.., |running| running.ends == self.now) {
            let punctuality = self.outcome.punctuality_of(&pod);
            punctuality.finished += 1;
            punctuality.finished_late += u32::from(ends - pod.steps > pod.start_by());
            let used = pod.demand - pod.slack;
            self.used = self.used - used;
            self.free += used + slack;
        }
        self.now += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(elastic: bool, demand: u32, slack: u32, arrives: u32) -> Pod {
        Pod {
            elastic,
            demand: resources((demand, demand)),
            slack: resources((slack, slack)),
            arrives,
            steps: 100,
        }
    }

    fn run(pods: &[Pod], steps: u32) -> Outcome {
        simulate(&Episode { pods: pods.into(), steps, seed: 0 }, &mut |_, running, _| {
            running.first().map(|_| 0)
        })
    }

    #[test]
    fn slack_is_lent_only_once() {
        let outcome = run(&[pod(false, 512, 256, 0), pod(true, 256, 0, 0), pod(true, 1, 0, 0)], 50);
        assert_eq!((outcome.pairs, outcome.utilisation), (1, 1.0));
        assert_eq!(outcome.elastic, Punctuality { on_time: 1, late: 1, queued: 1, ..Punctuality::default() });
    }

    #[test]
    fn a_guest_that_outlives_its_host_keeps_its_room_until_it_ends() {
        let after =
            |arrives| run(&[pod(false, 512, 8, 0), pod(true, 8, 0, 90), pod(false, 512, 0, arrives)], 250);
        assert_eq!((after(110).rigid.satisfied(), after(110).rigid.satisfied_of_finished()), (0.5, 1.0));
        assert_eq!(after(195).rigid.satisfied(), 1.0);
    }
}
