//! Supervised training on candle.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW, loss};
use rand::RngExt;
use rand::seq::SliceRandom;

use super::{Mlp, Neuron};
use crate::seed::Random;

const BATCH: usize = 256;
const PEAK_LEARNING_RATE: f64 = 0.005;

/// An input, and the output to learn for it.
pub type Example<const IN: usize, const OUT: usize> = ([f32; IN], [f32; OUT]);

/// Minimises the mean squared error with Adam. `progress` hears each epoch's number and RMS error.
pub fn fit<const IN: usize, const OUT: usize>(
    examples: &mut [Example<IN, OUT>],
    hidden: &[usize],
    epochs: usize,
    random: &mut Random,
    mut progress: impl FnMut(usize, f32),
) -> Result<Mlp> {
    let widths = [&[IN], hidden, &[OUT]].concat();
    let layers =
        widths.array_windows().map(|&[from, to]| Layer::new(from, to, random)).collect::<Result<Vec<_>>>()?;
    let variables = layers.iter().flat_map(|layer| [layer.weights.clone(), layer.biases.clone()]).collect();
    let mut adam = AdamW::new(variables, ParamsAdamW::default())?;

    for epoch in 0..epochs {
        adam.set_learning_rate(PEAK_LEARNING_RATE * (1.0 + (PI * epoch as f64 / epochs as f64).cos()) / 2.0);
        examples.shuffle(random);
        let mut squared_error = 0.0;
        for batch in examples.chunks(BATCH) {
            let (inputs, targets): (Vec<_>, Vec<_>) = batch.iter().copied().unzip();
            let loss = loss::mse(&forward(&layers, matrix(&inputs)?)?, &matrix(&targets)?)?;
            adam.backward_step(&loss)?;
            squared_error += loss.to_scalar::<f32>()? * batch.len() as f32;
        }
        let error = (squared_error / examples.len() as f32).sqrt();
        ensure!(error.is_finite(), "training diverged in epoch {}", epoch + 1);
        progress(epoch + 1, error);
    }
    Ok(Mlp { layers: layers.iter().map(Layer::neurons).collect::<Result<_>>()? })
}

fn matrix<const WIDTH: usize>(rows: &[[f32; WIDTH]]) -> Result<Tensor> {
    Ok(Tensor::from_slice(rows.as_flattened(), (rows.len(), WIDTH), &Device::Cpu)?)
}

fn forward(layers: &[Layer], input: Tensor) -> Result<Tensor> {
    // Inputs are never negative, so the first ReLU changes nothing.
    layers.iter().try_fold(input, |signal, layer| {
        Ok(signal.relu()?.matmul(&layer.weights)?.broadcast_add(&layer.biases)?)
    })
}

struct Layer {
    weights: Var,
    biases: Var,
}

impl Layer {
    /// Drawn here because candle's own generator cannot be seeded on a CPU.
    fn new(inputs: usize, outputs: usize, random: &mut Random) -> Result<Self> {
        let bound = (inputs as f32).sqrt().recip();
        let mut draw = |count| (0..count).map(|_| random.random_range(-bound..bound)).collect::<Vec<f32>>();
        Ok(Self {
            weights: Var::from_vec(draw(inputs * outputs), (inputs, outputs), &Device::Cpu)?,
            biases: Var::from_vec(draw(outputs), outputs, &Device::Cpu)?,
        })
    }

    fn neurons(&self) -> Result<Vec<Neuron>> {
        let weights = self.weights.t()?.to_vec2()?;
        Ok(weights
            .into_iter()
            .zip(self.biases.to_vec1()?)
            .map(|(weights, bias)| Neuron { weights, bias })
            .collect())
    }
}
