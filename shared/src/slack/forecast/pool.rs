//! The summed use of a gateway's rigid pods.

use super::history::{Amounts, HOUR, History, amounts};

/// What counts as recent.
pub const RECENT: usize = 2 * HOUR;
/// A pod that has been flat still gets some of the margin, by this share of its unused reservation.
const CALM_CLAIM: f32 = 0.02;

/// The pods that are at least an hour old.
pub struct Pool {
    /// CPU and memory.
    pub(super) series: [Series; 2],
}

/// One resource of a pool. Amounts are shares of `whole`.
pub(super) struct Series {
    /// The sum of the reservations.
    pub whole: f32,
    pub now: f32,
    /// Newest first, as far back as the oldest pod reaches. At least an hour.
    pub past: Vec<f32>,
    pub pods: Vec<Member>,
}

pub(super) struct Member {
    pub reservation: f32,
    pub now: f32,
    pub recent_peak: f32,
    pub peak: f32,
}

impl Pool {
    /// `None` if all of `pods` are younger.
    pub fn of(pods: &[&History]) -> Option<Self> {
        let pods: Vec<_> = pods.iter().copied().filter(|pod| pod.is_settled()).collect();
        let length = pods.iter().map(|pod| pod.bins().len()).max()?;
        Some(Self { series: [0, 1].map(|resource| Series::of(&pods, resource, length)) })
    }

    /// Current use, as shares of the summed reservations.
    pub fn now(&self) -> [f32; 2] {
        self.series.each_ref().map(|series| series.now)
    }

    /// Each pod's current use, and its part of `margins`.
    pub(super) fn share_out(&self, margins: [f32; 2]) -> Vec<Amounts> {
        let [cpu, memory] = [0, 1].map(|resource| self.series[resource].share_out(margins[resource]));
        cpu.into_iter().zip(memory).map(Amounts::from).collect()
    }
}

impl Series {
    fn of(pods: &[&History], resource: usize, length: usize) -> Self {
        let whole = pods.iter().map(|pod| amounts(pod.reservation())[resource]).sum::<f32>().max(1.0);
        let mut past = vec![0.0; length];
        let mut add = |pod: &&History| {
            let reservation = amounts(pod.reservation())[resource] / whole;
            let share = |bin: &Amounts| (bin[resource] / whole).min(reservation);
            let (bins, now) = (pod.bins(), share(&pod.now()));
            let (mut total, mut peak) = (0.0, now);
            for (sum, bin) in past.iter_mut().zip(bins) {
                let used = share(bin);
                *sum += used;
                total += used;
                peak = peak.max(used);
            }
            // Before its start a pod counts at its mean, or its arrival would look like a burst.
            past.iter_mut().skip(bins.len()).for_each(|sum| *sum += total / bins.len() as f32);
            let recent_peak = bins.iter().take(RECENT).map(share).fold(now, f32::max);
            Member { reservation, now, recent_peak, peak }
        };
        let pods: Vec<_> = pods.iter().map(&mut add).collect();
        Self { whole, now: pods.iter().map(|pod| pod.now).sum(), past, pods }
    }

    /// The pods that have swung most get most. What one cannot hold goes to those with room.
    fn share_out(&self, margin: f32) -> Vec<f32> {
        let claim = |pod: &Member| {
            (pod.recent_peak + pod.peak) / 2.0 - pod.now + CALM_CLAIM * (pod.reservation - pod.now)
        };
        let claims = self.sum(claim).max(f32::EPSILON);
        let first = |pod: &Member| (pod.now + margin * claim(pod) / claims).min(pod.reservation);
        let (kept, reserved) = (self.sum(first), self.sum(|pod| pod.reservation));
        let fill = ((self.now + margin - kept) / (reserved - kept).max(f32::EPSILON)).clamp(0.0, 1.0);
        self.pods
            .iter()
            .map(|pod| (first(pod) + fill * (pod.reservation - first(pod))) * self.whole)
            .collect()
    }

    pub fn sum(&self, of: impl Fn(&Member) -> f32) -> f32 {
        self.pods.iter().map(of).sum()
    }

    /// The newest `bins`, or all that there are.
    pub fn last(&self, bins: usize) -> &[f32] {
        self.past.get(..bins).unwrap_or(&self.past)
    }

    /// How far use rose from its start in each of the last 48 spans of `ahead` bins, newest first.
    pub fn rises(&self, ahead: usize) -> Vec<f32> {
        let spans = self.past.windows(ahead + 1).step_by(ahead).take(48);
        spans.filter_map(|span| Some(highest(span) - span.last()?)).collect()
    }
}

pub fn highest(values: &[f32]) -> f32 {
    values.iter().copied().fold(0.0, f32::max)
}
