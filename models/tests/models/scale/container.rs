//! A second service, unlike the paper's queue: a container under a CFS quota, in periods of 100 ms.

use covey_models::scale::simulator::{Served, cores};
use covey_models::seed::{self, Purpose, Random};
use covey_shared::scale::Size;
use rand::RngExt;
use rand_distr::Poisson;

const PERIOD: f32 = 0.1;

/// Amounts are in cores and seconds.
#[derive(Clone, Copy)]
pub struct Container {
    pub cost: f32,
    pub idle: f32,
    /// Latency that is not CPU.
    pub network: f32,
    pub threads: f32,
    /// Requests arrive this many at a time.
    pub burst: f32,
    /// Clients wait for their answers, so no more than this many are ever queued at a replica.
    pub clients: f32,
}

pub const WEB: Container =
    Container { cost: 0.008, idle: 0.02, network: 0.025, threads: 4.0, burst: 2.0, clients: 30.0 };

impl Container {
    /// One replica stands for all. Its backlog carries over from tick to tick.
    pub fn serving(self, tick: f32) -> impl FnMut(f32, Size) -> Served {
        let mut random: Random = seed::random(1, Purpose::Evaluation);
        let mut backlog = 0.0_f32;
        move |rate, size| {
            let (replicas, limit) = (size.replicas as f32, cores(size.cpu));
            let cost = self.cost * random.random_range(0.9..1.1);
            let room = (limit.min(self.threads) - self.idle).max(0.0) * PERIOD / cost;
            let bursts = Poisson::new(rate / replicas * PERIOD / self.burst).ok();
            let (mut taken, mut done, mut waited, mut throttled) = (0.0, 0.0, 0.0, 0.0);
            for _ in 0..(tick / PERIOD).round() as u32 {
                let arrivals = bursts.map_or(0.0, |bursts| random.sample(bursts)) * self.burst;
                let arrivals = arrivals.min((self.clients + room - backlog).max(0.0));
                let served = (backlog + arrivals).min(room);
                backlog += arrivals - served;
                (taken, done, waited) = (taken + arrivals, done + served, waited + backlog * PERIOD);
                throttled += f32::from(backlog > 1e-3 && limit < self.threads);
            }
            let slowness = random.random_range(0.8..1.2);
            Served {
                rate: taken / tick * replicas,
                latency: (done > 0.0).then(|| self.network * slowness + cost + (waited / done).min(30.0)),
                used: (done * cost / tick + self.idle).min(limit) * replicas,
                throttled: Some((throttled * PERIOD / tick).min(1.0)),
            }
        }
    }
}
