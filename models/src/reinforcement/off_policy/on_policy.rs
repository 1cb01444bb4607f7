//! PPO on the same environments and budgets as the other learners.

use anyhow::Result;
use candle_core::{Tensor, Var};

use super::gaussian::Normal;
use super::{Budget, DISCOUNT, Environment, Shape, Watcher, stack};
use crate::network::Mlp;
use crate::network::train::Perceptron;
use crate::reinforcement::ppo::{ActorCritic, Distribution, Gaussian, Ppo, Settings, Step};
use crate::seed::Random;

/// The budget's updates that make one round of collecting and learning.
const ROUND: usize = 50;

struct Agent {
    actor: Perceptron,
    critic: Perceptron,
}

impl ActorCritic for Agent {
    type Observation = Vec<f32>;
    type Distribution = Gaussian;

    fn policy(&self, states: &[&Vec<f32>]) -> Result<Gaussian> {
        let Normal { mean, log_deviation } = Normal::of(&self.actor, &stack(states.iter().copied())?)?;
        Gaussian::new(mean, &log_deviation)
    }

    fn value(&self, states: &[&Vec<f32>]) -> Result<Tensor> {
        Ok(self.critic.forward(&stack(states.iter().copied())?.affine(2.0, -1.0)?)?.squeeze(1)?)
    }

    fn variables(&self) -> Vec<Var> {
        [self.actor.variables(), self.critic.variables()].concat()
    }
}

impl Agent {
    fn play(&self, environment: &mut dyn Environment, random: &mut Random) -> Result<Vec<Step<Self>>> {
        let (mut steps, mut state) = (Vec::new(), Some(environment.reset(random)));
        while let Some(observation) = state {
            let action = self.policy(&[&observation])?.sample(random)?.remove(0);
            let (reward, next) = environment.step(&action.iter().map(|raw| raw.tanh()).collect::<Vec<_>>());
            steps.push(Step { observation, action, reward });
            state = next;
        }
        Ok(steps)
    }
}

pub fn learn(
    environment: &mut dyn Environment,
    shape: Shape,
    budget: &Budget,
    random: &mut Random,
    watch: Watcher,
) -> Result<Mlp> {
    let actor = shape.network(shape.states, 2 * shape.actions, random)?;
    let agent = Agent { actor, critic: shape.network(shape.states, 1, random)? };
    // Each step is then learned from as often as in a replay buffer.
    let epochs = (budget.batch / budget.steps).max(1);
    let settings = Settings { discount: DISCOUNT as f32, epochs, batch: budget.batch, ..Settings::default() };
    let mut ppo = Ppo::new(&agent, settings)?;
    let (mut trajectories, mut steps) = (Vec::new(), 0);
    for update in 1..=budget.updates {
        while steps < update * budget.steps {
            steps += trajectories.push_mut(agent.play(environment, random)?).len();
        }
        if update.is_multiple_of(ROUND) {
            ppo.settings.learning_rate = budget.learning_rate_at(update);
            ppo.update(&agent, &std::mem::take(&mut trajectories), random)?;
        }
        if budget.is_checkpoint(update) {
            watch(update, &shape.policy(&agent.actor)?)?;
        }
    }
    shape.policy(&agent.actor)
}
