//! `scripts/train placement`: covey's policy, and the baselines that learn.

use anyhow::Result;
use covey_shared::models::{Advisor, Task};
use covey_shared::placement::policy::by_rule;
use covey_shared::placement::policy::features::{Row, WIDTH};
use rand::RngExt;

use super::comparison::{self, ask, percent, run};
use super::learning::attentive::Attentive;
use super::learning::flat::{Flat, Kind};
use super::learning::{self, Course, Learner};
use super::records;
use super::scenario::{Episode, Scenario};
use crate::Training;
use crate::network::attention::{self, Attention};
use crate::network::int8::Int8Mlp;
use crate::reinforcement::ppo::Settings;
use crate::report::estimates;
use crate::seed::{self, Purpose, Random};

/// As many as the model is ever shown at once.
const MOST_GATEWAYS: usize = 20;
const CALIBRATION_EPISODES: usize = 30;
const VALIDATION_EPISODES: usize = 100;
/// The rows of each check vector. tract picks other kernels for many rows than for few.
const CHECK_SIZES: [usize; 5] = [1, 2, 5, 15, 40];

/// With the paper's discount of 0.98, the noise of later arrivals drowns what a choice of gateway can gain.
fn course(learning_rate: f64, updates: usize) -> Course {
    let settings =
        Settings { learning_rate, discount: 0.4, trace_decay: 1.0, epochs: 2, ..Settings::default() };
    Course { settings, updates, episodes: 16 }
}

pub fn train(training: &Training) -> Result<()> {
    if !training.records.is_empty() {
        return train_covey(training, &records::fit(training.records)?, &course(4e-3, 100));
    }
    train_covey(training, &Scenario::default(), &course(4e-3, 200))?;
    for kind in Kind::ALL {
        let random = &mut seed::random(training.seed, Purpose::Training);
        let agent = Flat::new(kind, random)?;
        let draw = |random: &mut Random| (Scenario::default().draw(random), false);
        teach(training, kind.name(), &agent, &course(2e-3, 200), &draw, random)?;
        agent.save(training.folder)?;
    }
    Ok(())
}

fn teach(
    training: &Training,
    name: &str,
    agent: &impl Learner,
    course: &Course,
    draw: &dyn Fn(&mut Random) -> (Episode, bool),
    random: &mut Random,
) -> Result<()> {
    let Course { updates, episodes, .. } = course;
    (training.progress)(format!(
        "{name}: {updates} updates of {episodes} episodes, from seed {}",
        training.seed
    ));
    learning::train(agent, course, draw, random, &|update, ratio| {
        (training.progress)(format!(
            "update {update:3}/{updates}: {ratio:.3} of greedy's latency, while exploring"
        ));
    })
}

/// Half of the episodes are of `home`. The rest vary widely, so that the model is of use when a site changes.
fn train_covey(training: &Training, home: &Scenario, course: &Course) -> Result<()> {
    let gateways = home.gateways.min(MOST_GATEWAYS);
    let smaller =
        Scenario { gateways, rate: home.rate * gateways as f64 / home.gateways as f64, ..home.clone() };
    let draw = |random: &mut Random| {
        let episode = if random.random_bool(0.5) {
            smaller.draw(random)
        } else {
            Scenario::varied(random).draw(random)
        };
        (episode, random.random_bool(0.75))
    };
    let random = &mut seed::random(training.seed, Purpose::Training);
    let agent = Attentive::new(random)?;
    teach(training, "covey", &agent, course, &draw, random)?;

    let mut rows = Vec::new();
    for _ in 0..CALIBRATION_EPISODES {
        let (episode, fetches_ahead) = draw(random);
        run(&episode, fetches_ahead, |question| {
            by_rule(&question.work, &question.candidates).map_or(0, |choice| {
                rows.extend(choice.rows);
                choice.index
            })
        });
    }
    let float = agent.to_float()?;
    let int8 = Attention(Int8Mlp::quantise(&float.0, &rows));

    validate(training, &smaller, [("float", Advisor::new(float)), ("int8", Advisor::new(int8.clone()))]);
    attention::ship(&int8, Task::Placement, &check_sets(&rows), training.folder)
}

fn validate(training: &Training, scenario: &Scenario, models: [(&str, Advisor); 2]) {
    let random = &mut seed::random(training.seed, Purpose::Validation);
    let episodes = comparison::draw(scenario, VALIDATION_EPISODES, random);
    let runs = |advisor: &Advisor| -> Vec<_> {
        episodes
            .iter()
            .map(|episode| run(episode, true, |question| ask(advisor, question)).metrics())
            .collect()
    };
    let rule = runs(&Advisor::rules_only());
    for (name, advisor) in models {
        let runs = runs(&advisor);
        let (latency, gain) = (estimates(&runs)[0].1, percent(comparison::gain(&runs, &rule)));
        (training.progress)(format!("{name:5}: mean latency {latency} s, {gain} under the plain rule"));
    }
}

/// Rows as met in training, in two decimals to keep the file short, and both ends of the range.
fn check_sets(rows: &[Row]) -> Vec<Vec<Row>> {
    let short = |row: &Row| row.map(|value| (value * 100.0).round() / 100.0);
    let stretches = rows.chunks(rows.len().div_ceil(CHECK_SIZES.len()));
    let sets = stretches.zip(CHECK_SIZES).map(|(rows, size)| rows.iter().take(size).map(short).collect());
    sets.chain([vec![[0.0; WIDTH], [1.0; WIDTH]]]).collect()
}
