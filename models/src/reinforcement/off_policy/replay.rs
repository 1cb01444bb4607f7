//! One lasting buffer of everything that a learner has met. Budgets are small enough to keep it all.

use anyhow::Result;
use candle_core::{Device, Tensor};
use rand::RngExt;

use super::{DISCOUNT, stack};
use crate::seed::Random;

pub struct Transition {
    pub state: Vec<f32>,
    pub action: Vec<f32>,
    pub reward: f32,
    pub next: Option<Vec<f32>>,
}

/// Each tensor has a row for each transition.
pub struct Batch {
    pub states: Tensor,
    pub actions: Tensor,
    pub rewards: Tensor,
    pub next: Tensor,
    /// Zero where the episode ended.
    pub discounts: Tensor,
}

#[derive(Default)]
pub struct Replay(Vec<Transition>);

impl Replay {
    pub fn push(&mut self, transition: Transition) {
        self.0.push(transition);
    }

    pub fn sample(&self, count: usize, random: &mut Random) -> Result<Batch> {
        let drawn: Vec<_> = (0..count).map(|_| &self.0[random.random_range(0..self.0.len())]).collect();
        let column = |of: fn(&Transition) -> f32| {
            Tensor::from_iter(drawn.iter().map(|step| of(step)), &Device::Cpu)?.unsqueeze(1)
        };
        Ok(Batch {
            states: stack(drawn.iter().map(|step| &step.state))?,
            actions: stack(drawn.iter().map(|step| &step.action))?,
            rewards: column(|step| step.reward)?,
            next: stack(drawn.iter().map(|step| step.next.as_ref().unwrap_or(&step.state)))?,
            discounts: column(|step| step.next.as_ref().map_or(0.0, |_| DISCOUNT as f32))?,
        })
    }
}
