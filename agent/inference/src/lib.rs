//! The int8 models that ship inside the binary, and the means to run them.

mod network;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use covey_shared::models::{Model, Networks, Task};

pub use network::{CheckVector, Network};

/// A model's files, as `scripts/train` writes them.
struct Shipped {
    task: Task,
    onnx: &'static [u8],
    check_vectors: &'static str,
}

macro_rules! shipped {
    ($($task:ident $name:literal),*) => {
        [$(Shipped {
            task: Task::$task,
            onnx: include_bytes!(concat!("../../../models/", $name, ".onnx")),
            check_vectors: include_str!(concat!("../../../models/", $name, ".check.json")),
        }),*]
    };
}

const SHIPPED: [Shipped; Task::ALL.len()] =
    shipped![Peer "peer", Slack "slack", Scale "scale", Placement "placement", Rollout "rollout"];

impl Shipped {
    fn check(&self) -> Result<String> {
        let (_, vectors) = load_checked(self.onnx, self.check_vectors)?;
        Ok(format!("{} check vectors match", vectors.len()))
    }
}

fn vectors(json: &str) -> Result<Vec<CheckVector>> {
    serde_json::from_str(json.trim_start_matches('\u{feff}')).context("cannot read the check vectors")
}

fn load_checked(onnx: &[u8], check_vectors: &str) -> Result<(Network, Vec<CheckVector>)> {
    let (network, vectors) = (Network::load(onnx)?, vectors(check_vectors)?);
    network.check(&vectors).map(|()| (network, vectors))
}

/// Loads a model that is to stand in for a shipped one: it must match its check vectors, and take and give
/// what the shipped one does.
pub fn accept(task: Task, model: &Model) -> Result<Network> {
    let (network, _) = load_checked(&model.onnx, &model.check_vectors)?;
    for shipped in SHIPPED.iter().filter(|shipped| shipped.task == task) {
        for CheckVector { input, output, rows, .. } in vectors(shipped.check_vectors)?.iter().take(1) {
            let given = network.run(input, input.len() / rows.unwrap_or(1));
            ensure!(
                given.is_ok_and(|given| given.len() == output.len()),
                "it is not a {task} model for this version of covey"
            );
        }
    }
    Ok(network)
}

/// A model for each task. Each is loaded on first use, so that an idle agent pays no memory for it.
#[derive(Default)]
pub struct Models {
    /// `None` for one that would not load.
    loaded: RefCell<BTreeMap<Task, Option<Network>>>,
    has_warned: Cell<bool>,
}

impl Models {
    /// Uses another network in place of the shipped one.
    pub fn replace(&self, task: Task, network: Network) {
        self.loaded.borrow_mut().insert(task, Some(network));
    }
}

impl Networks for Models {
    fn run(&self, task: Task, rows: &[f32], width: usize) -> Option<Vec<f32>> {
        let warn = |error: &anyhow::Error| {
            if !self.has_warned.replace(true) {
                tracing::warn!("the {task} model failed, so a rule decides: {error:#}");
            }
        };
        let load =
            || Network::load(SHIPPED.iter().find(|model| model.task == task)?.onnx).inspect_err(warn).ok();
        self.loaded
            .borrow_mut()
            .entry(task)
            .or_insert_with(load)
            .as_ref()?
            .run(rows, width)
            .inspect_err(warn)
            .ok()
    }

    fn install(&self, task: Task, model: Option<&Model>) -> Result<(), String> {
        self.loaded.borrow_mut().remove(&task);
        let network =
            model.map(|model| accept(task, model)).transpose().map_err(|error| format!("{error:#}"))?;
        network.into_iter().for_each(|network| self.replace(task, network));
        Ok(())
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
        let is_loaded = |task| models.loaded.borrow().contains_key(&task);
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
    fn a_model_that_is_damaged_or_of_another_task_is_refused_and_the_shipped_one_runs() {
        let Shipped { task, onnx, check_vectors } = SHIPPED[0];
        let model = |onnx: &[u8]| Model { onnx: onnx.into(), check_vectors: check_vectors.into() };
        let models = Models::default();
        assert_eq!(models.install(task, Some(&model(onnx))), Ok(()));
        assert!(
            models.install(task, Some(&model(&onnx[..onnx.len() / 2]))).unwrap_err().contains("cannot read")
        );
        assert!(models.install(Task::Scale, Some(&model(onnx))).unwrap_err().contains("not a scale model"));
        let CheckVector { input, output, .. } = &vectors(check_vectors).unwrap()[0];
        assert_eq!(models.run(task, input, input.len()).as_ref(), Some(output));
    }
}
