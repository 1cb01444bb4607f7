//! The paper's stream of pods. Sizes and times are those of its authors' simulator.

use covey_shared::slack::peer::UNIT;
use covey_shared::units::{Bytes, Millicores, Resources};
use rand::RngExt;

use crate::seed::Random;

/// The length of the paper's runs.
pub const STEPS: u32 = 12_000;

/// CPU and memory, in the paper's units.
type Size = (u32, u32);

/// A demand, and the part of it that a rigid pod leaves unused. Those of a class are equally likely.
type Profile = (Size, Size);

const SMALL: &[Profile] = &[((1, 1), (0, 0)), ((1, 2), (0, 0)), ((2, 1), (0, 0)), ((2, 2), (0, 0))];
#[rustfmt::skip]
const MEDIUM: &[Profile] = &[
    ((4, 4), (1, 1)), ((4, 4), (1, 2)), ((4, 4), (2, 1)),
    ((4, 6), (1, 2)), ((4, 6), (2, 1)), ((4, 6), (2, 2)),
    ((6, 4), (1, 2)), ((6, 4), (2, 1)), ((6, 4), (2, 2)),
    ((6, 6), (1, 2)), ((6, 6), (2, 1)), ((6, 6), (2, 2)),
];
#[rustfmt::skip]
const LARGE: &[Profile] = &[
    ((8, 8), (4, 4)),
    ((8, 16), (4, 4)), ((8, 16), (4, 6)),
    ((16, 8), (4, 4)), ((16, 8), (6, 4)),
    ((16, 16), (4, 6)), ((16, 16), (6, 4)), ((16, 16), (6, 6)),
];

pub const fn resources((cpu, memory): Size) -> Resources {
    Resources { cpu: Millicores(cpu * UNIT.cpu.0), memory: Bytes(memory as u64 * UNIT.memory.0) }
}

#[derive(Clone, Copy, Debug)]
pub struct Pod {
    pub elastic: bool,
    /// Includes the slack.
    pub demand: Resources,
    pub slack: Resources,
    pub arrives: u32,
    pub steps: u32,
}

impl Pod {
    fn draw(arrives: u32, random: &mut Random) -> Self {
        let (profiles, steps, elastic_share) = match random.random_range(0..5) {
            0 | 1 => (SMALL, 60..=120, 0.5),
            2 | 3 => (MEDIUM, 100..=200, 0.5),
            _ => (LARGE, 150..=300, 0.0),
        };
        let (demand, slack) = profiles[random.random_range(0..profiles.len())];
        let elastic = random.random_bool(elastic_share);
        let slack = if elastic { Resources::default() } else { resources(slack) };
        Self { elastic, demand: resources(demand), slack, arrives, steps: random.random_range(steps) }
    }

    /// The last step at which it can start and still be satisfied.
    pub fn start_by(&self) -> u32 {
        self.arrives + self.steps * if self.elastic { 3 } else { 1 } / 10
    }
}

pub struct Episode {
    /// In order of arrival.
    pub pods: Vec<Pod>,
    pub steps: u32,
    /// Seeds the dice that the scheduler throws.
    pub seed: u64,
}

impl Episode {
    /// Gaps are exponential but whole and at least 1, so rate 0.8 brings about 0.65 pods a step.
    pub fn draw(rate: f64, steps: u32, random: &mut Random) -> Self {
        let mut pods = Vec::new();
        let mut now = 0;
        while now < steps {
            pods.push(Pod::draw(now, random));
            let gap = -(1.0 - random.random::<f64>()).ln() / rate;
            now = now.saturating_add((gap.round() as u32).max(1));
        }
        Self { pods, steps, seed: random.random() }
    }
}
