//! A kind of site and of work, from which episodes are drawn.

use std::ops::Range;
use std::rc::Rc;

use covey_shared::units::{Bytes, Millicores, Resources};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_distr::Exp1;

use super::catalogue::{Catalogue, Images};
use crate::seed::Random;
use crate::traces::tasks;

/// The frequency of a gateway of speed 1.
pub const REFERENCE_GHZ: f64 = 25.0;
/// Bytes a second.
pub const MBIT: f64 = 125_000.0;
pub const GB: f64 = 1e9;

#[derive(Clone, Debug)]
pub enum Spread {
    Uniform(Range<f64>),
    /// One of these values.
    Seen(Vec<f64>),
}

impl Spread {
    pub fn fixed(value: f64) -> Self {
        Self::Seen(vec![value])
    }

    /// Uniform, within `share` of `mean` on either side.
    pub fn around(mean: f64, share: f64) -> Self {
        Self::Uniform(mean * (1.0 - share)..mean * (1.0 + share))
    }

    pub fn draw(&self, random: &mut Random) -> f64 {
        match self {
            Self::Uniform(range) => random.random_range(range.clone()),
            Self::Seen(values) => values.choose(random).copied().unwrap_or(0.0),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Physics {
    /// Input arrives by radio (Eq. 1), and tasks do not slow each other (Eq. 4).
    Paper,
    /// Input crosses the gateway's link, and tasks run slower on a crowded gateway.
    /// Downloads take `download_stretch` times as long as the link's rate promises.
    Wired { download_stretch: f64 },
}

/// Amounts are in cores, bytes and seconds.
#[derive(Clone)]
pub struct Scenario {
    pub physics: Physics,
    pub gateways: usize,
    pub cores: Spread,
    pub memory: Spread,
    /// The share of a gateway that services take.
    pub background: Spread,
    pub speed: Spread,
    pub link: Spread,
    pub disk: f64,
    /// How many images each gateway starts with.
    pub cached: usize,
    /// How long each gateway is away, one after another from the start.
    pub upgrade: Option<f64>,
    pub images: Images,
    pub tasks: usize,
    pub rate: f64,
    pub task_cores: Spread,
    pub task_memory: Spread,
    pub input: Spread,
    pub duration: Spread,
    /// A task's true duration over its declared one.
    pub stretch: Spread,
    /// In place of the drawn arrivals, durations and demands.
    pub trace: Option<Rc<[tasks::Task]>>,
}

pub struct Episode {
    pub physics: Physics,
    /// In the order of their upgrades.
    pub gateways: Vec<Gateway>,
    pub upgrade: Option<f64>,
    pub catalogue: Catalogue,
    /// In order of arrival.
    pub tasks: Vec<Task>,
    /// Of the square on which gateways and tasks lie, in metres.
    pub side: f64,
}

pub struct Gateway {
    pub capacity: Resources,
    pub background: Resources,
    pub speed: f64,
    pub link: f64,
    pub disk: f64,
    pub place: [f64; 2],
    pub cached: Vec<usize>,
}

pub struct Task {
    pub arrival: f64,
    pub image: usize,
    pub demand: Resources,
    /// As declared, at speed 1.
    pub duration: f64,
    pub stretch: f64,
    pub input: f64,
    pub place: [f64; 2],
}

impl Default for Scenario {
    /// The paper's, with enough tasks to last one round of upgrades.
    fn default() -> Self {
        Self {
            physics: Physics::Paper,
            gateways: 15,
            cores: Spread::Uniform(80.0..120.0),
            memory: Spread::Uniform(70.0 * GB..130.0 * GB),
            background: Spread::fixed(0.0),
            speed: Spread::around(1.0, 0.4),
            link: Spread::around(150.0 * MBIT, 1.0 / 3.0),
            disk: 20.0 * GB,
            cached: 5,
            upgrade: Some(60.0),
            images: Images::Drawn { count: 155, size: Spread::Uniform(0.3 * GB..1.5 * GB) },
            tasks: 450,
            rate: 0.5,
            task_cores: Spread::around(3.93, 0.75),
            task_memory: Spread::around(4.21 * GB, 0.75),
            input: Spread::Uniform(1e4..1e7),
            duration: Spread::around(10.0, 0.5),
            stretch: Spread::fixed(1.0),
            trace: None,
        }
    }
}

impl Scenario {
    /// A site of small boards on a wired network, or the paper's with its settings changed.
    pub fn varied(random: &mut Random) -> Self {
        let mut log_uniform = |low: f64, high: f64| random.random_range(low.ln()..high.ln()).exp();
        let gateways = log_uniform(3.0, 21.0) as usize;
        let (duration, size) = (log_uniform(3.0, 60.0), log_uniform(0.05 * GB, GB));
        let paper = Self {
            gateways,
            speed: Spread::around(1.0, log_uniform(0.05, 0.6)),
            link: Spread::around(log_uniform(60.0, 600.0) * MBIT, 1.0 / 3.0),
            upgrade: Some(log_uniform(40.0, 180.0)),
            images: Images::Drawn {
                count: log_uniform(10.0, 200.0) as usize,
                size: Spread::around(size, 0.9),
            },
            tasks: 300,
            rate: gateways as f64 * log_uniform(0.1, 0.6) / duration,
            duration: Spread::around(duration, 0.9),
            ..Self::default()
        };
        let cores = log_uniform(0.1, 1.0);
        let paper = Self { upgrade: paper.upgrade.filter(|_| random.random_bool(0.7)), ..paper };
        if random.random_bool(0.4) {
            return paper;
        }
        Self {
            physics: Physics::Wired { download_stretch: 1.0 },
            cores: Spread::fixed(4.0),
            memory: Spread::Seen(vec![2.0 * GB, 4.0 * GB, 8.0 * GB]),
            background: Spread::Uniform(0.0..0.5),
            task_cores: Spread::around(cores, 0.75),
            task_memory: Spread::around(0.4 * cores * GB, 0.75),
            stretch: Spread::around(1.0, 0.3),
            ..paper
        }
    }

    pub fn draw(&self, random: &mut Random) -> Episode {
        let side = 100.0 * (self.gateways as f64 / 15.0).sqrt();
        let catalogue = self.images.draw(random);
        let gateways: Vec<_> = (0..self.gateways).map(|_| self.gateway(&catalogue, side, random)).collect();

        let mut arrival = 0.0;
        let task = |_| {
            arrival += random.sample::<f64, _>(Exp1) / self.rate;
            Task {
                arrival,
                image: catalogue.request(random),
                demand: resources(self.task_cores.draw(random), self.task_memory.draw(random)),
                duration: self.duration.draw(random),
                stretch: self.stretch.draw(random),
                input: self.input.draw(random),
                place: place(side, random),
            }
        };
        let mut tasks: Vec<_> = (0..self.tasks).map(task).collect();
        if let Some(trace) = &self.trace {
            super::replay::overlay(&mut tasks, trace, self.rate, random);
        }
        // A task that fitted nowhere would wait for ever.
        let room = gateways[0].capacity - gateways[0].background;
        tasks.iter_mut().for_each(|task| task.demand = task.demand - (task.demand - room));
        Episode { physics: self.physics, gateways, upgrade: self.upgrade, catalogue, tasks, side }
    }

    fn gateway(&self, catalogue: &Catalogue, side: f64, random: &mut Random) -> Gateway {
        let [cores, memory, background] =
            [&self.cores, &self.memory, &self.background].map(|spread| spread.draw(random));
        Gateway {
            capacity: resources(cores, memory),
            background: resources(cores * background, memory * background),
            speed: self.speed.draw(random),
            link: self.link.draw(random),
            disk: self.disk,
            place: place(side, random),
            cached: catalogue.distinct(self.cached, random),
        }
    }
}

pub fn resources(cores: f64, memory: f64) -> Resources {
    Resources { cpu: Millicores((cores * 1000.0) as u32), memory: Bytes(memory as u64) }
}

fn place(side: f64, random: &mut Random) -> [f64; 2] {
    [(); 2].map(|()| random.random_range(0.0..side))
}
