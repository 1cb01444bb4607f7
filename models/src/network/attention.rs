//! Scores a set of rows of any size, with one head of self-attention.
//!
//! A perceptron encodes each row as a query, a key, a value and a part of its own. A row adds the values that
//! it attends to onto its own part. After a ReLU, half of that raises its score and half lowers it. That last
//! step has no weights, so every weight is in the encoder and nothing is rounded after the softmax.

use std::path::Path;

use anyhow::{Context, Result};
use candle_core::{D, Device, Tensor};
use covey_inference::CheckVector;
use covey_shared::models::{Networks, Task};

use super::int8::Int8Mlp;
use super::onnx;

const KEY: usize = 4;
const VALUE: usize = 12;
/// The widths of the query, the key, the value and the row's own part.
pub(super) const PARTS: [usize; 4] = [KEY, KEY, VALUE, VALUE];
/// The width of the encoder's output.
pub const ENCODED: usize = 2 * KEY + 2 * VALUE;
pub(super) const SIGNS: [f32; VALUE] = [1., 1., 1., 1., 1., 1., -1., -1., -1., -1., -1., -1.];
/// Between runtimes, on scores that span about ten.
const TOLERANCE: f32 = 1e-4;

/// Around an [`super::Mlp`] or an [`Int8Mlp`].
#[derive(Clone)]
pub struct Attention<Encoder>(pub Encoder);

impl<Encoder: Networks> Networks for Attention<Encoder> {
    fn run(&self, task: Task, rows: &[f32], width: usize) -> Option<Vec<f32>> {
        Some(scores(self.0.run(task, rows, width)?.as_chunks().0))
    }
}

fn scores(encoded: &[[f32; ENCODED]]) -> Vec<f32> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let score = |row: &[f32; ENCODED]| {
        let affinities: Vec<_> = encoded.iter().map(|other| dot(&row[..KEY], &other[KEY..])).collect();
        let most = affinities.iter().copied().fold(f32::MIN, f32::max);
        let weights: Vec<_> = affinities.iter().map(|affinity| (affinity - most).exp()).collect();
        let total: f32 = weights.iter().sum();
        let mixed: [f32; VALUE] = std::array::from_fn(|at| {
            let heard: f32 = encoded.iter().zip(&weights).map(|(other, w)| w * other[2 * KEY + at]).sum();
            (heard / total + row[2 * KEY + VALUE + at]).max(0.0)
        });
        dot(&mixed, &SIGNS)
    };
    encoded.iter().map(score).collect()
}

/// The same while it learns, from `[sets, rows, ENCODED]` to `[sets, rows]`.
/// `padding` is 0 for a real row and very negative for one that only fills the batch.
pub fn forward(encoded: &Tensor, padding: &Tensor) -> Result<Tensor> {
    let part = |at: usize| encoded.narrow(2, PARTS[..at].iter().sum(), PARTS[at])?.contiguous();
    let affinities = part(0)?.matmul(&part(1)?.t()?)?.broadcast_add(&padding.unsqueeze(1)?)?;
    let mixed = (softmax(&affinities)?.matmul(&part(2)?)? + part(3)?)?.relu()?;
    let signs = Tensor::from_slice(&SIGNS, (VALUE, 1), &Device::Cpu)?;
    Ok(mixed.flatten_to(1)?.matmul(&signs)?.reshape(padding.shape())?)
}

/// Over the last dimension. candle's own sends a gradient through the maximum, which is slow and comes to zero.
pub fn softmax(logits: &Tensor) -> Result<Tensor> {
    let weights = logits.broadcast_sub(&logits.detach().max_keepdim(D::Minus1)?)?.exp()?;
    Ok(weights.broadcast_mul(&weights.sum_keepdim(D::Minus1)?.recip()?)?)
}

/// Like [`super::ship`], but each check vector is a whole set.
pub fn ship<const WIDTH: usize>(
    model: &Attention<Int8Mlp>,
    task: Task,
    check_sets: &[Vec<[f32; WIDTH]>],
    folder: &Path,
) -> Result<()> {
    let vector = |set: &Vec<[f32; WIDTH]>| {
        let input = set.as_flattened().to_vec();
        let output = model.run(task, &input, WIDTH).context("the model gives no scores")?;
        Ok(CheckVector { input, output, rows: Some(set.len()), tolerance: Some(TOLERANCE) })
    };
    let vectors = check_sets.iter().map(vector).collect::<Result<Vec<_>>>()?;
    super::write(onnx::export_attention(&model.0, task.name()), &vectors, task.name(), folder)
}
