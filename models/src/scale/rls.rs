//! The paper's model-based learner, with the constants of Rossi's simulator where the paper gives none.
//!
//! Mended: the unknown cost is the observed cost less the known one (Eq. 9), and the best action has the least
//! cost (Eq. 12). Kept: the next utilisation does not depend on the action (Eq. 7).

use std::time::Duration;

use covey_shared::scale::{Observation, Size};
use covey_shared::units::Millicores;
use rand::RngExt;
use rand::seq::IteratorRandom;

use crate::seed::Random;

const REPLICAS: usize = 10;
const LIMITS: usize = 10;
const LIMIT_STEP: u32 = 100;
const LEVELS: usize = 11;
const DISCOUNT: f32 = 0.99;
const LEARNING_RATE: f32 = 0.1;
const SWEEPS: usize = 2;
/// Changes of replicas and of the limit. Doing nothing comes first, and so wins a tie.
const ACTIONS: [(isize, isize); 5] = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)];

#[derive(Clone, Copy)]
pub struct Weights {
    performance: f32,
    resources: f32,
    adaptation: f32,
    exploration: f64,
}

impl Weights {
    pub const PAPER: Self = Self { performance: 0.33, resources: 0.33, adaptation: 0.33, exploration: 0.06 };
    pub const ROSSI: Self = Self { performance: 0.90, resources: 0.09, adaptation: 0.01, exploration: 0.0 };

    /// Eq. 5 without the adaptation term, for a share of violations and a mean of cores.
    pub fn cost(self, violations: f64, cpu: f64) -> f64 {
        f64::from(self.performance) * violations + f64::from(self.resources) * cpu / REPLICAS as f64
    }
}

/// A figure for each level of utilisation.
type Levels = [f32; LEVELS];
/// By replicas and limit, each counted from 0.
type Table = [[Levels; LIMITS]; REPLICAS];

pub struct Rls {
    weights: Weights,
    target: Option<Duration>,
    random: Random,
    level: Option<usize>,
    /// How often each level followed each level.
    transitions: [Levels; LEVELS],
    unknown_cost: Table,
    /// The unknown and the discounted future cost of moving to a size, from each level. Q adds the known cost.
    onward: Table,
}

impl Rls {
    pub fn new(weights: Weights, target: Option<Duration>, random: Random) -> Self {
        let transitions = std::array::from_fn(|from| std::array::from_fn(|to| f32::from(from == to)));
        let empty = Table::default();
        Self { weights, target, random, level: None, transitions, unknown_cost: empty, onward: empty }
    }

    pub fn decide(&mut self, seen: &Observation) -> Size {
        let Some(used) = seen.cpu_used else { return seen.size };
        let k = (seen.size.replicas as usize).clamp(1, REPLICAS) - 1;
        let c = ((seen.size.cpu.0 / LIMIT_STEP) as usize).clamp(1, LIMITS) - 1;
        let level = ((used.0 * 10 / (seen.ready * seen.size.cpu.0).max(1)) as usize).min(LEVELS - 1);
        if let Some(before) = self.level.replace(level) {
            self.transitions[before][level] += 1.0;
        }
        let late = seen.latency.zip(self.target).is_some_and(|(latency, target)| latency > target);
        self.learn_cost(k, c, level, self.weights.performance * f32::from(late));
        self.sweep();

        let q = |&(k, c, known): &(usize, usize, f32)| known + self.onward[k][c][level];
        let chosen = if self.random.random_bool(self.weights.exploration) {
            moves(self.weights, k, c).choose(&mut self.random)
        } else {
            moves(self.weights, k, c).min_by(|a, b| q(a).total_cmp(&q(b)))
        };
        let (k, c, _) = chosen.unwrap_or((k, c, 0.0));
        Size { replicas: k as u32 + 1, cpu: Millicores((c as u32 + 1) * LIMIT_STEP) }
    }

    /// Eqs. 10 and 11: a state that is no better off costs no less.
    fn learn_cost(&mut self, k: usize, c: usize, level: usize, observed: f32) {
        let before = self.unknown_cost[k][c][level];
        let after = before + LEARNING_RATE * (observed - before);
        if after > before {
            for levels in self.unknown_cost[..=k].iter_mut().flat_map(|limits| &mut limits[..=c]) {
                levels[level..].iter_mut().for_each(|cost| *cost = cost.max(after));
            }
        } else if after < before {
            // Cut off before it becomes a subnormal number, which is slow.
            let after = if after < 1e-12 { 0.0 } else { after };
            for levels in self.unknown_cost[k..].iter_mut().flat_map(|limits| &mut limits[c..]) {
                levels[..=level].iter_mut().for_each(|cost| *cost = cost.min(after));
            }
        }
    }

    /// Algorithm 1, in place.
    fn sweep(&mut self) {
        let totals = self.transitions.map(|counts| counts.iter().sum::<f32>());
        let chances: [Levels; LEVELS] =
            std::array::from_fn(|to| std::array::from_fn(|from| self.transitions[from][to] / totals[from]));
        for at in 0..SWEEPS * REPLICAS * LIMITS {
            let (k, c) = (at / LIMITS % REPLICAS, at % LIMITS);
            let mut best = [f32::INFINITY; LEVELS];
            for (k, c, known) in moves(self.weights, k, c) {
                for (best, onward) in best.iter_mut().zip(&self.onward[k][c]) {
                    *best = if known + onward < *best { known + onward } else { *best };
                }
            }
            let mut onward = Levels::default();
            for to in 0..LEVELS {
                let cost = self.unknown_cost[k][c][to] + DISCOUNT * best[to];
                onward.iter_mut().zip(&chances[to]).for_each(|(sum, chance)| *sum += chance * cost);
            }
            self.onward[k][c] = onward;
        }
    }
}

/// The size that each allowed action leads to, and its known cost.
fn moves(weights: Weights, k: usize, c: usize) -> impl Iterator<Item = (usize, usize, f32)> {
    ACTIONS.into_iter().filter_map(move |(horizontal, vertical)| {
        let k = k.checked_add_signed(horizontal).filter(|&k| k < REPLICAS)?;
        let c = c.checked_add_signed(vertical).filter(|&c| c < LIMITS)?;
        let share = ((k + 1) * (c + 1)) as f32 / (REPLICAS * LIMITS) as f32;
        Some((k, c, weights.resources * share + weights.adaptation * f32::from(vertical != 0)))
    })
}
