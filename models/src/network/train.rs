//! Supervised training on candle.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use rand::RngExt;
use rand::seq::SliceRandom;

use super::{Mlp, Neuron};
use crate::seed::Random;

const BATCH: usize = 256;
const PEAK_LEARNING_RATE: f64 = 0.005;

/// An input, and what the loss compares the output with.
pub type Example<const IN: usize, const TARGETS: usize> = ([f32; IN], [f32; TARGETS]);

/// Minimises `loss(outputs, targets)` with Adam. `widths` are those of the hidden layers and of the output.
/// `progress` hears each epoch's number and mean loss.
pub fn fit<const IN: usize, const TARGETS: usize>(
    examples: &mut [Example<IN, TARGETS>],
    widths: &[usize],
    loss: impl Fn(&Tensor, &Tensor) -> candle_core::Result<Tensor>,
    epochs: usize,
    random: &mut Random,
    mut progress: impl FnMut(usize, f32),
) -> Result<Mlp> {
    let network = Perceptron::new(&[&[IN], widths].concat(), random)?;
    let mut adam = AdamW::new(network.variables(), ParamsAdamW::default())?;

    for epoch in 0..epochs {
        adam.set_learning_rate(PEAK_LEARNING_RATE * (1.0 + (PI * epoch as f64 / epochs as f64).cos()) / 2.0);
        examples.shuffle(random);
        let mut sum = 0.0;
        for batch in examples.chunks(BATCH) {
            let (inputs, targets): (Vec<_>, Vec<_>) = batch.iter().copied().unzip();
            let loss = loss(&network.forward(&matrix(&inputs)?)?, &matrix(&targets)?)?;
            adam.backward_step(&loss)?;
            sum += loss.to_scalar::<f32>()? * batch.len() as f32;
        }
        ensure!(sum.is_finite(), "training diverged in epoch {}", epoch + 1);
        progress(epoch + 1, sum / examples.len() as f32);
    }
    network.to_mlp()
}

pub fn matrix<const WIDTH: usize>(rows: &[[f32; WIDTH]]) -> Result<Tensor> {
    Ok(Tensor::from_slice(rows.as_flattened(), (rows.len(), WIDTH), &Device::Cpu)?)
}

/// An [`Mlp`] while it learns.
pub struct Perceptron(Vec<Layer>);

impl Perceptron {
    /// `widths` run from the input to the output.
    pub fn new(widths: &[usize], random: &mut Random) -> Result<Self> {
        widths
            .array_windows()
            .map(|&[from, to]| Layer::new(from, to, random))
            .collect::<Result<_>>()
            .map(Self)
    }

    /// Maps a matrix row by row.
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.0.iter().enumerate().try_fold(input.clone(), |signal, (depth, layer)| {
            let signal = if depth == 0 { signal } else { signal.relu()? };
            Ok(signal.matmul(&layer.weights)?.broadcast_add(&layer.biases)?)
        })
    }

    pub fn variables(&self) -> Vec<Var> {
        self.0.iter().flat_map(|layer| [layer.weights.clone(), layer.biases.clone()]).collect()
    }

    pub fn to_mlp(&self) -> Result<Mlp> {
        Ok(Mlp { layers: self.0.iter().map(Layer::neurons).collect::<Result<_>>()? })
    }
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
