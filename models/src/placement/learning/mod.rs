//! Trains any of the learned policies with PPO.
//!
//! Rewards are made less noisy in the same way for covey and the baselines. A trajectory is the decisions for one
//! image, since where an image lands is most of what one decision leaves to the next. And each task's latency
//! counts against its latency under `greedy` in the same episode, which no action changes.

pub mod attentive;
pub mod flat;
mod vision;

use std::f64::consts::PI;

use anyhow::Result;

use super::rules;
use super::scenario::Episode;
use super::site::{self, Question, Site, Stay};
use crate::reinforcement::ppo::{ActorCritic, Categorical, Distribution, Ppo, Settings, Step};
use crate::seed::Random;

pub trait Learner: ActorCritic<Distribution = Categorical> + Sized {
    fn observe(&self, site: &Site, question: &Question) -> Self::Observation;

    /// The index into the question's offers that an action stands for.
    fn offer(&self, _: &Question, action: usize) -> usize {
        action
    }

    /// The seconds that the policy is to keep down.
    fn cost(&self, stay: &Stay) -> f64 {
        stay.ended - stay.placed
    }
}

pub struct Course {
    pub settings: Settings,
    pub updates: usize,
    /// For each update.
    pub episodes: usize,
}

/// `draw` gives an episode, and whether its gateways fetch ahead. `progress` hears the update's number and the
/// mean of the latency over `greedy`'s since it last heard.
pub fn train(
    agent: &impl Learner,
    course: &Course,
    draw: &dyn Fn(&mut Random) -> (Episode, bool),
    random: &mut Random,
    progress: &dyn Fn(usize, f64),
) -> Result<()> {
    let mut ppo = Ppo::new(agent, course.settings)?;
    let mut ratios = Vec::new();
    for update in 1..=course.updates {
        let episodes: Vec<_> = (0..course.episodes).map(|_| draw(random)).collect();
        let trajectories = experience(agent, &episodes, course.settings.discount, &mut ratios, random)?;
        let decay = (1.0 + (PI * (update - 1) as f64 / course.updates as f64).cos()) / 2.0;
        ppo.settings.learning_rate = course.settings.learning_rate * decay;
        ppo.update(agent, &trajectories, random)?;
        if update % course.updates.div_ceil(10) == 0 {
            let count = ratios.len() as f64;
            progress(update, ratios.drain(..).sum::<f64>() / count);
        }
    }
    Ok(())
}

fn experience<Agent: Learner>(
    agent: &Agent,
    episodes: &[(Episode, bool)],
    discount: f32,
    ratios: &mut Vec<f64>,
    random: &mut Random,
) -> Result<Vec<Vec<Step<Agent>>>> {
    let start = || episodes.iter().map(|(episode, ahead)| Site::new(episode, *ahead)).collect::<Vec<_>>();
    let (mut sites, mut references) = (start(), start());
    site::play(&mut references, |_, asked| {
        Ok(asked.iter().map(|(_, q)| rules::greedy(q, random)).collect())
    })?;

    let mut steps: Vec<Vec<_>> = episodes.iter().map(|_| Vec::new()).collect();
    site::play(&mut sites, |sites, asked| {
        let observations = observe(agent, sites, asked);
        let actions = agent.policy(&observations.iter().collect::<Vec<_>>())?.sample(random)?;
        for (((at, question), observation), &action) in asked.iter().zip(observations).zip(&actions) {
            steps[*at].push((Step { observation, action, reward: 0.0 }, rules::least_latency(question)));
        }
        Ok(offers(agent, asked, actions))
    })?;

    let mut trajectories = Vec::new();
    for ((site, reference), steps) in sites.iter().zip(&references).zip(steps) {
        ratios.push(site.latencies().iter().sum::<f64>() / reference.latencies().iter().sum::<f64>());
        trajectories.extend(reward(agent, steps, site, reference, discount.into()));
    }
    Ok(trajectories)
}

/// Sorts an episode's steps by image, and gives them their rewards. Each comes with the least latency that was
/// on offer. A task's first decision answers for all that follows it, or an eviction would pass for an early end.
fn reward<Agent: Learner>(
    agent: &Agent,
    steps: Vec<(Step<Agent>, f64)>,
    site: &Site,
    reference: &Site,
    discount: f64,
) -> Vec<Vec<Step<Agent>>> {
    let (tasks, latencies) = (&site.episode.tasks, reference.latencies());
    let unit = latencies.iter().sum::<f64>() / tasks.len() as f64;
    let mut saved = vec![0.0; tasks.len()];
    reference.stays.iter().for_each(|stay| saved[stay.task] += agent.cost(stay));
    site.stays.iter().for_each(|stay| saved[stay.task] -= agent.cost(stay));

    let mut unclaimed: Vec<_> = saved.into_iter().map(Some).collect();
    let mut by_image: Vec<Vec<Step<Agent>>> =
        site.episode.catalogue.images.iter().map(|_| Vec::new()).collect();
    for ((step, least), stay) in steps.into_iter().zip(&site.stays) {
        let Some(saved) = unclaimed[stay.task].take() else { continue };
        // A step's head start on the reference is the doing of the step before, so the credit moves there.
        let (head_start, trajectory) = (latencies[stay.task] - least, &mut by_image[tasks[stay.task].image]);
        if let Some(before) = trajectory.last_mut() {
            before.reward += (discount * head_start / unit) as f32;
        }
        trajectory.push(Step { reward: ((saved - head_start) / unit) as f32, ..step });
    }
    by_image
}

/// Runs the sites to their ends, with the agent's likeliest actions.
pub fn play(agent: &impl Learner, sites: &mut [Site]) -> Result<()> {
    site::play(sites, |sites, asked| {
        let actions = agent.policy(&observe(agent, sites, asked).iter().collect::<Vec<_>>())?.mode()?;
        Ok(offers(agent, asked, actions))
    })
}

fn observe<Agent: Learner>(
    agent: &Agent,
    sites: &[Site],
    asked: &[(usize, Question)],
) -> Vec<Agent::Observation> {
    asked.iter().map(|(at, question)| agent.observe(&sites[*at], question)).collect()
}

fn offers(agent: &impl Learner, asked: &[(usize, Question)], actions: Vec<usize>) -> Vec<usize> {
    asked.iter().zip(actions).map(|((_, question), action)| agent.offer(question, action)).collect()
}
