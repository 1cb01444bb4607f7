//! A simulated agent: the real core, with a disk that takes time to write.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use anyhow::Result;
use covey_shared::digest::Digest;
use covey_shared::gateway::{Action, Gateway, Input, Setup, Stored, Supplier};
use covey_shared::images::Setback;
use covey_shared::models::Advisor;
use covey_shared::spec::{Blob, Layer, Platform};
use covey_shared::trust::{GatewayId, Identity, Member, Token};
use covey_shared::units::{Bytes, Millicores, Resources, Time};
use covey_shared::wire::{Message, Profile, Record};
use rand::RngExt;
use rand_chacha::ChaCha20Rng;

use super::engine::Engine;
use super::{AgentEvent, Event, Sabotage, World, seconds};

pub(super) struct Node {
    identity: Identity,
    member: Member,
    /// Each state that was written, with its time.
    pub disk: Vec<(Duration, Stored)>,
    pub blobs: BTreeSet<Digest>,
    pub engine: Engine,
    pub shed: super::jobs::Shed,
    pub agent: Option<Agent>,
    pub record: Option<Record>,
    pub has_power: bool,
    /// It never boots again.
    pub is_dead: bool,
    lives: u64,
}

pub(super) struct Agent {
    pub core: Gateway,
    started: Duration,
    deadline: Option<Duration>,
    pub is_connected: bool,
    watched: BTreeSet<GatewayId>,
    fetching: BTreeSet<Digest>,
    /// Actions behind a write.
    queue: VecDeque<Action>,
    saving: Option<Box<Stored>>,
    is_durable: bool,
}

impl Node {
    pub fn new(number: usize, token: &Token, rng: &mut ChaCha20Rng) -> Result<Self> {
        let identity = Identity::generate(rng);
        let member = Member {
            enrolment: token.enrol(&identity),
            name: format!("gw{number}").parse()?,
            platform: platform(),
            cloud: false,
        };
        let (disk, blobs, engine) = Default::default();
        Ok(Self {
            identity,
            member,
            disk,
            blobs,
            engine,
            shed: Default::default(),
            agent: None,
            record: None,
            has_power: false,
            is_dead: false,
            lives: 0,
        })
    }

    pub fn id(&self) -> GatewayId {
        self.member.enrolment.gateway
    }

    pub fn stored(&self) -> Option<&Stored> {
        self.disk.last().map(|(_, stored)| stored)
    }

    fn stock(&self) -> Input {
        Input::Blobs(self.blobs.iter().map(|blob| (*blob, Bytes(1000))).collect())
    }

    pub fn is_in_life(&self, life: u64) -> bool {
        self.agent.is_some() && self.lives == life
    }

    pub fn is_connected(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.is_connected)
    }

    pub fn watches(&self, gateway: &GatewayId) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.watched.contains(gateway))
    }
}

pub(super) fn platform() -> Platform {
    Platform("arm64".into())
}

impl World {
    pub(super) fn later(&mut self, node: usize, milliseconds: std::ops::Range<u64>, what: AgentEvent) {
        self.within(milliseconds, Event::Agent { node, life: self.nodes[node].lives, what });
    }

    pub(super) fn boot(&mut self, at: usize) -> Result<()> {
        if self.nodes[at].is_dead || self.nodes[at].agent.is_some() {
            return Ok(());
        }
        if !std::mem::replace(&mut self.nodes[at].has_power, true) {
            self.start_engine(at)?;
        }
        let node = &mut self.nodes[at];
        let setup = Setup {
            site: self.site.clone(),
            identity: node.identity.clone(),
            member: node.member.clone(),
            profile: Profile {
                address: Some(([10, 0, 0, at as u8], 7484).into()),
                capacity: Resources { cpu: Millicores(4000), memory: Bytes::mib(1024) },
                labels: Default::default(),
            },
            heartbeat: seconds(1),
            monthly_budget: None,
            uplink_rate: None,
            store_limit: Bytes::mib(1),
            speed: None,
            jobs: node.shed.files.values().map(|(_, entry)| entry.clone()).collect(),
            seed: self.rng.random(),
        };
        // Through JSON, as on a real disk.
        let stored =
            serde_json::from_str(&serde_json::to_string(&node.stored().cloned().unwrap_or_default())?)?;
        node.lives += 1;
        node.shed.followed.clear();
        node.agent = Some(Agent {
            core: Gateway::new(setup, stored, Advisor::rules_only()),
            started: self.now,
            deadline: None,
            is_connected: false,
            watched: BTreeSet::new(),
            fetching: BTreeSet::new(),
            queue: VecDeque::new(),
            saving: None,
            is_durable: false,
        });
        let inputs = vec![node.stock(), node.engine.view()];
        self.later(at, 5..300, AgentEvent::Connect);
        self.feed(at, inputs)
    }

    pub(super) fn feed(&mut self, node: usize, inputs: Vec<Input>) -> Result<()> {
        let Some(agent) = &mut self.nodes[node].agent else { return Ok(()) };
        let (actions, next) = agent.core.handle(Time(self.now - agent.started), inputs);
        let next = next.map(|next| agent.started + next.0);
        anyhow::ensure!(
            next.is_none_or(|next| next > self.now),
            "gw{node} asks to be woken at once, and would spin"
        );
        let is_durable = agent.is_durable;
        let jumps_the_queue =
            |action: &Action| matches!(action, Action::Send(_, Message::Beat(_)) if is_durable);
        let (at_once, in_order): (Vec<_>, Vec<_>) = actions.into_iter().partition(jumps_the_queue);
        agent.queue.extend(in_order);
        if let Some(next) = next.filter(|next| agent.deadline.replace(*next) != Some(*next)) {
            self.at(next, Event::Agent { node, life: self.nodes[node].lives, what: AgentEvent::Tick });
        }
        at_once.into_iter().try_for_each(|action| self.perform(node, action))?;
        self.proceed(node)
    }

    fn proceed(&mut self, node: usize) -> Result<()> {
        while let Some(action) = self.nodes[node]
            .agent
            .as_mut()
            .filter(|agent| agent.saving.is_none())
            .and_then(|agent| agent.queue.pop_front())
        {
            self.perform(node, action)?;
        }
        Ok(())
    }

    fn perform(&mut self, at: usize, action: Action) -> Result<()> {
        let node = &mut self.nodes[at];
        let Some(agent) = &mut node.agent else { return Ok(()) };
        match action {
            Action::Persist(stored) => {
                agent.saving = Some(stored);
                self.activity += 1;
                self.later(at, 1..40, AgentEvent::Saved);
            }
            Action::Send(audience, message) if agent.is_connected => {
                if let Message::Record(record) | Message::Hello { record, .. } = &message {
                    node.record = Some((**record).clone());
                }
                self.publish(Some(at), audience, &message)?;
            }
            Action::Watch(gateways) => agent.watched = gateways,
            Action::Step(_, step) => self.later(at, 20..400, AgentEvent::Step(step.into())),
            Action::Probe { asker, .. } => {
                self.later(at, 1..20, AgentEvent::Input(Input::Facts { asker, holding: BTreeSet::new() }))
            }
            Action::Fetch(blob, supplier) => {
                agent.fetching.insert(blob.digest);
                let from = match supplier {
                    Supplier::Neighbour(neighbour) => Some(neighbour.id),
                    Supplier::Broker(holder) => {
                        Some(holder).filter(|holder| *holder != self.operator.public())
                    }
                    Supplier::Registry { .. } => None,
                    Supplier::Delta(delta) => {
                        let has_base = |base: &Layer| {
                            node.blobs.contains(&base.blob.digest) || node.blobs.contains(&base.diff_id)
                        };
                        anyhow::ensure!(
                            delta.bases.iter().all(has_base),
                            "gw{at} applies a delta without its base"
                        );
                        Some(node.member.enrolment.gateway)
                    }
                };
                self.later(at, 100..1500, AgentEvent::Fetch { blob, from, tries: 0 });
            }
            Action::Cancel(blob) => _ = agent.fetching.remove(&blob),
            Action::Load { image, .. } => self.later(at, 50..500, AgentEvent::Load(image.tag())),
            Action::Unload(tag) => {
                node.engine.tags.remove(&tag);
                let view = node.engine.view();
                self.feed(at, vec![view])?;
            }
            Action::KeepEditions(_) | Action::SendDecisions { .. } => {}
            Action::Upkeep(_) | Action::Caps(_) | Action::Remember(_) => {}
            Action::Job(action) => self.perform_for_job(at, action),
            Action::Retain(keep) => node.blobs.retain(|blob| keep.contains(blob)),
            Action::Send(..)
            | Action::ShareUplink(_)
            | Action::Routes(_)
            | Action::Locks(_)
            | Action::Tell(_) => {}
        }
        Ok(())
    }

    pub(super) fn in_agent(&mut self, at: usize, what: AgentEvent) -> Result<()> {
        let node = &mut self.nodes[at];
        let Some(agent) = &mut node.agent else { return Ok(()) };
        let inputs = match what {
            AgentEvent::Input(input) => vec![input],
            AgentEvent::Tick if agent.deadline == Some(self.now) => vec![Input::Tick],
            AgentEvent::Connect if self.broker_is_up && !std::mem::replace(&mut agent.is_connected, true) => {
                vec![Input::Brokers(1)]
            }
            AgentEvent::Tick | AgentEvent::Connect => return Ok(()),
            AgentEvent::Saved => {
                node.disk.extend(agent.saving.take().map(|stored| (self.now, *stored)));
                if self.sabotage != Some(Sabotage::UnsyncedDisk) {
                    node.disk.drain(..node.disk.len().saturating_sub(1));
                }
                agent.is_durable = true;
                return if self.strike_after_write(at) { Ok(()) } else { self.proceed(at) };
            }
            AgentEvent::Job(action) => self.carry_out_for_job(at, *action)?,
            AgentEvent::Step(step) => self.take_step(at, *step)?,
            AgentEvent::Fetch { blob, from, tries } => self.fetch(at, blob, from, tries),
            AgentEvent::Load(tag) => {
                node.engine
                    .tags
                    .extend(self.images.get(&tag).map(|(_, layers)| (tag.clone(), layers.clone())));
                vec![node.engine.view(), Input::Loaded { tag, result: Ok(()) }]
            }
        };
        self.feed(at, inputs)
    }

    /// The gateway with this key, if its agent runs and the two reach each other.
    pub(super) fn neighbour(&self, at: usize, id: GatewayId) -> Option<(&Node, &Agent)> {
        let (other, node) = self.nodes.iter().enumerate().find(|(_, node)| node.id() == id)?;
        let is_cut = self.cuts.contains(&(at, other)) || self.cuts.contains(&(other, at));
        Some((node, node.agent.as_ref().filter(|_| !is_cut)?))
    }

    fn fetch(&mut self, at: usize, blob: Blob, from: Option<GatewayId>, tries: u32) -> Vec<Input> {
        let is_wanted =
            self.nodes[at].agent.as_ref().is_some_and(|agent| agent.fetching.contains(&blob.digest));
        let holder = from.map(|from| self.neighbour(at, from));
        let has_it = match holder {
            None => true,
            Some(_) if from == Some(self.nodes[at].id()) => true,
            Some(Some((holder, _))) if holder.blobs.contains(&blob.digest) => true,
            Some(Some((_, agent))) if is_wanted && agent.fetching.contains(&blob.digest) && tries < 100 => {
                self.later(at, 100..200, AgentEvent::Fetch { blob, from, tries: tries + 1 });
                return Vec::new();
            }
            Some(_) => false,
        };
        let node = &mut self.nodes[at];
        node.agent.iter_mut().for_each(|agent| _ = agent.fetching.remove(&blob.digest));
        let mut result = Err(Setback { reason: "its source has gone".into(), lasting: false });
        if has_it && is_wanted {
            node.blobs.insert(blob.digest);
            if from.is_none() {
                *self.downloads.entry(blob.digest).or_default() += 1;
            }
            result = Ok(());
        }
        vec![Input::Fetched { blob: blob.digest, result }]
    }
}
