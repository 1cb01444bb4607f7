//! The normal distribution of a stochastic actor, before `tanh`.

use std::f64::consts::TAU;

use anyhow::Result;
use candle_core::{D, Tensor};

use super::noise;
use crate::network::train::Perceptron;
use crate::seed::Random;

/// The last dimension is that of an action.
#[derive(Clone)]
pub struct Normal {
    pub mean: Tensor,
    pub log_deviation: Tensor,
}

impl Normal {
    /// `actor` has two outputs for each value of an action.
    pub fn of(actor: &Perceptron, states: &Tensor) -> Result<Self> {
        let halves = actor.forward(states)?.chunk(2, 1)?;
        // From -4 to 1, and near -0.3 at first.
        let log_deviation = (&halves[1] + 0.5)?.tanh()?.affine(2.5, -1.5)?;
        Ok(Self { mean: halves[0].contiguous()?, log_deviation })
    }

    pub fn detach(&self) -> Self {
        Self { mean: self.mean.detach(), log_deviation: self.log_deviation.detach() }
    }

    /// The same distributions, `times` over.
    pub fn repeat(&self, times: usize) -> Result<Self> {
        Ok(Self { mean: repeat(&self.mean, times)?, log_deviation: repeat(&self.log_deviation, times)? })
    }

    /// Gradients pass through the sample.
    pub fn sample(&self, random: &mut Random) -> Result<Tensor> {
        Ok(((noise(&self.mean, random)? * self.log_deviation.exp()?)? + &self.mean)?)
    }

    pub fn log_density(&self, values: &Tensor) -> Result<Tensor> {
        let distance = ((values - &self.mean)? / self.log_deviation.exp()?)?;
        Ok((distance.sqr()?.affine(-0.5, -0.5 * TAU.ln())? - &self.log_deviation)?.sum_keepdim(D::Minus1)?)
    }

    /// The Kullback-Leibler divergence from this to `other`, averaged over the batch.
    pub fn divergence(&self, other: &Self) -> Result<Tensor> {
        let log_ratio = (&self.log_deviation - &other.log_deviation)?;
        let shift = ((&self.mean - &other.mean)? / other.log_deviation.exp()?)?.sqr()?;
        let each = (((&log_ratio * 2.0)?.exp()? + shift)?.affine(0.5, -0.5)? - log_ratio)?;
        Ok(each.sum(D::Minus1)?.mean_all()?)
    }
}

/// A matrix's rows, `times` over.
pub fn repeat(matrix: &Tensor, times: usize) -> Result<Tensor> {
    Ok(matrix.broadcast_left(times)?.flatten_to(1)?)
}
