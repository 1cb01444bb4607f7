//! The int8 models that ship inside the binary, and the means to run them.

mod network;

use std::sync::OnceLock;

use anyhow::{Context, Result};
use covey_shared::slack::peer::PeerModel;

pub use network::{CheckVector, Network};

/// A model's files, as `scripts/train` writes them.
struct Shipped {
    name: &'static str,
    onnx: &'static [u8],
    check_vectors: &'static str,
}

const PEER: Shipped = Shipped {
    name: "peer",
    onnx: include_bytes!("../../../models/peer.onnx"),
    check_vectors: include_str!("../../../models/peer.check.json"),
};

impl Shipped {
    /// A model that cannot load is reported once. Its decisions fall to their plain rule.
    fn load_once<'a>(&self, slot: &'a OnceLock<Option<Network>>) -> Option<&'a Network> {
        slot.get_or_init(|| self.or_warn(Network::load(self.onnx))).as_ref()
    }

    fn or_warn<T>(&self, result: Result<T>) -> Option<T> {
        let name = self.name;
        result
            .inspect_err(|error| tracing::warn!("the {name} model failed, so a rule decides: {error:#}"))
            .ok()
    }

    fn check(&self) -> Result<String> {
        let vectors: Vec<CheckVector> =
            serde_json::from_str(self.check_vectors).context("cannot read the check vectors")?;
        Network::load(self.onnx)?.check(&vectors)?;
        Ok(format!("{} check vectors match exactly", vectors.len()))
    }
}

/// Every shipped model. Each is loaded on first use, so that an idle agent pays no memory for it.
#[derive(Default)]
pub struct Models {
    peer: OnceLock<Option<Network>>,
}

impl PeerModel for Models {
    fn score(&self, rows: &[[f32; 6]]) -> Option<Vec<[f32; 2]>> {
        let outputs = PEER.or_warn(PEER.load_once(&self.peer)?.run(rows))?;
        Some(outputs.as_chunks().0.to_vec())
    }
}

/// Whether a model computes, on this machine, what its trainer computed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub model: &'static str,
    pub outcome: Result<String, String>,
}

/// Runs each shipped model on its check vectors.
pub fn check() -> Vec<Check> {
    [PEER]
        .iter()
        .map(|model| Check {
            model: model.name,
            outcome: model.check().map_err(|error| format!("{error:#}")),
        })
        .collect()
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
    fn a_model_is_loaded_on_first_use_and_on_any_thread() {
        let models = Models::default();
        assert!(models.peer.get().is_none());
        let scores = std::thread::spawn(move || models.score(&[[0.5; 6]; 3])).join().unwrap();
        assert_eq!(scores.unwrap().len(), 3);
    }

    #[test]
    fn a_wrong_answer_fails_the_check() {
        let check_vectors = r#"[{"input": [0, 0, 0, 0, 0, 0], "output": [7, 7]}]"#;
        let error = Shipped { check_vectors, ..PEER }.check().unwrap_err();
        assert!(error.to_string().starts_with("check vector 1 gives"), "{error}");
    }

    #[test]
    fn a_damaged_model_fails_the_check_and_does_not_load() {
        let damaged = Shipped { onnx: &PEER.onnx[..PEER.onnx.len() / 2], ..PEER };
        assert!(damaged.check().is_err());
        assert!(damaged.load_once(&OnceLock::new()).is_none());
    }
}
