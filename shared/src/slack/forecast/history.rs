//! One rigid pod's recent use.

use std::time::Duration;

use crate::units::{Bytes, Millicores, Resources};

/// Use is kept in bins of this length.
pub const BIN: Duration = Duration::from_mins(5);
/// Two days, so that a daily job has been seen twice.
pub const BINS: usize = 576;
/// The bins in an hour.
pub const HOUR: usize = 12;
const MIB: f32 = (1 << 20) as f32;

/// Millicores and MiB.
pub type Amounts = [f32; 2];

pub fn amounts(resources: Resources) -> Amounts {
    [resources.cpu.0 as f32, resources.memory.0 as f32 / MIB]
}

/// A bin holds the mean of CPU, since guests yield at once to a short burst, and the peak of memory.
#[derive(Clone, Debug, PartialEq)]
pub struct History {
    reservation: Resources,
    latest: Option<Resources>,
    /// Newest first.
    bins: Vec<Amounts>,
    open: Amounts,
    open_for: Duration,
}

impl History {
    pub fn new(reservation: Resources) -> Self {
        Self { reservation, latest: None, bins: Vec::new(), open: [0.0; 2], open_for: Duration::ZERO }
    }

    /// The pod used `used` over the `elapsed` time since its last sample.
    pub fn record(&mut self, used: Resources, elapsed: Duration) {
        self.latest = Some(used);
        let [cpu, memory] = amounts(used);
        let mut left = elapsed.min(BIN * BINS as u32);
        while !left.is_zero() {
            let part = left.min(BIN - self.open_for);
            left -= part;
            self.open_for += part;
            self.open[0] += (cpu - self.open[0]) * part.div_duration_f32(self.open_for);
            self.open[1] = self.open[1].max(memory);
            if self.open_for == BIN {
                self.close_bin();
            }
        }
    }

    fn close_bin(&mut self) {
        self.bins.truncate(BINS - 1);
        // Doubling would nearly double what a full history takes.
        if self.bins.len() == self.bins.capacity() {
            self.bins.reserve_exact(BINS / 8);
        }
        self.bins.insert(0, std::mem::take(&mut self.open));
        self.open_for = Duration::ZERO;
    }

    /// For a pod whose reservation changes while it runs. Its past use still counts.
    pub fn reserve(&mut self, reservation: Resources) {
        self.reservation = reservation;
    }

    pub fn reservation(&self) -> Resources {
        self.reservation
    }

    /// `None` before the first sample.
    pub fn latest(&self) -> Option<Resources> {
        self.latest
    }

    /// How far back it reaches.
    pub fn span(&self) -> Duration {
        BIN * self.bins.len() as u32 + self.open_for
    }

    /// Whether it reaches back far enough to forecast from.
    pub(super) fn is_settled(&self) -> bool {
        self.bins.len() >= HOUR
    }

    /// The full bins, newest first.
    pub(super) fn bins(&self) -> &[Amounts] {
        &self.bins
    }

    /// The latest sample, or the unfinished bin if that is higher.
    pub(super) fn now(&self) -> Amounts {
        let latest = amounts(self.latest.unwrap_or(self.reservation));
        [0, 1].map(|resource| latest[resource].max(self.open[resource]))
    }

    /// At least the latest sample, and at most the reservation.
    pub(super) fn bounded(&self, [cpu, memory]: Amounts) -> Resources {
        let kept = Resources { cpu: Millicores(cpu.round() as u32), memory: Bytes((memory * MIB) as u64) };
        kept.max(self.latest.unwrap_or(self.reservation)).min(self.reservation)
    }
}
