//! The site simulator: the real core of many gateways, in virtual time. A seed reproduces a run.
//!
//! The brokers, engines and disks are models. [`World::run`] checks the safety rules after every step.

mod checks;
mod engine;
mod faults;
mod gateway;
mod jobs;
mod operator;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use covey_shared::digest::Digest;
use covey_shared::gateway::Input;
use covey_shared::names::ContainerId;
use covey_shared::pods::Step;
use covey_shared::spec::Blob;
use covey_shared::trust::{Identity, PublicKey, Site, Token};
use covey_shared::wire::{Audience, Dossier, Message};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha20Rng;

pub use self::faults::{Faults, Sabotage};
use self::gateway::Node;
pub use self::operator::{Behaviour, Blueprint};

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

enum Event {
    Packet {
        from: PublicKey,
        to: usize,
        bytes: Vec<u8>,
    },
    /// For the agent that was started `life`-th on a gateway. It dies with that agent.
    Agent {
        node: usize,
        life: u64,
        what: AgentEvent,
    },
    /// The application in a container gets ready, or crashes.
    Application {
        node: usize,
        container: ContainerId,
        run: u64,
    },
    Boot(usize),
    Fault,
    Job(jobs::JobEvent),
    /// The operator sends it again until a gateway has it.
    Offer(Box<Dossier>),
}

enum AgentEvent {
    Input(Input),
    Tick,
    Saved,
    Connect,
    Step(Box<Step>),
    Fetch { blob: Blob, from: Option<PublicKey>, tries: u32 },
    Load(String),
    Job(Box<covey_shared::jobs::Action>),
}

pub struct World {
    pub faults: Faults,
    pub sabotage: Option<Sabotage>,
    /// So many replicas of `web` must be ready at every moment.
    pub floor: usize,
    /// Plans arrive with every gateway cleared, as rival proposers could leave them. Only the gate is left.
    pub rivals: bool,
    /// How often each blob has crossed the uplink.
    pub downloads: BTreeMap<Digest, u32>,
    /// Messages other than beats, and writes to disk.
    pub activity: u64,
    now: Duration,
    rng: ChaCha20Rng,
    queue: BTreeMap<(Duration, u64), Event>,
    scheduled: u64,
    site: Site,
    operator: Identity,
    nodes: Vec<Node>,
    jobs: jobs::Jobs,
    /// Links that drop everything, from the first gateway to the second.
    cuts: BTreeSet<(usize, usize)>,
    broker_is_up: bool,
    /// Raised each time the service with data starts. Each start must find what the last one wrote.
    latest_data: u64,
    /// The diff IDs of each image that a release has named, by its tag.
    images: BTreeMap<String, (Behaviour, Vec<Digest>)>,
}

impl World {
    pub fn new(seed: u64, gateways: usize) -> Result<Self> {
        let mut rng = ChaCha20Rng::seed_from_u64(seed);
        let operator = Identity::generate(&mut rng);
        let site = Site::found("simulated".parse()?, Vec::new(), &operator, &mut rng)?;
        let token = Token::issue(&site, &operator, gateways as u32, &mut rng);
        let nodes = (0..gateways).map(|number| Node::new(number, &token, &mut rng)).collect::<Result<_>>()?;
        let mut world = Self {
            faults: Faults::default(),
            sabotage: None,
            floor: 0,
            rivals: false,
            downloads: BTreeMap::new(),
            activity: 0,
            now: Duration::ZERO,
            rng,
            queue: BTreeMap::new(),
            scheduled: 0,
            site,
            operator,
            nodes,
            jobs: jobs::Jobs::default(),
            cuts: BTreeSet::new(),
            broker_is_up: true,
            latest_data: 0,
            images: BTreeMap::new(),
        };
        (0..gateways).for_each(|node| world.within(0..500, Event::Boot(node)));
        world.within(0..1, Event::Fault);
        world.run(seconds(3))?;
        Ok(world)
    }

    pub fn run(&mut self, length: Duration) -> Result<()> {
        let end = self.now + length;
        while let Some(next) = self.queue.first_entry().filter(|next| next.key().0 <= end) {
            let ((now, _), event) = next.remove_entry();
            self.now = now;
            self.happen(event).and_then(|()| self.check_safety()).with_context(|| format!("at {now:.3?}"))?;
        }
        self.now = end;
        Ok(())
    }

    /// Runs for a random time, in milliseconds.
    pub fn run_for(&mut self, span: std::ops::Range<u64>) -> Result<()> {
        let length = Duration::from_millis(self.rng.random_range(span));
        self.run(length)
    }

    pub fn pick(&mut self, count: usize) -> usize {
        self.rng.random_range(0..count)
    }

    fn happen(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Packet { from, to, bytes } => {
                let mut message = postcard::from_bytes(&bytes)?;
                if self.nodes[to].is_connected() && self.tamper(&mut message, to) {
                    self.feed(to, vec![Input::Message { from, message }])?;
                }
            }
            Event::Agent { node, life, what } if self.nodes[node].is_in_life(life) => {
                self.in_agent(node, what)?
            }
            Event::Agent { .. } => {}
            Event::Application { node, container, run } => self.in_container(node, &container, run)?,
            Event::Boot(node) => self.boot(node)?,
            Event::Job(event) => self.with_jobs(event)?,
            Event::Fault => self.strike()?,
            Event::Offer(dossier) => self.offer(*dossier)?,
        }
        Ok(())
    }

    fn at(&mut self, time: Duration, event: Event) {
        self.scheduled += 1;
        self.queue.insert((time, self.scheduled), event);
    }

    fn within(&mut self, milliseconds: std::ops::Range<u64>, event: Event) {
        let delay = Duration::from_millis(self.rng.random_range(milliseconds));
        self.at(self.now + delay, event);
    }

    /// `sender` is `None` for the operator.
    fn publish(&mut self, sender: Option<usize>, audience: Audience, message: &Message) -> Result<()> {
        let from = sender.map_or(self.operator.public(), |sender| self.nodes[sender].id());
        let bytes = postcard::to_allocvec(message)?;
        self.overhear(from, audience, message)?;
        self.activity += u64::from(!matches!(message, Message::Beat(_)));
        for to in 0..self.nodes.len() {
            let is_addressed = match audience {
                Audience::All => sender != Some(to),
                Audience::Watchers => self.nodes[to].watches(&from),
                Audience::One(reader) => reader == self.nodes[to].id(),
            };
            if is_addressed
                && self.broker_is_up
                && !sender.is_some_and(|sender| self.cuts.contains(&(sender, to)))
            {
                for delay in self.fates() {
                    self.within(delay, Event::Packet { from, to, bytes: bytes.clone() });
                }
            }
        }
        Ok(())
    }
}
