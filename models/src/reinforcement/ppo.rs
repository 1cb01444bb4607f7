//! Proximal policy optimisation with generalised advantage estimation, for any distribution of actions.

use std::f64::consts::{E, TAU};

use anyhow::{Result, ensure};
use candle_core::{D, Device, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW, ops};
use rand::RngExt;
use rand::seq::SliceRandom;
use rand_distr::StandardNormal;

use crate::seed::Random;

/// What a policy would do in each of a batch of states. Tensors that come back have one value for each.
pub trait Distribution {
    type Action;
    fn sample(&self, random: &mut Random) -> Result<Vec<Self::Action>>;
    /// The likeliest actions, which a trained policy takes.
    fn mode(&self) -> Result<Vec<Self::Action>>;
    fn log_probability(&self, actions: &[&Self::Action]) -> Result<Tensor>;
    fn entropy(&self) -> Result<Tensor>;
}

pub trait ActorCritic {
    type Observation;
    type Distribution: Distribution;
    fn policy(&self, observations: &[&Self::Observation]) -> Result<Self::Distribution>;
    /// One value for each observation.
    fn value(&self, observations: &[&Self::Observation]) -> Result<Tensor>;
    fn variables(&self) -> Vec<Var>;
}

pub type Action<Agent> = <<Agent as ActorCritic>::Distribution as Distribution>::Action;

pub struct Step<Agent: ActorCritic> {
    pub observation: Agent::Observation,
    pub action: Action<Agent>,
    pub reward: f32,
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub learning_rate: f64,
    pub discount: f32,
    /// GAE's lambda.
    pub trace_decay: f32,
    pub clip: f32,
    pub entropy_bonus: f64,
    /// Passes over each update's steps.
    pub epochs: usize,
    pub batch: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            learning_rate: 1e-3,
            discount: 0.98,
            trace_decay: 0.95,
            clip: 0.2,
            entropy_bonus: 0.0,
            epochs: 4,
            batch: 256,
        }
    }
}

pub struct Ppo {
    /// May be changed between updates.
    pub settings: Settings,
    adam: AdamW,
}

/// A step, and how it looked to the policy that took it.
struct Sample<'a, Agent: ActorCritic> {
    step: &'a Step<Agent>,
    log_probability: f32,
    advantage: f32,
    target: f32,
}

impl Ppo {
    pub fn new(agent: &impl ActorCritic, settings: Settings) -> Result<Self> {
        let adam = AdamW::new(agent.variables(), ParamsAdamW { weight_decay: 0.0, ..Default::default() })?;
        Ok(Self { settings, adam })
    }

    /// Learns from whole trajectories, whose actions were sampled from `agent` as it is now.
    pub fn update<Agent: ActorCritic>(
        &mut self,
        agent: &Agent,
        trajectories: &[Vec<Step<Agent>>],
        random: &mut Random,
    ) -> Result<()> {
        let mut samples = self.samples(agent, trajectories)?;
        self.adam.set_learning_rate(self.settings.learning_rate);
        for _ in 0..self.settings.epochs {
            samples.shuffle(random);
            for batch in samples.chunks(self.settings.batch) {
                let loss = self.loss(agent, batch)?;
                ensure!(loss.to_scalar::<f32>()?.is_finite(), "training diverged");
                self.adam.backward_step(&loss)?;
            }
        }
        Ok(())
    }

    fn samples<'a, Agent: ActorCritic>(
        &self,
        agent: &Agent,
        trajectories: &'a [Vec<Step<Agent>>],
    ) -> Result<Vec<Sample<'a, Agent>>> {
        let steps: Vec<_> = trajectories.iter().flatten().collect();
        let (mut log_probabilities, mut values) = (Vec::new(), Vec::new());
        for batch in steps.chunks(self.settings.batch) {
            let (observations, actions) = split(batch.iter().copied());
            log_probabilities
                .extend(agent.policy(&observations)?.log_probability(&actions)?.to_vec1::<f32>()?);
            values.extend(agent.value(&observations)?.to_vec1::<f32>()?);
        }

        let mut advantages = Vec::new();
        for trajectory in trajectories {
            let rewards: Vec<_> = trajectory.iter().map(|step| step.reward).collect();
            advantages
                .extend(self.settings.advantages(&rewards, &values[advantages.len()..][..rewards.len()]));
        }
        let count = advantages.len() as f32;
        let mean = advantages.iter().sum::<f32>() / count;
        let spread = (advantages.iter().map(|a| (a - mean).powi(2)).sum::<f32>() / count).sqrt() + 1e-6;
        let sample = |(at, step): (usize, _)| Sample {
            step,
            log_probability: log_probabilities[at],
            advantage: (advantages[at] - mean) / spread,
            target: advantages[at] + values[at],
        };
        Ok(steps.into_iter().enumerate().map(sample).collect())
    }

    fn loss<Agent: ActorCritic>(&self, agent: &Agent, batch: &[Sample<Agent>]) -> Result<Tensor> {
        let column = |of: fn(&Sample<Agent>) -> f32| Tensor::from_iter(batch.iter().map(of), &Device::Cpu);
        let (observations, actions) = split(batch.iter().map(|sample| sample.step));
        let (policy, advantage) = (agent.policy(&observations)?, column(|sample| sample.advantage)?);

        let ratio = (policy.log_probability(&actions)? - column(|sample| sample.log_probability)?)?.exp()?;
        let clipped = ratio.clamp(1.0 - self.settings.clip, 1.0 + self.settings.clip)?;
        let gain = (ratio * &advantage)?.minimum(&(clipped * &advantage)?)?;
        let bonus = (policy.entropy()? * self.settings.entropy_bonus)?;
        let error = (agent.value(&observations)? - column(|sample| sample.target)?)?.sqr()?;
        Ok((((error * 0.5)? - gain)? - bonus)?.mean_all()?)
    }
}

fn split<'a, Agent: ActorCritic + 'a>(
    steps: impl Iterator<Item = &'a Step<Agent>>,
) -> (Vec<&'a Agent::Observation>, Vec<&'a Action<Agent>>) {
    steps.map(|step| (&step.observation, &step.action)).unzip()
}

impl Settings {
    /// Of a trajectory after which there is no more reward.
    fn advantages(&self, rewards: &[f32], values: &[f32]) -> Vec<f32> {
        let mut advantages = vec![0.0; rewards.len()];
        let (mut next_value, mut advantage) = (0.0, 0.0);
        for at in (0..rewards.len()).rev() {
            let surprise = rewards[at] + self.discount * next_value - values[at];
            advantage = surprise + self.discount * self.trace_decay * advantage;
            (advantages[at], next_value) = (advantage, values[at]);
        }
        advantages
    }
}

/// A choice of one among several.
pub struct Categorical {
    log_probabilities: Tensor,
}

impl Categorical {
    /// Added to a logit, it rules the choice out. Infinity would make the entropy NaN.
    pub const MASKED: f32 = -1e4;

    /// `logits` has a row for each state.
    pub fn new(logits: &Tensor) -> Result<Self> {
        Ok(Self { log_probabilities: ops::log_softmax(logits, D::Minus1)? })
    }
}

impl Distribution for Categorical {
    type Action = usize;

    fn sample(&self, random: &mut Random) -> Result<Vec<usize>> {
        let gumbel = (0..self.log_probabilities.elem_count())
            .map(|_| -(-random.random_range(f32::MIN_POSITIVE..1.0).ln()).ln());
        let noise = Tensor::from_iter(gumbel, &Device::Cpu)?.reshape(self.log_probabilities.shape())?;
        Self { log_probabilities: (&self.log_probabilities + noise)? }.mode()
    }

    fn mode(&self) -> Result<Vec<usize>> {
        let indices = self.log_probabilities.argmax(D::Minus1)?.to_vec1::<u32>()?;
        Ok(indices.into_iter().map(|index| index as usize).collect())
    }

    fn log_probability(&self, actions: &[&usize]) -> Result<Tensor> {
        let indices = Tensor::from_iter(actions.iter().map(|&&action| action as u32), &Device::Cpu)?;
        Ok(self.log_probabilities.gather(&indices.unsqueeze(1)?, 1)?.squeeze(1)?)
    }

    fn entropy(&self) -> Result<Tensor> {
        Ok((self.log_probabilities.exp()? * &self.log_probabilities)?.sum(1)?.neg()?)
    }
}

/// Independent normal values. Any squashing is left to the environment.
pub struct Gaussian {
    mean: Tensor,
    log_deviation: Tensor,
}

impl Gaussian {
    /// `mean` has a row for each state, and `log_deviation` is broadcast to its shape.
    pub fn new(mean: Tensor, log_deviation: &Tensor) -> Result<Self> {
        Ok(Self { log_deviation: log_deviation.broadcast_as(mean.shape())?, mean })
    }
}

impl Distribution for Gaussian {
    type Action = Vec<f32>;

    fn sample(&self, random: &mut Random) -> Result<Vec<Vec<f32>>> {
        let noise = (0..self.mean.elem_count()).map(|_| random.sample::<f32, _>(StandardNormal));
        let noise = Tensor::from_iter(noise, &Device::Cpu)?.reshape(self.mean.shape())?;
        Ok(((noise * self.log_deviation.exp()?)? + &self.mean)?.to_vec2()?)
    }

    fn mode(&self) -> Result<Vec<Vec<f32>>> {
        Ok(self.mean.to_vec2()?)
    }

    fn log_probability(&self, actions: &[&Vec<f32>]) -> Result<Tensor> {
        let values = actions.iter().flat_map(|action| action.iter().copied());
        let actions = Tensor::from_iter(values, &Device::Cpu)?.reshape(self.mean.shape())?;
        let distance = ((actions - &self.mean)? / self.log_deviation.exp()?)?;
        Ok((distance.sqr()?.affine(-0.5, -0.5 * TAU.ln())? - &self.log_deviation)?.sum(1)?)
    }

    fn entropy(&self) -> Result<Tensor> {
        Ok((&self.log_deviation + 0.5 * (TAU * E).ln())?.sum(1)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seed::{self, Purpose};

    /// Has no state: its three parameters make the distribution.
    struct Bandit<Kind>(Var, fn(Tensor) -> Result<Kind>);

    impl<Kind: Distribution> ActorCritic for Bandit<Kind> {
        type Observation = ();
        type Distribution = Kind;

        fn policy(&self, observations: &[&()]) -> Result<Kind> {
            self.1(self.0.broadcast_left(observations.len())?.contiguous()?)
        }

        fn value(&self, observations: &[&()]) -> Result<Tensor> {
            Ok(Tensor::from_iter(observations.iter().map(|_| 0f32), &Device::Cpu)?)
        }

        fn variables(&self) -> Vec<Var> {
            vec![self.0.clone()]
        }
    }

    fn learn<Kind: Distribution>(
        kind: fn(Tensor) -> Result<Kind>,
        pay: fn(&Kind::Action) -> f32,
    ) -> Kind::Action {
        let agent = Bandit(Var::new(&[0f32; 3], &Device::Cpu).unwrap(), kind);
        let mut ppo = Ppo::new(&agent, Settings { learning_rate: 0.02, ..Settings::default() }).unwrap();
        let random = &mut seed::random(1, Purpose::Training);
        for _ in 0..40 {
            let actions = agent.policy(&[&(); 128]).unwrap().sample(random).unwrap();
            let pull = |action| vec![Step { observation: (), reward: pay(&action), action }];
            ppo.update(&agent, &actions.into_iter().map(pull).collect::<Vec<_>>(), random).unwrap();
        }
        agent.policy(&[&()]).unwrap().mode().unwrap().remove(0)
    }

    #[test]
    fn a_categorical_policy_finds_the_best_choice_that_is_not_masked() {
        let masked = |logits: Tensor| {
            Categorical::new(
                &logits.broadcast_add(&Tensor::new(&[0.0, 0.0, Categorical::MASKED], &Device::Cpu)?)?,
            )
        };
        assert_eq!(learn(masked, |&action| action as f32), 1);
    }

    #[test]
    fn a_gaussian_policy_finds_the_peak() {
        let gaussian = |mean| Gaussian::new(mean, &Tensor::new(-1f32, &Device::Cpu)?);
        let action = learn(gaussian, |action| -action.iter().map(|value| (value - 1.0).powi(2)).sum::<f32>());
        assert!(action.iter().all(|value| (value - 1.0).abs() < 0.25), "{action:?}");
    }

    #[test]
    fn a_late_reward_is_credited_to_earlier_steps() {
        let settings = Settings { discount: 0.5, trace_decay: 0.5, ..Settings::default() };
        assert_eq!(settings.advantages(&[0.0, 8.0], &[1.0, 4.0]), [2.0, 4.0]);
    }
}
