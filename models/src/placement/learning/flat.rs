//! The paper's learned policies, whose networks have a place for each of 15 gateways.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor, Var, safetensors};
use covey_shared::placement::policy::Upgrade;

use super::Learner;
use super::vision::{self, Grid, Transformer};
use crate::network::train::{Perceptron, matrix};
use crate::placement::rules;
use crate::placement::scenario::{GB, MBIT};
use crate::placement::site::{Question, Site, Stay};
use crate::reinforcement::ppo::{ActorCritic, Categorical};
use crate::seed::Random;

pub const GATEWAYS: usize = 15;
/// Eqs. 10, 11 and 13: free CPU, memory and disk, frequency, bandwidth, upgrade, image, download time.
const PER_GATEWAY: usize = 8;
const STATE: usize = GATEWAYS * PER_GATEWAY + 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Rewarded only for the time that moving a task takes.
    Rv,
    /// Knows no locations.
    Drl,
    /// Also reads a grid of locations, through a vision transformer.
    Ocs,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Rv, Self::Drl, Self::Ocs];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rv => "RV",
            Self::Drl => "DRL",
            Self::Ocs => "OCS",
        }
    }

    fn path(self, models: &Path) -> PathBuf {
        models.join("baselines/placement").join(self.name().to_lowercase()).with_extension("safetensors")
    }
}

pub struct Flat {
    kind: Kind,
    transformer: Option<Transformer>,
    actor: Perceptron,
    critic: Perceptron,
}

pub struct State {
    features: [f32; STATE],
    mask: [f32; GATEWAYS],
    grid: Grid,
}

impl Flat {
    /// With the hidden layers of the paper's Table 3.
    pub fn new(kind: Kind, random: &mut Random) -> Result<Self> {
        let transformer = (kind == Kind::Ocs).then(|| Transformer::new(random)).transpose()?;
        let inputs = STATE + transformer.as_ref().map_or(0, |_| vision::OUTPUTS);
        let actor = Perceptron::new(&[inputs, 128, 64, GATEWAYS], random)?;
        Ok(Self { kind, transformer, actor, critic: Perceptron::new(&[STATE, 128, 64, 1], random)? })
    }

    fn acting_variables(&self) -> Vec<Var> {
        self.transformer.iter().flat_map(Transformer::variables).chain(self.actor.variables()).collect()
    }

    pub fn save(&self, models: &Path) -> Result<()> {
        let path = self.kind.path(models);
        let halve = |(at, variable): (usize, &Var)| Ok((at.to_string(), variable.to_dtype(DType::F16)?));
        let tensors =
            self.acting_variables().iter().enumerate().map(halve).collect::<Result<HashMap<_, _>>>()?;
        path.parent().map(std::fs::create_dir_all).transpose()?;
        safetensors::save(&tensors, &path).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn load(kind: Kind, models: &Path, random: &mut Random) -> Result<Self> {
        let (agent, path) = (Self::new(kind, random)?, kind.path(models));
        let help = || format!("cannot read {}\n  help: `scripts/train placement` writes it", path.display());
        let tensors = safetensors::load(&path, &Device::Cpu).with_context(help)?;
        for (at, variable) in agent.acting_variables().iter().enumerate() {
            let tensor = tensors.get(&at.to_string()).with_context(help)?;
            variable.set(&tensor.to_dtype(DType::F32)?).with_context(help)?;
        }
        Ok(agent)
    }
}

fn features(states: &[&State]) -> Result<Tensor> {
    matrix(&states.iter().map(|state| state.features).collect::<Vec<_>>())
}

impl ActorCritic for Flat {
    type Observation = State;
    type Distribution = Categorical;

    fn policy(&self, states: &[&State]) -> Result<Categorical> {
        let mut input = features(states)?;
        if let Some(transformer) = &self.transformer {
            let grids: Vec<_> = states.iter().map(|state| &state.grid).collect();
            input = Tensor::cat(&[input, transformer.forward(&grids)?], 1)?;
        }
        let masks: Vec<_> = states.iter().map(|state| state.mask).collect();
        Categorical::new(&(self.actor.forward(&input)? + matrix(&masks)?)?)
    }

    fn value(&self, states: &[&State]) -> Result<Tensor> {
        Ok(self.critic.forward(&features(states)?)?.squeeze(1)?)
    }

    fn variables(&self) -> Vec<Var> {
        [self.acting_variables(), self.critic.variables()].concat()
    }
}

impl Learner for Flat {
    /// Values are centred and scaled for the default scenario. Those that decide most are given most weight.
    fn observe(&self, site: &Site, question: &Question) -> State {
        let (mut features, mut mask) = ([0.0; STATE], [Categorical::MASKED; GATEWAYS]);
        let (episode, work) = (site.episode, &question.work);
        for (gateway, offer) in question.candidates.iter().zip(&question.offers) {
            let (host, download) = (&episode.gateways[offer.gateway], rules::download(gateway));
            let row = [
                f64::from(gateway.free.cpu.0) / 1e5 - 1.0,
                gateway.free.memory.0 as f64 / (100.0 * GB) - 1.0,
                offer.free_disk / host.disk - 0.5,
                2.0 * (host.speed - 1.0),
                host.link / (150.0 * MBIT) - 1.0,
                if matches!(gateway.upgrade, Upgrade::Due | Upgrade::Next) { -0.25 } else { 0.25 },
                if offer.absent == 0.0 { 3.0 } else { 0.0 },
                3.0 * (download - 50.0) / (download + 50.0),
            ];
            features[offer.gateway * PER_GATEWAY..][..PER_GATEWAY]
                .copy_from_slice(&row.map(|value| value as f32));
            mask[offer.gateway] = 0.0;
        }
        let task = &episode.tasks[question.task];
        let about_task = [
            f64::from(work.demand.cpu.0) / 4000.0,
            work.demand.memory.0 as f64 / (4.0 * GB),
            work.duration.unwrap_or_default().as_secs_f64() / 10.0,
            task.input / 5e6,
            2.0 * task.image as f64 / episode.catalogue.images.len() as f64,
        ];
        features[GATEWAYS * PER_GATEWAY..]
            .copy_from_slice(&about_task.map(|value| value.min(4.0) as f32 - 1.0));
        State { features, mask, grid: Grid::of(episode, task) }
    }

    fn offer(&self, question: &Question, gateway: usize) -> usize {
        question.offers.iter().position(|offer| offer.gateway == gateway).unwrap_or(0)
    }

    fn cost(&self, stay: &Stay) -> f64 {
        (if self.kind == Kind::Rv { stay.started } else { stay.ended }) - stay.placed
    }
}
