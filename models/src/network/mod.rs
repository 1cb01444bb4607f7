//! From examples to a shipped file: [`train`] in floats, round to [`int8`], export as [`onnx`].

pub mod attention;
pub mod int8;
pub mod onnx;
pub mod train;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use covey_inference::{CheckVector, Network};
use covey_shared::models::{Networks, Task};

/// A multilayer perceptron with ReLU between its layers. Its inputs lie from 0 to 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Mlp {
    pub layers: Vec<Vec<Neuron>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Neuron {
    pub weights: Vec<f32>,
    pub bias: f32,
}

impl Mlp {
    pub fn run(&self, input: &[f32]) -> Vec<f32> {
        self.activations(input).pop().unwrap_or_default()
    }

    /// The output of each layer, before its ReLU.
    fn activations(&self, input: &[f32]) -> Vec<Vec<f32>> {
        let mut activations: Vec<Vec<f32>> = Vec::new();
        for layer in &self.layers {
            let input = activations.last().map_or(input, Vec::as_slice);
            let fire = |neuron: &Neuron| {
                neuron.weights.iter().zip(input).fold(neuron.bias, |sum, (w, x)| sum + w * x.max(0.0))
            };
            activations.push(layer.iter().map(fire).collect());
        }
        activations
    }
}

impl Networks for Mlp {
    fn run(&self, _: Task, rows: &[f32], width: usize) -> Option<Vec<f32>> {
        Some(rows.chunks(width).flat_map(|row| self.run(row)).collect())
    }
}

impl Networks for int8::Int8Mlp {
    fn run(&self, _: Task, rows: &[f32], width: usize) -> Option<Vec<f32>> {
        Some(rows.chunks(width).flat_map(|row| self.run(row)).collect())
    }
}

/// Writes `NAME.onnx` and `NAME.check.json` into `folder`, once tract has reproduced the check vectors.
pub fn ship(
    model: &int8::Int8Mlp,
    name: &str,
    check_inputs: &[impl AsRef<[f32]>],
    folder: &Path,
) -> Result<()> {
    let vectors: Vec<_> = check_inputs
        .iter()
        .map(|input| CheckVector {
            input: input.as_ref().to_vec(),
            output: model.run(input.as_ref()),
            rows: None,
            tolerance: None,
        })
        .collect();
    write(onnx::export(model, name), &vectors, name, folder)
}

fn write(onnx: Vec<u8>, vectors: &[CheckVector], name: &str, folder: &Path) -> Result<()> {
    Network::load(&onnx)?.check(vectors).context("tract disagrees with the integer reference")?;

    let lines = vectors.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    let json = format!("[\n{}\n]\n", lines.join(",\n"));
    for (extension, content) in [("onnx", onnx), ("check.json", json.into_bytes())] {
        let path = folder.join(name).with_extension(extension);
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
