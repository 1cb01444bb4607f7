//! A kind of site, and one rollout drawn from it.

use std::fmt;
use std::ops::RangeInclusive;
use std::rc::Rc;

use rand::RngExt;

use super::workload::{Layer, Task, Workload};
use crate::seed::Random;

/// A gateway of this frequency has a speed of 1.
pub const NOMINAL_GIGAHERTZ: f64 = 10.0;
/// As in the paper's testbed.
pub const GIGABYTES_PER_CORE: f64 = 2.0;
/// The site runs for this many mean task durations before the release. Its tasks repeat after twice that.
const WARM_UP: f64 = 6.0;

pub type Span = RangeInclusive<f64>;

/// Each gateway or episode draws uniformly from the spans. Rates are in megabytes a second.
#[derive(Clone, Debug, PartialEq)]
pub struct Scenario {
    pub gateways: usize,
    pub cores: Span,
    pub speed: Span,
    pub link: Span,
    pub uplink: f64,
    /// The share of all cores that tasks would take at a speed of 1.
    pub load: Span,
    /// Means, at a speed of 1.
    pub task_seconds: f64,
    pub task_cores: f64,
    /// The sigmas of log-normal durations, and of gaps between arrivals. Without them, both are exponential.
    pub tails: Option<[f64; 2]>,
    /// The share of tasks whose duration is known.
    pub declared: f64,
    /// Multiplies the size of every layer.
    pub layer_scale: f64,
    /// The chance that a gateway lacks a layer of the old version.
    pub evicted: f64,
    /// The most gateways that may switch at once.
    pub most: usize,
    pub mechanics: Mechanics,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mechanics {
    pub shared_uplink: bool,
    /// Every gateway fetches and unpacks before any switches.
    pub prefetch: bool,
    /// Seconds for which a gateway waits for its tasks.
    pub grace: f64,
    /// Seconds for the restart.
    pub settle: f64,
}

impl Mechanics {
    /// A gateway's tasks die, and then it downloads, with the whole uplink to itself.
    pub const PAPER: Self = Self { shared_uplink: false, prefetch: false, grace: 0.0, settle: 0.0 };
    pub const DRAINING: Self = Self { shared_uplink: true, prefetch: true, grace: 30.0, settle: 2.0 };
}

#[derive(Clone, Copy, Debug)]
pub struct Gateway {
    pub cores: f64,
    pub speed: f64,
    pub link: f64,
}

pub struct Episode {
    pub scenario: Scenario,
    pub gateways: Vec<Gateway>,
    pub layers: Vec<Layer>,
    /// For each gateway and layer.
    pub held: Vec<Vec<bool>>,
    pub tasks: Vec<Task>,
    /// When the new version comes out.
    pub release: f64,
}

impl Default for Scenario {
    /// The paper's figures, and ours where it gives none.
    fn default() -> Self {
        Self {
            gateways: 15,
            cores: 80.0..=120.0,
            speed: 5.0 / NOMINAL_GIGAHERTZ..=15.0 / NOMINAL_GIGAHERTZ,
            link: 75.0 / 8.0..=135.0 / 8.0,
            uplink: 100.0 / 8.0,
            load: 0.3..=0.6,
            task_seconds: 10.0,
            task_cores: 3.93,
            tails: None,
            declared: 1.0,
            layer_scale: 1.0,
            evicted: 0.0,
            most: usize::MAX,
            mechanics: Mechanics::PAPER,
        }
    }
}

impl Scenario {
    pub fn draw(&self, workload: &Workload, random: &mut Random) -> Rc<Episode> {
        let mut within = |span: &Span| random.random_range(span.clone());
        let gateway =
            |_| Gateway { cores: within(&self.cores), speed: within(&self.speed), link: within(&self.link) };
        let gateways: Vec<_> = (0..self.gateways).map(gateway).collect();
        let busy = within(&self.load) * gateways.iter().map(|gateway| gateway.cores).sum::<f64>();
        let release = WARM_UP * self.task_seconds;

        let mut layers = workload.release(random);
        layers.iter_mut().for_each(|layer| layer.megabytes *= self.layer_scale);
        let holdings =
            |_| layers.iter().map(|layer| !layer.new && !random.random_bool(self.evicted)).collect();
        let held = gateways.iter().map(holdings).collect();
        let tasks = workload.tasks(self, busy, 2.0 * release, random);
        Rc::new(Episode { scenario: self.clone(), gateways, layers, held, tasks, release })
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { gateways, load, task_seconds, mechanics, .. } = self;
        let (low, high) = (100.0 * load.start(), 100.0 * load.end());
        write!(f, "{gateways} gateways at {low:.0}% to {high:.0}% load, tasks of {task_seconds:.0} s, ")?;
        if *mechanics == Mechanics::PAPER {
            return f.write_str("the paper's cost model");
        }
        f.write_str(if mechanics.shared_uplink { "a shared uplink, " } else { "" })?;
        f.write_str(if mechanics.prefetch { "fetching ahead, " } else { "" })?;
        write!(f, "draining for up to {:.0} s, {:.0} s to settle", mechanics.grace, mechanics.settle)
    }
}
