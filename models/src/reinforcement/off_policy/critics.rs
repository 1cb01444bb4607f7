//! Estimates of an action's value. Of several, the least counts.

use anyhow::{Context, Result};
use candle_core::Tensor;

use super::{Batch, Shape, Trainee};
use crate::network::train::Perceptron;
use crate::seed::Random;

pub struct Critics(Vec<Trainee>);

impl Critics {
    pub fn new(count: usize, shape: Shape, random: &mut Random) -> Result<Self> {
        let critics = (0..count).map(|_| Trainee::new(shape, shape.states + shape.actions, 1, random));
        critics.collect::<Result<_>>().map(Self)
    }

    pub fn value(&self, states: &Tensor, actions: &Tensor) -> Result<Tensor> {
        least(self.0.iter().map(|critic| &critic.network), states, actions)
    }

    pub fn first_value(&self, states: &Tensor, actions: &Tensor) -> Result<Tensor> {
        least(self.0.iter().take(1).map(|critic| &critic.network), states, actions)
    }

    pub fn target_value(&self, states: &Tensor, actions: &Tensor) -> Result<Tensor> {
        Ok(least(self.0.iter().map(|critic| &critic.target), states, actions)?.detach())
    }

    /// One step towards the reward, plus the discounted value of the next state.
    pub fn update(&mut self, batch: &Batch, next_values: &Tensor, learning_rate: f64) -> Result<()> {
        let goal = (&batch.rewards + (&batch.discounts * next_values.detach())?)?;
        let input = input(&batch.states, &batch.actions)?;
        self.0.iter_mut().try_for_each(|critic| {
            critic.descend(&(critic.network.forward(&input)? - &goal)?.sqr()?, learning_rate)?;
            critic.track()
        })
    }
}

/// States are centred, as actions are, which speeds learning up.
fn input(states: &Tensor, actions: &Tensor) -> Result<Tensor> {
    Ok(Tensor::cat(&[&states.affine(2.0, -1.0)?, actions], 1)?)
}

fn least<'a>(
    networks: impl Iterator<Item = &'a Perceptron>,
    states: &Tensor,
    actions: &Tensor,
) -> Result<Tensor> {
    let input = input(states, actions)?;
    let values = networks.map(|network| network.forward(&input));
    values.reduce(|a, b| Ok(a?.minimum(&b?)?)).context("there is no critic")?
}
