//! Maximum a posteriori policy optimisation: weigh sampled actions by their value, then fit the policy to
//! them within a trust region, for its mean and its spread apart.

use anyhow::Result;
use candle_core::{Device, Tensor};

use super::critics::Critics;
use super::gaussian::{Normal, repeat};
use super::{Batch, Learner, Shape, Trainee};
use crate::network::train::Perceptron;
use crate::seed::Random;

const SAMPLES: usize = 8;
/// How far the weights may diverge from the policy.
const WEIGHT_BOUND: f32 = 0.1;
/// How far the policy may diverge from its slow copy, by its mean and by its spread.
const TRUST: [f64; 2] = [0.05, 0.001];
const MULTIPLIER_RATE: f64 = 0.02;

pub struct Mpo {
    actor: Trainee,
    critic: Critics,
    temperature: f32,
    /// Lagrange's, for each bound in [`TRUST`].
    multipliers: [f64; 2],
}

impl Mpo {
    pub fn new(shape: Shape, random: &mut Random) -> Result<Self> {
        let actor = Trainee::new(shape, shape.states, 2 * shape.actions, random)?;
        Ok(Self { actor, critic: Critics::new(1, shape, random)?, temperature: 0.1, multipliers: [1.0; 2] })
    }

    /// The E-step. `values` holds the first sample of each state, then the second, and so on.
    fn weights(&mut self, values: &[f32]) -> Vec<f32> {
        let states = values.len() / SAMPLES;
        let mut weights = vec![0.0; values.len()];
        for state in 0..states {
            let samples = || (state..values.len()).step_by(states);
            let best = samples().map(|at| values[at]).fold(f32::MIN, f32::max);
            samples().for_each(|at| weights[at] = ((values[at] - best) / self.temperature).exp());
            let mean = samples().map(|at| weights[at]).sum::<f32>() / SAMPLES as f32;
            samples().for_each(|at| weights[at] /= mean);
        }
        // The dual's gradient in the temperature is the bound less this divergence.
        let divergence = weights.iter().map(|w| w * w.max(1e-9).ln()).sum::<f32>() / weights.len() as f32;
        self.temperature = (self.temperature * (divergence - WEIGHT_BOUND).exp()).max(1e-6);
        weights
    }
}

impl Learner for Mpo {
    fn explore(&self, states: &Tensor, random: &mut Random) -> Result<Tensor> {
        Ok(Normal::of(&self.actor.network, states)?.sample(random)?.tanh()?)
    }

    fn update(&mut self, batch: &Batch, learning_rate: f64, random: &mut Random) -> Result<()> {
        let next = Normal::of(&self.actor.target, &batch.next)?.sample(random)?.tanh()?;
        self.critic.update(batch, &self.critic.target_value(&batch.next, &next)?, learning_rate)?;

        let old = Normal::of(&self.actor.target, &batch.states)?.detach();
        let raw = old.repeat(SAMPLES)?.sample(random)?;
        let values = self.critic.target_value(&repeat(&batch.states, SAMPLES)?, &raw.tanh()?)?;
        let weights = self.weights(&values.flatten_all()?.to_vec1()?);
        let weights = Tensor::from_vec(weights, values.shape(), &Device::Cpu)?;

        let new = Normal::of(&self.actor.network, &batch.states)?;
        let parts = [
            Normal { mean: new.mean, ..old.clone() },
            Normal { log_deviation: new.log_deviation, ..old.clone() },
        ];
        let mut losses = Vec::new();
        for ((part, multiplier), bound) in parts.iter().zip(&mut self.multipliers).zip(TRUST) {
            let fit = (part.repeat(SAMPLES)?.log_density(&raw)? * &weights)?.mean_all()?;
            let divergence = old.divergence(part)?;
            let excess = (f64::from(divergence.to_scalar::<f32>()?) / bound - 1.0).min(1.0);
            losses.push(((divergence * *multiplier)? - fit)?);
            *multiplier = (*multiplier * (MULTIPLIER_RATE * excess).exp()).clamp(1e-3, 1e3);
        }
        self.actor.descend(&Tensor::stack(&losses, 0)?, learning_rate)?;
        self.actor.track()
    }

    fn actor(&self) -> &Perceptron {
        &self.actor.network
    }
}
