//! Trains covey's policy with SAC, one wave to a step, on sites of many kinds.

use anyhow::Result;
use covey_shared::models::Advisor;
use covey_shared::rollout::policy::{INPUTS, INTERRUPTION_COST, OUTPUTS, Row, SECOND_COST, Situation};
use rand::RngExt;

use super::scenario::{Mechanics, Scenario};
use super::site::{Method, Site};
use super::workload::Workload;
use super::{lecu, policy, records};
use crate::Training;
use crate::network::int8::Int8Mlp;
use crate::network::{self, Mlp};
use crate::reinforcement::off_policy::{self, Algorithm, Budget, Environment};
use crate::seed::{self, Purpose, Random};

/// The paper's cloud is free. On a real site that task waits, or crosses a metered link.
const OFFLOAD_COST: f64 = 0.02;
pub const MOST_GATEWAYS: usize = 40;
const BUDGET: Budget =
    Budget { hidden: [64, 48], updates: 80_000, batch: 128, steps: 6, learning_rate: 2e-3, checkpoints: 10 };
/// Jobs may be pinned to their gateways. The model has to notice, or it would wait for them for nothing.
const UNSTEERED: f64 = 0.1;
const VALIDATION_EPISODES: usize = 400;
const CALIBRATION_ROWS: usize = 4000;
const CHECK_ROWS: usize = 20;

pub fn train(&Training { seed, folder, progress, records }: &Training) -> Result<()> {
    let mut own = if records.is_empty() { Scenario::default() } else { records::fit(records)? };
    // The model reads ratios, so a part of a large site teaches it as much, and sooner.
    own.gateways = own.gateways.min(MOST_GATEWAYS);
    let draining = Scenario { mechanics: Mechanics::DRAINING, ..Scenario::default() };
    progress(format!("rollout: seed {seed}; validating on {own}"));
    let random = &mut seed::random(seed, Purpose::Training);
    let sites = validation(&own, Method::COVEY, seed);
    let mut waves = Waves::new(|random| lesson(&own, random));
    let float = off_policy::learn(Algorithm::Sac, &mut waves, &BUDGET, random, &mut |update, policy| {
        progress(format!(
            "update {update:6}/{}: {}",
            BUDGET.updates,
            describe(&sites, &Advisor::new(policy.clone()))
        ));
        Ok(())
    })?;

    let states = waves.states(&float, random);
    let int8 = Int8Mlp::quantise(&float, &states);
    progress(format!("rule:  {}", describe(&sites, &Advisor::rules_only())));
    progress(format!("float: {}", describe(&sites, &Advisor::new(float))));
    progress(format!("int8:  {}", describe(&sites, &Advisor::new(int8.clone()))));
    let check_inputs = [&[vec![0.0; INPUTS], vec![1.0; INPUTS]], &states[..CHECK_ROWS]].concat();
    network::ship(&int8, "rollout", &check_inputs, folder)?;

    if records.is_empty() {
        for scenario in [&own, &draining] {
            let random = &mut seed::random(seed, Purpose::Training);
            lecu::ship(scenario, &validation(scenario, Method::PAPER, seed), folder, random, progress)?;
        }
    }
    Ok(())
}

pub fn validation(scenario: &Scenario, method: Method, seed: u64) -> Vec<Site> {
    let random = &mut seed::random(seed, Purpose::Validation);
    (0..VALIDATION_EPISODES)
        .map(|_| Site::new(&scenario.draw(&Workload::default(), random), method))
        .collect()
}

/// The mean total cost and offloads.
pub fn validate(sites: &[Site], advisor: &Advisor) -> (f64, f64) {
    let share = (sites.len() as f64).recip();
    sites.iter().cloned().fold((0.0, 0.0), |(cost, offloaded), mut site| {
        policy::covey(&mut site, advisor);
        (cost + share * site.cost(), offloaded + share * f64::from(site.offloaded))
    })
}

fn describe(sites: &[Site], advisor: &Advisor) -> String {
    let (cost, offloaded) = validate(sites, advisor);
    format!("total cost {cost:.2}, {offloaded:.1} tasks offloaded")
}

/// Half of the episodes are of the site in question. Most have heavy tails and bursts, as real jobs do.
fn lesson(own: &Scenario, random: &mut Random) -> (Scenario, Method) {
    let mut scenario = if random.random_bool(0.5) { own.clone() } else { any_site(random) };
    scenario.tails = random.random_bool(0.6).then(|| [(); 2].map(|()| random.random_range(0.8..2.2)));
    (scenario, if random.random_bool(UNSTEERED) { Method::PAPER } else { Method::COVEY })
}

/// Half follow the paper's mechanics and half the agent's. Gateways hold from 2 to 40 tasks.
fn any_site(random: &mut Random) -> Scenario {
    let mut spread = |low: f64, high: f64| random.random_range(low.ln()..high.ln()).exp();
    let (gateways, task_seconds) = (spread(2.0, MOST_GATEWAYS as f64 + 1.0) as usize, spread(3.0, 100.0));
    let (task_cores, layer_scale) = (spread(2.5, 40.0), spread(0.3, 3.0));
    let agent = Mechanics { grace: spread(3.0, 90.0), settle: spread(1.0, 40.0), ..Mechanics::DRAINING };
    let usual = Scenario::default();
    let mut sometimes = |chance| random.random_bool(chance);
    Scenario {
        gateways,
        task_seconds,
        task_cores,
        layer_scale,
        load: 0.02..=0.8,
        speed: if sometimes(0.3) { 1.0..=1.0 } else { usual.speed.clone() },
        declared: if sometimes(0.2) { 0.5 } else { 1.0 },
        evicted: if sometimes(0.3) { 0.3 } else { 0.0 },
        mechanics: if sometimes(0.5) { agent } else { Mechanics::PAPER },
        most: if sometimes(0.2) { random.random_range(1..=gateways) } else { gateways },
        ..usual
    }
}

/// An episode is one rollout.
pub struct Waves<Draw> {
    draw: Draw,
    /// The site, what it faces, and the unit of its rewards.
    current: Option<(Site, Situation, f64)>,
}

impl<Draw: Fn(&mut Random) -> (Scenario, Method)> Waves<Draw> {
    pub fn new(draw: Draw) -> Self {
        Self { draw, current: None }
    }

    /// Those that `policy` meets.
    fn states(&mut self, policy: &Mlp, random: &mut Random) -> Vec<Vec<f32>> {
        let (mut states, mut next) = (Vec::new(), None);
        while states.len() < CALIBRATION_ROWS {
            let state = states.push_mut(next.unwrap_or_else(|| self.reset(random)));
            next = self.step(&policy.run(state).into_iter().map(f32::tanh).collect::<Vec<_>>()).1;
        }
        states
    }
}

/// Runs the waves that need no model, up to the next that does.
fn next_choice(site: &mut Site) -> Option<Situation> {
    loop {
        let (waiting, (candidates, rest)) = (site.waiting(), site.view());
        let situation = Situation::new(&candidates, &rest, site.most() as u32);
        match situation.unhindered() {
            None => return Some(situation),
            Some(wave) if wave.is_empty() => return None,
            Some(wave) => site.wave(wave.into_iter().map(|at| waiting[at])),
        }
    }
}

/// What has been spent, and what finishing at once would add. Rewards are its fall, which leaves the best
/// policy unchanged and credits each wave with what it saved.
fn outlook(site: &Site, situation: Option<&Situation>) -> f64 {
    let finishing = situation.map_or(0.0, Situation::cost_at_once);
    site.cost() + OFFLOAD_COST * f64::from(site.offloaded) + f64::from(finishing)
}

/// The size of a rollout's costs, so that large sites and slow updates do not drown the others.
fn unit(site: &Site, situation: &Situation) -> f64 {
    let jobs: f32 = situation.rows().iter().map(|row| row.jobs).sum();
    let downtime = situation.rows().iter().map(Row::downtime).fold(0.0, f32::max);
    let arrivals = f64::from(jobs * downtime) / site.episode.scenario.task_seconds;
    let waves = situation.rows().len().div_ceil(site.most()) as f32;
    f64::from(SECOND_COST * downtime * waves + INTERRUPTION_COST * jobs) + OFFLOAD_COST * arrivals
}

impl<Draw: Fn(&mut Random) -> (Scenario, Method)> Environment for Waves<Draw> {
    fn widths(&self) -> (usize, usize) {
        (INPUTS, OUTPUTS)
    }

    fn reset(&mut self, random: &mut Random) -> Vec<f32> {
        loop {
            let (scenario, method) = (self.draw)(random);
            let mut site = Site::new(&scenario.draw(&Workload::default(), random), method);
            if let Some(situation) = next_choice(&mut site) {
                let (state, unit) = (situation.summary().into(), unit(&site, &situation));
                self.current = Some((site, situation, unit));
                return state;
            }
        }
    }

    fn step(&mut self, action: &[f32]) -> (f32, Option<Vec<f32>>) {
        let Some((mut site, situation, unit)) = self.current.take() else { return (0.0, None) };
        let (before, waiting) = (outlook(&site, Some(&situation)), site.waiting());
        site.wave(
            situation.by_action(std::array::from_fn(|at| action[at])).into_iter().map(|at| waiting[at]),
        );
        let next = next_choice(&mut site);
        let reward = (before - outlook(&site, next.as_ref())) / unit;
        let state = next.as_ref().map(|next| next.summary().into());
        self.current = next.map(|next| (site, next, unit));
        (reward as f32, state)
    }
}
