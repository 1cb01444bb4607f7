//! How a service answers to load: what a request costs, and what latency a limit gives. All learnt online.
//!
//! Amounts are in cores and seconds. Work is CPU use without the replicas' idle use.

use serde::{Deserialize, Serialize};

use super::fit::{Fit, Prior};
use super::{Bounds, Observation, all_within, blend, cores};

/// A replica's CPU use is its idle use, plus a cost for each request. The third term is not used.
const CPU_PRIORS: [Prior; 3] = [
    Prior { mean: 0.0, deviation: 0.02 },
    Prior { mean: 0.0, deviation: 0.1 },
    Prior { mean: 0.0, deviation: 1.0 },
];
/// Latency is a part that no CPU shortens, plus service, plus queueing. The means are a textbook queue's.
const LATENCY_PRIORS: [Prior; 3] = [
    Prior { mean: 0.0, deviation: 0.05 },
    Prior { mean: 1.0, deviation: 0.5 },
    Prior { mean: 0.5, deviation: 1.0 },
];
/// From this share of its limit on, a replica's use no longer tells its demand.
const SATURATED: f32 = 0.95;
const HEAVY_THROTTLING: f32 = 0.6;
const LOWEST_CEILING: f32 = 0.2;
const HIGHEST_CEILING: f32 = 0.92;
/// With no latency to go by, a replica keeps these cores and this share of its limit spare.
const BLIND_SPARE: f32 = 0.1;
const BLIND_CEILING: f32 = 0.85;
/// The aim lies under the target by this multiple of the scatter.
const SCATTER_MARGIN: f32 = 1.5;
/// Where the target is out of reach, the aim is this multiple of the best that any size gives.
const NEAR_BEST: f32 = 1.5;
/// Beyond this, use that no request explains is work, which more replicas may share.
const MOST_IDLE: f32 = 0.05;
const MOST_CORES: f32 = 1e4;
const MOST_RATE: f32 = 1e8;
const LONGEST_LATENCY: f32 = 3600.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Response {
    cpu: Fit,
    latency: Fit,
    /// By what share latency tends to differ from the fit.
    scatter: f32,
    /// The highest utilisation to plan for. Throttling that hurts lowers it.
    ceiling: f32,
    /// A replica was stuck at one core, under a higher limit.
    single_threaded: bool,
    /// The last tick was saturated, so this one pays for its backlog.
    draining: bool,
}

impl Default for Response {
    fn default() -> Self {
        Self {
            cpu: Fit::default(),
            latency: Fit::default(),
            scatter: 0.1,
            ceiling: HIGHEST_CEILING,
            single_threaded: false,
            draining: false,
        }
    }
}

/// The work that was asked of a service in a tick.
#[derive(Clone, Copy)]
pub struct Demand {
    pub work: f32,
    /// The CPU that it got, idle use included.
    pub used: f32,
    pub saturated: bool,
    /// The service was saturated, and nothing tells by how much.
    pub hidden: bool,
}

/// An observation as one ready replica saw it, without its absurd parts.
struct Sample {
    used: Option<f32>,
    rate: Option<f32>,
    latency: Option<f32>,
    throttled: f32,
    limit: f32,
    /// Whether latency was over the target, if both are known.
    late: Option<bool>,
}

impl Sample {
    fn of(seen: &Observation, target: Option<f32>) -> Self {
        let ready = seen.ready.max(1) as f32;
        Self {
            used: seen.cpu_used.map(|used| cores(used).min(MOST_CORES) / ready),
            rate: seen.rate.filter(|rate| (0.0..=MOST_RATE).contains(rate)).map(|rate| rate / ready),
            latency: seen.latency.map(|latency| latency.as_secs_f32().clamp(1e-5, LONGEST_LATENCY)),
            throttled: seen.throttled.filter(|share| (0.0..=1.0).contains(share)).unwrap_or(0.0),
            limit: cores(seen.size.cpu).max(0.001),
            late: seen.latency.zip(target).map(|(latency, target)| latency.as_secs_f32() > target),
        }
    }
}

impl Response {
    pub fn is_valid(&self) -> bool {
        self.cpu.is_valid()
            && self.latency.is_valid()
            && all_within(&[self.scatter], 0.0, 2.0)
            && all_within(&[self.ceiling], LOWEST_CEILING, HIGHEST_CEILING)
    }

    /// Learns from a tick. `None` if it does not tell the demand.
    pub fn learn(&mut self, seen: &Observation, bounds: &Bounds, ticks: f32) -> Option<Demand> {
        let curve = self.curve(bounds);
        let target = bounds.latency.map(|target| target.as_secs_f32());
        // Missing a hopeless target says nothing of the size, unless heavy throttling may be the cause.
        let is_hopeless = curve.best.is_some() && seen.throttled < Some(HEAVY_THROTTLING);
        let sample = Sample::of(seen, if is_hopeless { curve.aim } else { target });
        let total = |work: f32| (work * seen.ready as f32).clamp(0.0, MOST_CORES);
        let Some(used) = sample.used else {
            let work = total(sample.rate? * self.costs().1?);
            return Some(Demand { work, used: work, saturated: false, hidden: false });
        };
        self.count_threads(&sample, used);
        let busy = used / if self.single_threaded { sample.limit.min(1.0) } else { sample.limit };
        let saturated = busy >= SATURATED || (sample.throttled >= 0.9 && busy >= 0.7);
        let draining = std::mem::replace(&mut self.draining, saturated);
        // Replicas that start or stop use CPU that no request explains.
        if !saturated && !draining && seen.ready == seen.size.replicas {
            if let Some(rate) = sample.rate {
                self.cpu.learn(&CPU_PRIORS, [1.0, rate, 0.0], used, 0.05 * used + 0.001, ticks);
            }
            self.learn_latency(&sample, busy, ticks);
        }
        if !saturated && !draining {
            self.learn_ceiling(&sample, busy, ticks);
        }

        let (idle, cost) = self.costs();
        let served = (used - idle).max(0.0);
        let offered = sample.rate.zip(cost).filter(|_| saturated).map_or(0.0, |(rate, cost)| rate * cost);
        let hidden = saturated && sample.late != Some(false) && offered < 1.1 * served;
        Some(Demand { work: total(served.max(offered)), used: total(used), saturated, hidden })
    }

    fn count_threads(&mut self, sample: &Sample, used: f32) {
        let stuck = match sample.late {
            Some(late) => late && (0.85..1.05).contains(&used),
            None => (0.97..1.03).contains(&used),
        };
        if used > 1.15 {
            self.single_threaded = false;
        } else if stuck && sample.limit > 1.1 && sample.throttled < 0.05 {
            self.single_threaded = true;
        }
    }

    fn learn_latency(&mut self, sample: &Sample, busy: f32, ticks: f32) {
        let (Some(latency), Some(cost)) = (sample.latency, self.costs().1) else { return };
        let terms = latency_terms(cost, sample.limit, busy);
        let (mut latency, mut expected) = (latency, latency);
        if !self.latency.is_empty() {
            expected = dot(self.latency.coefficients(&LATENCY_PRIORS), terms).clamp(1e-5, LONGEST_LATENCY);
            // One stall must not rewrite the fit.
            latency = latency.min(3.0 * expected);
            blend(&mut self.scatter, (latency / expected - 1.0).abs().min(1.0), ticks, 32.0);
        }
        self.latency.learn(&LATENCY_PRIORS, terms, latency, 0.1 * (latency * expected).sqrt(), ticks);
    }

    /// A burst that uses up the quota waits for the next period, however low the mean use is.
    fn learn_ceiling(&mut self, sample: &Sample, busy: f32, ticks: f32) {
        let hurts = match sample.late {
            Some(late) => late && sample.throttled > 0.1,
            None => sample.throttled > 0.25,
        };
        if !hurts {
            blend(&mut self.ceiling, HIGHEST_CEILING, ticks, 200.0);
        } else if busy <= self.ceiling {
            self.ceiling = 0.9 * busy.max(0.7 * self.ceiling);
        }
        self.ceiling = self.ceiling.clamp(LOWEST_CEILING, HIGHEST_CEILING);
    }

    /// A replica's idle use, and the CPU time of a request once one was seen.
    fn costs(&self) -> (f32, Option<f32>) {
        let [idle, cost, _] = self.cpu.coefficients(&CPU_PRIORS);
        (idle.min(MOST_IDLE), (cost > 1e-7).then_some(cost))
    }

    /// What is known by now.
    pub fn curve(&self, bounds: &Bounds) -> Curve {
        let max_cpu = cores(bounds.largest().cpu);
        let (idle, cost) = self.costs();
        let widest = if self.single_threaded { max_cpu.min(1.0) } else { max_cpu };
        let fitted = (!self.latency.is_empty()).then(|| self.latency.coefficients(&LATENCY_PRIORS));
        let mut curve = Curve { idle, cost, widest, fitted, ceiling: self.ceiling, aim: None, best: None };
        if let Some((target, best)) = bounds.latency.zip(curve.latency(0.0, widest)) {
            let target = target.as_secs_f32();
            let room = target - best;
            let reachable = room > 0.05 * target;
            let spent = (room - SCATTER_MARGIN * self.scatter * target).max(0.3 * room).min(0.9 * room);
            curve.aim = Some(if reachable { best + spent } else { NEAR_BEST * best });
            curve.best = (room < 0.0).then_some(best);
        }
        curve
    }
}

fn latency_terms(cost: f32, limit: f32, busy: f32) -> [f32; 3] {
    // A request runs on one core at most.
    let service = cost / limit.min(1.0);
    [1.0, service, service / limit.max(1.0) * busy / (1.0 - busy)]
}

fn dot(a: [f32; 3], b: [f32; 3]) -> f32 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

/// What one replica can do.
pub struct Curve {
    idle: f32,
    pub cost: Option<f32>,
    /// The highest limit that a replica may have and can use.
    pub widest: f32,
    /// The best latency of any size, if that misses the target.
    pub best: Option<f32>,
    fitted: Option<[f32; 3]>,
    ceiling: f32,
    /// The latency to plan for.
    aim: Option<f32>,
}

impl Curve {
    /// `None` if it is unknown, or the replica would be saturated.
    pub fn latency(&self, work: f32, limit: f32) -> Option<f32> {
        let limit = limit.min(self.widest);
        let busy = Some((work + self.idle) / limit).filter(|&busy| busy < 1.0)?;
        Some(dot(self.fitted?, latency_terms(self.cost?, limit, busy)))
    }

    /// The work that a replica can take. It is negative where the limit is too low even for a lone request.
    pub fn capacity(&self, limit: f32) -> f32 {
        let limit = limit.min(self.widest);
        let (Some(aim), Some(cost), Some([fixed, service, queueing])) = (self.aim, self.cost, self.fitted)
        else {
            return self.ceiling.min(BLIND_CEILING) * (limit - BLIND_SPARE.min(self.widest / 4.0))
                - self.idle;
        };
        let [_, serving, waiting] = latency_terms(cost, limit, 0.5);
        let left = aim - fixed - service * serving;
        let busy = if left > 0.0 { left / (left + queueing * waiting) } else { -1.0 };
        busy.min(self.ceiling) * limit - self.idle
    }

    /// How many replicas at their widest carry `work`.
    pub fn replicas_for(&self, work: f32) -> u32 {
        // The floor stops a hopeless target from taking every replica.
        (work / self.capacity(self.widest).max(LOWEST_CEILING / 2.0 * self.widest)).ceil() as u32
    }

    /// The lowest limit under which a replica carries `work`, or else the widest.
    pub fn limit_for(&self, work: f32) -> f32 {
        let (mut low, mut high) = (0.0, self.widest);
        while high - low > 0.002 * high + 0.0005 {
            let middle = (low + high) / 2.0;
            if self.capacity(middle) >= work { high = middle } else { low = middle }
        }
        high
    }
}
