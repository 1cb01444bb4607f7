//! Kubernetes' horizontal pod autoscaler, with its default behaviour. A replica's request is its limit.

use std::collections::VecDeque;
use std::time::Duration;

use covey_shared::scale::{Observation, Size};

const TOLERANCE: f64 = 0.1;
const STABILISATION: Duration = Duration::from_secs(300);
/// A step may double the replicas, or add this many.
const STEP_UP: u32 = 4;

pub struct Hpa {
    target: f64,
    recent: Stabiliser,
}

impl Hpa {
    pub fn new(percent: u32) -> Self {
        Self { target: f64::from(percent) / 100.0, recent: Stabiliser::default() }
    }

    pub fn decide(&mut self, seen: &Observation) -> Size {
        let current = seen.size.replicas;
        let replicas = self.recent.replicas(self.recommend(seen), seen);
        Size { replicas: replicas.min((2 * current).max(current + STEP_UP)), ..seen.size }
    }

    fn recommend(&self, seen: &Observation) -> u32 {
        let Some(used) = seen.cpu_used else { return seen.size.replicas };
        let wanted = f64::from(used.0) / f64::from(seen.size.cpu.0) / self.target;
        let rising = wanted > f64::from(seen.ready);
        // On the way up, replicas that are not ready count as idle, and may cancel the step.
        let hold = if rising {
            wanted / f64::from(seen.size.replicas) <= 1.0 + TOLERANCE
        } else {
            wanted / f64::from(seen.ready) >= 1.0 - TOLERANCE
        };
        if hold { seen.size.replicas } else { (wanted - 1e-9).ceil() as u32 }
    }
}

/// Scales up at once, and down only to the highest recommendation of the last five minutes.
#[derive(Default)]
pub struct Stabiliser(VecDeque<u32>);

impl Stabiliser {
    pub fn replicas(&mut self, recommended: u32, seen: &Observation) -> u32 {
        if self.0.is_empty() {
            self.0.push_front(seen.size.replicas);
        }
        self.0.push_front(recommended);
        self.0.truncate(STABILISATION.div_duration_f64(seen.elapsed).ceil() as usize);
        let highest = self.0.iter().copied().max().unwrap_or(recommended);
        recommended.max(highest.min(seen.size.replicas))
    }
}
