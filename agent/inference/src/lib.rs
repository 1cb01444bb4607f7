//! The int8 models that ship inside the binary, and the means to run them.

mod network;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use covey_shared::models::{Networks, Task};

pub use network::{CheckVector, Network};

/// A model's files, as `scripts/train` writes them.
struct Shipped {
    task: Task,
    onnx: &'static [u8],
    check_vectors: &'static str,
}

const SHIPPED: &[Shipped] = include!(concat!(env!("OUT_DIR"), "/shipped.rs"));

impl Shipped {
    fn check(&self) -> Result<String> {
        let vectors: Vec<CheckVector> =
            serde_json::from_str(self.check_vectors).context("cannot read the check vectors")?;
        Network::load(self.onnx)?.check(&vectors)?;
        Ok(format!("{} check vectors match", vectors.len()))
    }
}

/// A model for each task. Each is loaded on first use, so that an idle agent pays no memory for it.
pub struct Models(BTreeMap<Task, Slot>);

/// A file, and `None` if it would not load.
type Slot = (Cow<'static, [u8]>, OnceCell<Option<Network>>);

impl Default for Models {
    fn default() -> Self {
        Self(SHIPPED.iter().map(|model| (model.task, (model.onnx.into(), OnceCell::new()))).collect())
    }
}

impl Models {
    /// Uses another file in place of the shipped one.
    pub fn replace(&mut self, task: Task, onnx: Vec<u8>) {
        self.0.insert(task, (onnx.into(), OnceCell::new()));
    }
}

impl Networks for Models {
    fn run(&self, task: Task, rows: &[f32], width: usize) -> Option<Vec<f32>> {
        let warn =
            |error: &anyhow::Error| tracing::warn!("the {task} model failed, so a rule decides: {error:#}");
        let (onnx, network) = self.0.get(&task)?;
        let network = network.get_or_init(|| Network::load(onnx).inspect_err(warn).ok()).as_ref()?;
        network.run(rows, width).inspect_err(warn).ok()
    }
}

/// Whether a model computes, on this machine, what its trainer computed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub model: Task,
    pub outcome: Result<String, String>,
}

/// Runs each shipped model on its check vectors.
pub fn check() -> Vec<Check> {
    let outcome = |model: &Shipped| model.check().map_err(|error| format!("{error:#}"));
    SHIPPED.iter().map(|model| Check { model: model.task, outcome: outcome(model) }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_model_matches_its_check_vectors() {
        let checks = check();
        assert!(!checks.is_empty() && checks.iter().all(|check| check.outcome.is_ok()), "{checks:?}");
    }

    #[test]
    fn a_model_is_loaded_on_first_use() {
        let models = Models::default();
        let is_loaded = |task| models.0[&task].1.get().is_some();
        assert!(!is_loaded(Task::Peer));
        // Rows of the wrong width are an error, and no panic.
        assert_eq!(models.run(Task::Peer, &[0.5; 3], 1), None);
        assert!(is_loaded(Task::Peer));
    }

    #[test]
    fn a_wrong_answer_fails_the_check() {
        let mut vectors: Vec<CheckVector> = serde_json::from_str(SHIPPED[0].check_vectors).unwrap();
        vectors[0].output[0] += 0.5;
        let check_vectors = serde_json::to_string(&vectors).unwrap().leak();
        let error = Shipped { check_vectors, ..SHIPPED[0] }.check().unwrap_err();
        assert!(error.to_string().starts_with("check vector 1 gives"), "{error}");
    }

    #[test]
    fn a_damaged_model_fails_the_check_and_gives_no_answer() {
        let Shipped { task, onnx, .. } = SHIPPED[0];
        let onnx = &onnx[..onnx.len() / 2];
        assert!(Shipped { onnx, ..SHIPPED[0] }.check().is_err());
        let mut models = Models::default();
        models.replace(task, onnx.to_vec());
        assert_eq!(models.run(task, &[0.5; 6], 6), None);
    }
}
