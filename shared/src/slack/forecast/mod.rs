//! How much of their reservations rigid pods will need while an elastic pod lives.

mod history;

use std::time::Duration;

use crate::models::Advisor;
use crate::units::{Bytes, Millicores, Resources};
pub use history::History;

/// What an unbounded life counts as.
pub const HORIZON: Duration = Duration::from_hours(1);

/// One for each gateway.
#[derive(Clone, Debug, Default)]
pub struct Forecaster {
    watched: Duration,
}

impl Forecaster {
    /// What to keep back of each pod's reservation for `life`: at least its current use, and all of it if
    /// the pod has no sample. Give it all the rigid pods of a gateway, since they share one margin.
    pub fn peaks(&mut self, pods: &[&History], life: Option<Duration>, _: &Advisor) -> Vec<Resources> {
        pods.iter().map(|pod| alone(pod, life.unwrap_or(HORIZON))).collect()
    }

    /// Call after each round of [`History::record`], with the same pods as for [`Self::peaks`].
    pub fn observe(&mut self, _: &[&History], elapsed: Duration) {
        self.watched = self.watched.saturating_add(elapsed);
    }
}

/// The pod's recent peak, and up to a quarter of the rest while it is young.
fn alone(pod: &History, life: Duration) -> Resources {
    let reservation = pod.reservation();
    let recent = pod.bins().iter().take(2 * life.max(HORIZON).div_duration_f32(history::BIN) as usize);
    let peak = recent.fold(pod.now(), |peak, bin| [peak[0].max(bin[0]), peak[1].max(bin[1])]);
    let caution = (0.25 * (1.0 - pod.span().div_duration_f32(HORIZON))).max(0.02);
    let whole = history::amounts(reservation);
    let [cpu, memory] = [0, 1].map(|at| peak[at] + caution * (whole[at] - peak[at]));
    let kept = Resources {
        cpu: Millicores(cpu.ceil() as u32),
        memory: Bytes((memory * (1 << 20) as f32).ceil() as u64),
    };
    reservation - (reservation - kept.max(pod.latest().unwrap_or(reservation)))
}
