//! One ONNX file, run by tract.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tract_onnx::prelude::*;

/// A row of input, or a whole site's, and what the trainer's own arithmetic makes of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckVector {
    pub input: Vec<f32>,
    pub output: Vec<f32>,
    /// How many rows `input` holds, if they attend to each other and so can only be checked together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<usize>,
    /// How far an output may be off, because each runtime rounds a softmax in its own way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tolerance: Option<f32>,
}

/// A network that maps any number of rows to as many rows.
pub struct Network(Arc<TypedRunnableModel>);

impl Network {
    pub fn load(mut onnx: &[u8]) -> Result<Self> {
        let model = tract_onnx::onnx().model_for_read(&mut onnx).context("cannot read the model")?;
        Ok(Self(model.into_optimized()?.into_runnable()?))
    }

    /// Rows go in and come out end to end.
    pub fn run(&self, rows: &[f32], width: usize) -> Result<Vec<f32>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let input = Tensor::from_shape(&[rows.len() / width.max(1), width], rows)?;
        let outputs = self.0.run(tvec!(input.into()))?;
        let output = outputs.first().context("the model has no output")?;
        Ok(output.to_plain_array_view::<f32>()?.iter().copied().collect())
    }

    /// Integer kernels leave no room for error, so outputs must be equal unless a vector states a tolerance.
    pub fn check(&self, vectors: &[CheckVector]) -> Result<()> {
        ensure!(!vectors.is_empty(), "there are no check vectors");
        for (number, CheckVector { input, output, rows, tolerance }) in (1..).zip(vectors) {
            let actual = self.run(input, input.len() / rows.unwrap_or(1).max(1))?;
            let is_close = actual.iter().zip(output).all(|(a, b)| (a - b).abs() <= tolerance.unwrap_or(0.0));
            ensure!(
                is_close && actual.len() == output.len(),
                "check vector {number} gives {actual:?} instead of {output:?}"
            );
        }
        if vectors.iter().any(|vector| vector.rows.is_some()) {
            return Ok(());
        }
        // tract picks other kernels for many rows than for one.
        let inputs: Vec<_> = vectors.iter().flat_map(|vector| &vector.input).copied().collect();
        let together = self.run(&inputs, inputs.len() / vectors.len())?;
        let expected = vectors.iter().flat_map(|vector| &vector.output);
        ensure!(together.iter().eq(expected), "the check vectors match one by one, but not as a batch");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tract_onnx::tract_core::ops::matmul::optimized::OptMatMul;

    use super::*;

    #[test]
    fn every_layer_of_the_peer_model_runs_on_an_integer_kernel() {
        let network = Network::load(crate::SHIPPED[0].onnx).unwrap();
        let products: Vec<_> =
            network.0.model().nodes().iter().filter_map(|node| node.op_as::<OptMatMul>()).collect();
        assert_eq!(products.len(), 3);
        for kernel in products.iter().flat_map(|product| &product.mmm) {
            assert_eq!(kernel.internal_type(), DatumType::I32, "{}", kernel.name());
        }
    }
}
