//! The paper's own policy: one flat network, for one size of site, sets a share and an order once a release.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use covey_inference::Network;

use super::policy::{Plan, at_once};
use super::scenario::Scenario;
use super::site::{Method, Site};
use super::workload::Workload;
use crate::network::int8::Int8Mlp;
use crate::network::{self, Mlp};
use crate::reinforcement::off_policy::{self, Algorithm, Budget, Environment};
use crate::seed::Random;

/// For each gateway: free CPU and memory, frequency, link rate and missing bytes.
const INPUTS: usize = 5;
/// The paper has 512 and 128 neurons, and a GPU.
pub const BUDGET: Budget =
    Budget { hidden: [128, 32], updates: 10_000, batch: 64, steps: 4, learning_rate: 1e-3, checkpoints: 5 };

pub struct Lecu(Network);

impl Lecu {
    /// The network that `scripts/train rollout` wrote, if it is for a site of this size.
    pub fn shipped(scenario: &Scenario) -> Result<Option<Self>> {
        if scenario.gateways != Scenario::default().gateways {
            return Ok(None);
        }
        let path = folder(Path::new(env!("CARGO_MANIFEST_DIR"))).join(name(scenario)).with_extension("onnx");
        let onnx = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Some(Self(Network::load(&onnx)?)))
    }

    /// Trains a network for `scenario`, which is not kept.
    pub fn train(scenario: &Scenario, budget: &Budget, random: &mut Random) -> Result<Self> {
        let (int8, _) = learn(scenario, budget, random, &mut |_, _| Ok(()))?;
        Ok(Self(Network::load(&network::onnx::export(&int8, "lecu"))?))
    }

    pub fn run(&self, site: &mut Site) -> Result<()> {
        let state = state(site);
        run_output(site, self.0.run(&state, state.len())?);
        Ok(())
    }
}

/// Trains a network for `scenario`, and writes it under `models`. `progress` hears its cost on `sites`.
pub fn ship(
    scenario: &Scenario,
    sites: &[Site],
    models: &Path,
    random: &mut Random,
    progress: &dyn Fn(String),
) -> Result<()> {
    let (int8, states) = learn(scenario, &BUDGET, random, &mut |update, policy| {
        let mean = validate(sites, policy);
        progress(format!("{} {update:6}/{}: total cost {mean:.2}", name(scenario), BUDGET.updates));
        Ok(())
    })?;
    let folder = folder(models);
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    network::ship(&int8, name(scenario), &states[..2], &folder)
}

/// The mean total cost.
pub fn validate(sites: &[Site], policy: &Mlp) -> f64 {
    let cost = |mut site: Site| {
        let output = policy.run(&state(&site));
        run_output(&mut site, output);
        site.cost()
    };
    sites.iter().cloned().map(cost).sum::<f64>() / sites.len() as f64
}

fn folder(models: &Path) -> PathBuf {
    models.join("baselines/rollout")
}

fn name(scenario: &Scenario) -> &'static str {
    if scenario.mechanics.prefetch { "lecu-drain" } else { "lecu" }
}

/// Also gives the states on which the network was calibrated.
fn learn(
    scenario: &Scenario,
    budget: &Budget,
    random: &mut Random,
    watch: off_policy::Watcher,
) -> Result<(Int8Mlp, Vec<Vec<f32>>)> {
    let mut releases = Releases::new(scenario);
    let float = off_policy::learn(Algorithm::Sac, &mut releases, budget, random, watch)?;
    let states: Vec<_> = (0..300).map(|_| releases.reset(random)).collect();
    Ok((Int8Mlp::quantise(&float, &states), states))
}

fn state(site: &Site) -> Vec<f32> {
    let half_at = |value: f64, middle: f64| (value / (value + middle)) as f32;
    let gateway = |at: usize| -> [f32; INPUTS] {
        let (free, gateway) = (site.hosts.all[at].free, site.episode.gateways[at]);
        [
            half_at(free.cpu.0.into(), 50e3),
            half_at(free.memory.0 as f64, 150e9),
            half_at(gateway.speed, 1.0),
            half_at(gateway.link, 12.5),
            half_at(site.missing(at), 80.0),
        ]
    };
    (0..site.hosts.all.len()).flat_map(gateway).collect()
}

fn run_output(site: &mut Site, output: Vec<f32>) {
    act(site, &output.into_iter().map(f32::tanh).collect::<Vec<_>>());
}

/// The share that switches at once, then each gateway's priority.
fn act(site: &mut Site, action: &[f32]) {
    let mut order = site.waiting();
    order.sort_by(|&a, &b| action[1 + b].total_cmp(&action[1 + a]));
    Plan { order, at_once: at_once(site, f64::from(0.5 + 0.6 * action[0])) }.run(site);
}

/// An episode is one release, and has one step.
pub struct Releases<'a> {
    scenario: &'a Scenario,
    site: Option<Site>,
}

impl<'a> Releases<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self { scenario, site: None }
    }
}

impl Environment for Releases<'_> {
    fn widths(&self) -> (usize, usize) {
        (INPUTS * self.scenario.gateways, 1 + self.scenario.gateways)
    }

    fn reset(&mut self, random: &mut Random) -> Vec<f32> {
        state(self.site.insert(Site::new(&self.scenario.draw(&Workload::default(), random), Method::PAPER)))
    }

    /// Measuring against a rollout of all at once takes the release's luck out of the reward.
    fn step(&mut self, action: &[f32]) -> (f32, Option<Vec<f32>>) {
        let Some(mut site) = self.site.take() else { return (0.0, None) };
        let mut reference = site.clone();
        reference.wave(site.waiting());
        act(&mut site, action);
        ((reference.cost() / site.cost()).ln() as f32, None)
    }
}
