//! Learners of continuous actions. All but PPO, which is here to be compared with them, use a replay buffer.

mod critics;
mod deterministic;
mod gaussian;
mod mpo;
mod on_policy;
mod replay;
mod sac;

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use rand::RngExt;
use rand_distr::StandardNormal;

use crate::network::Mlp;
use crate::network::train::Perceptron;
use crate::seed::Random;
use replay::{Batch, Replay, Transition};

const DISCOUNT: f64 = 0.99;
/// How far a target network moves towards its original in each update.
const TRACKING: f64 = 0.01;

/// States lie from 0 to 1, and actions from -1 to 1.
pub trait Environment {
    /// The widths of a state and of an action.
    fn widths(&self) -> (usize, usize);
    fn reset(&mut self, random: &mut Random) -> Vec<f32>;
    /// The reward, and the next state unless the episode has ended.
    fn step(&mut self, action: &[f32]) -> (f32, Option<Vec<f32>>);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Sac,
    Ppo,
    Mpo,
    Ddpg,
    Td3,
}

impl Algorithm {
    pub const ALL: [(&str, Self); 5] = [
        ("SAC", Self::Sac),
        ("PPO", Self::Ppo),
        ("MPO", Self::Mpo),
        ("DDPG", Self::Ddpg),
        ("TD3", Self::Td3),
    ];
}

/// Means the same to every algorithm.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub hidden: [usize; 2],
    /// Gradient steps.
    pub updates: usize,
    pub batch: usize,
    /// Steps in the environment for each update.
    pub steps: usize,
    /// At the start. It falls along a cosine.
    pub learning_rate: f64,
    /// How often the policy is shown, the last time at the end.
    pub checkpoints: usize,
}

/// Hears the number of updates so far, and the policy.
pub type Watcher<'a> = &'a mut dyn FnMut(usize, &Mlp) -> Result<()>;

/// The policy's action is the `tanh` of its output.
pub fn learn(
    algorithm: Algorithm,
    environment: &mut dyn Environment,
    budget: &Budget,
    random: &mut Random,
    watch: Watcher,
) -> Result<Mlp> {
    let (states, actions) = environment.widths();
    let shape = Shape { states, actions, hidden: budget.hidden };
    let mut learner: Box<dyn Learner> = match algorithm {
        Algorithm::Ppo => return on_policy::learn(environment, shape, budget, random, watch),
        Algorithm::Sac => Box::new(sac::Sac::new(shape, random)?),
        Algorithm::Mpo => Box::new(mpo::Mpo::new(shape, random)?),
        Algorithm::Ddpg => Box::new(deterministic::Deterministic::ddpg(shape, random)?),
        Algorithm::Td3 => Box::new(deterministic::Deterministic::td3(shape, random)?),
    };
    let mut replay = Replay::default();
    let mut state = environment.reset(random);
    for update in 1..=budget.updates {
        for _ in 0..budget.steps {
            let action = match budget.is_warming_up(update) {
                true => (0..actions).map(|_| random.random_range(-1.0..1.0)).collect(),
                false => learner.explore(&stack([&state])?, random)?.flatten_all()?.to_vec1()?,
            };
            let (reward, next) = environment.step(&action);
            let following = next.clone().unwrap_or_else(|| environment.reset(random));
            replay.push(Transition { state: std::mem::replace(&mut state, following), action, reward, next });
        }
        learner.update(&replay.sample(budget.batch, random)?, budget.learning_rate_at(update), random)?;
        if budget.is_checkpoint(update) {
            watch(update, &shape.policy(learner.actor())?)?;
        }
    }
    shape.policy(learner.actor())
}

impl Budget {
    /// Random actions fill the buffer first.
    fn is_warming_up(&self, update: usize) -> bool {
        update <= self.updates / 20
    }

    fn is_checkpoint(&self, update: usize) -> bool {
        update.is_multiple_of((self.updates / self.checkpoints.max(1)).max(1))
    }

    fn learning_rate_at(&self, update: usize) -> f64 {
        self.learning_rate * (0.525 + 0.475 * (PI * update as f64 / self.updates as f64).cos())
    }
}

trait Learner {
    fn explore(&self, states: &Tensor, random: &mut Random) -> Result<Tensor>;
    fn update(&mut self, batch: &Batch, learning_rate: f64, random: &mut Random) -> Result<()>;
    /// Its first outputs are the actions before `tanh`.
    fn actor(&self) -> &Perceptron;
}

#[derive(Clone, Copy)]
struct Shape {
    states: usize,
    actions: usize,
    hidden: [usize; 2],
}

impl Shape {
    fn network(&self, inputs: usize, outputs: usize, random: &mut Random) -> Result<Perceptron> {
        Perceptron::new(&[inputs, self.hidden[0], self.hidden[1], outputs], random)
    }

    fn policy(&self, actor: &Perceptron) -> Result<Mlp> {
        let mut policy = actor.to_mlp()?;
        policy.layers[2].truncate(self.actions);
        Ok(policy)
    }
}

/// A network, its optimiser, and a slow copy of it.
struct Trainee {
    network: Perceptron,
    target: Perceptron,
    adam: AdamW,
}

impl Trainee {
    fn new(shape: Shape, inputs: usize, outputs: usize, random: &mut Random) -> Result<Self> {
        let target = shape.network(inputs, outputs, &mut random.clone())?;
        let network = shape.network(inputs, outputs, random)?;
        let adam = AdamW::new(network.variables(), ParamsAdamW { weight_decay: 0.0, ..Default::default() })?;
        Ok(Self { network, target, adam })
    }

    /// `losses` has one for each row of a batch.
    fn descend(&mut self, losses: &Tensor, learning_rate: f64) -> Result<()> {
        let loss = losses.mean_all()?;
        ensure!(loss.to_scalar::<f32>()?.is_finite(), "training diverged");
        self.adam.set_learning_rate(learning_rate);
        Ok(self.adam.backward_step(&loss)?)
    }

    fn track(&self) -> Result<()> {
        for (slow, fast) in self.target.variables().iter().zip(self.network.variables()) {
            slow.set(&((slow.detach() * (1.0 - TRACKING))? + (fast.detach() * TRACKING)?)?)?;
        }
        Ok(())
    }
}

fn stack<'a>(rows: impl IntoIterator<Item = &'a Vec<f32>>) -> Result<Tensor> {
    let rows: Vec<_> = rows.into_iter().map(Vec::as_slice).collect();
    Ok(Tensor::from_vec(rows.concat(), (rows.len(), ()), &Device::Cpu)?)
}

/// Standard normal values in the shape of `like`.
fn noise(like: &Tensor, random: &mut Random) -> Result<Tensor> {
    let values: Vec<f32> = (0..like.elem_count()).map(|_| random.sample(StandardNormal)).collect();
    Ok(Tensor::from_vec(values, like.shape(), &Device::Cpu)?)
}
