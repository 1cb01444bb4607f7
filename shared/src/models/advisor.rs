//! Asks a model, and counts the answers that could not be used.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Model;

/// A decision that has a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    Peer,
    Slack,
    Scale,
    Placement,
    Rollout,
}

impl Task {
    pub const ALL: [Self; 5] = [Self::Peer, Self::Slack, Self::Scale, Self::Placement, Self::Rollout];

    pub fn name(self) -> &'static str {
        match self {
            Self::Peer => "peer",
            Self::Slack => "slack",
            Self::Scale => "scale",
            Self::Placement => "placement",
            Self::Rollout => "rollout",
        }
    }
}

impl FromStr for Task {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|task| task.name() == name);
        found.ok_or_else(|| format!("choose one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Runs networks that map any number of rows to as many rows.
pub trait Networks {
    /// `rows` holds rows of `width` values end to end, and so does the answer. `None` if the model cannot run.
    fn run(&self, task: Task, rows: &[f32], width: usize) -> Option<Vec<f32>>;

    /// Runs this model from now on, if it passes its checks, and otherwise the shipped one.
    fn install(&self, _: Task, _: Option<&Model>) -> Result<(), String> {
        Ok(())
    }
}

impl<F: Fn(Task, &[f32], usize) -> Option<Vec<f32>>> Networks for F {
    fn run(&self, task: Task, rows: &[f32], width: usize) -> Option<Vec<f32>> {
        self(task, rows, width)
    }
}

/// How often a model was asked, and how often the plain rule decided instead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub asked: u64,
    pub fallbacks: u64,
}

pub struct Advisor {
    networks: Rc<dyn Networks>,
    tallies: RefCell<BTreeMap<Task, Tally>>,
}

impl Advisor {
    pub fn new(networks: impl Networks + 'static) -> Self {
        Self::sharing(Rc::new(networks))
    }

    pub fn sharing(networks: Rc<dyn Networks>) -> Self {
        Self { networks, tallies: RefCell::default() }
    }

    /// No model: every decision is its rule's.
    pub fn rules_only() -> Self {
        Self::new(|_, _: &[f32], _| None)
    }

    /// One output for each row. `None`, which is counted, if any is missing or lies outside `plausible`.
    pub fn ask<const IN: usize, const OUT: usize>(
        &self,
        task: Task,
        rows: &[[f32; IN]],
        plausible: RangeInclusive<f32>,
    ) -> Option<Vec<[f32; OUT]>> {
        let outputs = self.networks.run(task, rows.as_flattened(), IN).filter(|outputs| {
            outputs.len() == rows.len() * OUT && outputs.iter().all(|value| plausible.contains(value))
        });
        let mut tallies = self.tallies.borrow_mut();
        let tally = tallies.entry(task).or_default();
        tally.asked += 1;
        tally.fallbacks += u64::from(outputs.is_none());
        Some(outputs?.as_chunks().0.to_vec())
    }

    pub fn install(&self, task: Task, model: Option<&Model>) -> Result<(), String> {
        self.tallies.borrow_mut().remove(&task);
        self.networks.install(task, model)
    }

    pub fn tallies(&self) -> BTreeMap<Task, Tally> {
        self.tallies.borrow().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_short_or_absurd_answer_is_refused_and_counted() {
        for answer in [None, Some(vec![0.5]), Some(vec![0.5, f32::NAN]), Some(vec![0.5, 1.5])] {
            let advisor = Advisor::new(move |_, _: &[f32], _| answer.clone());
            assert_eq!(advisor.ask::<1, 1>(Task::Scale, &[[0.0], [1.0]], 0.0..=1.0), None);
            assert_eq!(advisor.tallies()[&Task::Scale], Tally { asked: 1, fallbacks: 1 });
        }
    }

    #[test]
    fn a_plausible_answer_comes_back_in_rows() {
        let advisor = Advisor::new(|_, rows: &[f32], _| Some(rows.to_vec()));
        assert_eq!(advisor.ask(Task::Peer, &[[0.25, 1.0]], 0.0..=1.0), Some(vec![[0.25, 1.0]]));
        assert_eq!(advisor.tallies()[&Task::Peer], Tally { asked: 1, fallbacks: 0 });
    }
}
