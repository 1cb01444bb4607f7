//! DDPG, and TD3, which adds a twin critic, a delayed actor and noise on the target's actions.

use anyhow::Result;
use candle_core::Tensor;

use super::critics::Critics;
use super::{Batch, Learner, Shape, Trainee, noise};
use crate::network::train::Perceptron;
use crate::seed::Random;

const EXPLORATION: f64 = 0.2;
/// Keeps `tanh` from saturating, where no gradient would bring the actor back.
const OUTPUT_PENALTY: f64 = 1e-3;

pub struct Deterministic {
    actor: Trainee,
    critics: Critics,
    /// The critics' updates for each of the actor's.
    delay: usize,
    smoothing: f64,
    updates: usize,
}

impl Deterministic {
    pub fn ddpg(shape: Shape, random: &mut Random) -> Result<Self> {
        let actor = Trainee::new(shape, shape.states, shape.actions, random)?;
        Ok(Self { actor, critics: Critics::new(1, shape, random)?, delay: 1, smoothing: 0.0, updates: 0 })
    }

    pub fn td3(shape: Shape, random: &mut Random) -> Result<Self> {
        Ok(Self {
            critics: Critics::new(2, shape, random)?,
            delay: 2,
            smoothing: 0.2,
            ..Self::ddpg(shape, random)?
        })
    }
}

fn perturbed(actor: &Perceptron, states: &Tensor, deviation: f64, random: &mut Random) -> Result<Tensor> {
    let actions = actor.forward(states)?.tanh()?;
    let offset = (noise(&actions, random)?.clamp(-2.5f32, 2.5f32)? * deviation)?;
    Ok((actions + offset)?.clamp(-1f32, 1f32)?)
}

impl Learner for Deterministic {
    fn explore(&self, states: &Tensor, random: &mut Random) -> Result<Tensor> {
        perturbed(&self.actor.network, states, EXPLORATION, random)
    }

    fn update(&mut self, batch: &Batch, learning_rate: f64, random: &mut Random) -> Result<()> {
        let next = perturbed(&self.actor.target, &batch.next, self.smoothing, random)?;
        self.critics.update(batch, &self.critics.target_value(&batch.next, &next)?, learning_rate)?;
        self.updates += 1;
        if self.updates.is_multiple_of(self.delay) {
            let raw = self.actor.network.forward(&batch.states)?;
            let penalty = (raw.sqr()?.mean_keepdim(1)? * OUTPUT_PENALTY)?;
            let losses = (penalty - self.critics.first_value(&batch.states, &raw.tanh()?)?)?;
            self.actor.descend(&losses, learning_rate)?;
            self.actor.track()?;
        }
        Ok(())
    }

    fn actor(&self) -> &Perceptron {
        &self.actor.network
    }
}
