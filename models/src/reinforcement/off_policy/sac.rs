//! Soft actor-critic, with twin critics and a temperature that holds the policy's entropy at a goal.

use anyhow::Result;
use candle_core::Tensor;

use super::critics::Critics;
use super::gaussian::Normal;
use super::{Batch, Learner, Shape, Trainee};
use crate::network::train::Perceptron;
use crate::seed::Random;

/// For each value of an action.
const ENTROPY_GOAL: f64 = -1.0;
const FIRST_TEMPERATURE: f64 = 0.02;
const TEMPERATURE_RATE: f64 = 0.002;

pub struct Sac {
    actor: Trainee,
    critics: Critics,
    temperature: f64,
}

impl Sac {
    pub fn new(shape: Shape, random: &mut Random) -> Result<Self> {
        Ok(Self {
            actor: Trainee::new(shape, shape.states, 2 * shape.actions, random)?,
            critics: Critics::new(2, shape, random)?,
            temperature: FIRST_TEMPERATURE,
        })
    }

    /// Actions, and their log densities.
    fn sample(&self, states: &Tensor, random: &mut Random) -> Result<(Tensor, Tensor)> {
        let normal = Normal::of(&self.actor.network, states)?;
        let raw = normal.sample(random)?;
        let actions = raw.tanh()?;
        let squeeze = actions.sqr()?.affine(-1.0, 1.0 + 1e-5)?.log()?.sum_keepdim(1)?;
        Ok((actions, (normal.log_density(&raw)? - squeeze)?))
    }
}

impl Learner for Sac {
    fn explore(&self, states: &Tensor, random: &mut Random) -> Result<Tensor> {
        Ok(Normal::of(&self.actor.network, states)?.sample(random)?.tanh()?)
    }

    fn update(&mut self, batch: &Batch, learning_rate: f64, random: &mut Random) -> Result<()> {
        let (next, log_density) = self.sample(&batch.next, random)?;
        let soft_value =
            (self.critics.target_value(&batch.next, &next)? - (log_density * self.temperature)?)?;
        self.critics.update(batch, &soft_value, learning_rate)?;

        let (actions, log_density) = self.sample(&batch.states, random)?;
        let losses = ((&log_density * self.temperature)? - self.critics.value(&batch.states, &actions)?)?;
        self.actor.descend(&losses, learning_rate)?;

        let entropy = -f64::from(log_density.mean_all()?.to_scalar::<f32>()?) / actions.dim(1)? as f64;
        self.temperature *= (TEMPERATURE_RATE * (ENTROPY_GOAL - entropy)).exp();
        Ok(())
    }

    fn actor(&self) -> &Perceptron {
        &self.actor.network
    }
}
