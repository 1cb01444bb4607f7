//! Static quantisation, and the integer arithmetic that any runtime must reproduce bit for bit.

use super::{Mlp, Neuron};

/// Activations are never negative, so zero sits at the bottom of the byte. Saturation there is the ReLU.
pub(super) const ZERO_POINT: i8 = i8::MIN;
/// The steps from zero to an activation's peak.
pub(super) const LEVELS: f32 = 255.0;
/// Room above the highest activation seen in calibration.
const HEADROOM: f32 = 1.05;
/// Keeps the scale of a dead neuron, and so its integer bias, finite.
const FLOOR: f32 = 1e-4;

#[derive(Clone)]
pub struct Int8Mlp {
    pub(super) layers: Vec<Vec<Int8Neuron>>,
}

#[derive(Clone)]
pub(super) struct Int8Neuron {
    pub weights: Vec<i8>,
    /// Also cancels the zero point of the inputs.
    pub bias: i32,
    /// From the integer sum to steps of the next layer's input, or to the final output.
    pub multiplier: f32,
}

impl Int8Mlp {
    /// Scales each neuron by the range that it takes on `calibration`.
    pub fn quantise(mlp: &Mlp, calibration: &[impl AsRef<[f32]>]) -> Self {
        let mut peaks: Vec<_> = mlp.layers.iter().map(|layer| vec![FLOOR; layer.len()]).collect();
        for input in calibration {
            let activations = mlp.activations(input.as_ref());
            for (peak, activation) in peaks.iter_mut().flatten().zip(activations.iter().flatten()) {
                *peak = peak.max(*activation);
            }
        }

        // The size of one step of each input, of each hidden neuron and of each output.
        let inputs = mlp.layers.iter().flatten().next().map_or(0, |neuron| neuron.weights.len());
        let mut steps = vec![vec![LEVELS.recip(); inputs]];
        steps.extend(peaks.iter().map(|peaks| peaks.iter().map(|peak| peak * HEADROOM / LEVELS).collect()));
        steps[mlp.layers.len()].fill(1.0);

        let layers = mlp.layers.iter().zip(steps.array_windows()).map(|(layer, [inputs, outputs])| {
            layer
                .iter()
                .zip(outputs)
                .map(|(neuron, &output)| Int8Neuron::new(neuron, inputs, output))
                .collect()
        });
        Self { layers: layers.collect() }
    }

    pub fn run(&self, input: &[f32]) -> Vec<f32> {
        self.layers.iter().fold(input.iter().map(|value| value * LEVELS).collect(), |signal, layer| {
            let to_byte = |steps: &f32| (steps.round_ties_even() + f32::from(ZERO_POINT)) as i8;
            let bytes: Vec<i8> = signal.iter().map(to_byte).collect();
            layer.iter().map(|neuron| neuron.fire(&bytes)).collect()
        })
    }
}

impl Int8Neuron {
    fn new(neuron: &Neuron, input_steps: &[f32], output_step: f32) -> Self {
        let per_step: Vec<f32> = neuron.weights.iter().zip(input_steps).map(|(w, step)| w * step).collect();
        let scale = per_step.iter().fold(FLOOR / LEVELS, |most, w| most.max(w.abs())) / f32::from(i8::MAX);
        let weights: Vec<i8> = per_step.iter().map(|w| (w / scale).round() as i8).collect();
        let offset: i32 = weights.iter().map(|&w| i32::from(w) * i32::from(ZERO_POINT)).sum();
        Self { weights, bias: (neuron.bias / scale).round() as i32 - offset, multiplier: scale / output_step }
    }

    fn fire(&self, input: &[i8]) -> f32 {
        let sum =
            self.weights.iter().zip(input).fold(self.bias, |sum, (&w, &x)| sum + i32::from(w) * i32::from(x));
        sum as f32 * self.multiplier
    }
}
