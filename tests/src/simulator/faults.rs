//! What goes wrong by chance, and the guards that a test can switch off to see that the checks notice.

use std::ops::Range;

use anyhow::Result;
use covey_shared::gateway::Input;
use covey_shared::rollout::Openings;
use covey_shared::wire::{Message, Phase};
use rand::RngExt;

use super::{AgentEvent, Event, World, seconds};

#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// Messages are lost, repeated and late.
    pub messages: bool,
    /// Also one-way ones.
    pub partitions: bool,
    pub broker_loss: bool,
    /// Agents die, also between a write and what it was for. Their containers keep running.
    pub crashes: bool,
    pub power_cuts: bool,
}

impl Faults {
    /// None of these stops a container, so the availability floor must hold.
    pub const GENTLE: Self =
        Self { messages: true, partitions: true, broker_loss: true, crashes: true, power_cuts: false };
    pub const ALL: Self = Self { power_cuts: true, ..Self::GENTLE };
}

/// Each undoes one guard from outside, so that the product needs no switch for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// Every ticket seems to have its vouchers.
    Gate,
    /// An old home seems to have stopped as soon as the move is signed.
    Handover,
    /// A power cut undoes the last seconds of writes.
    UnsyncedDisk,
    /// Failures read as success.
    Health,
    /// Nobody can ask for what it missed.
    Repair,
    /// A replayed job seems to come with its reader's epoch.
    Epoch,
    /// A gateway that takes a job in is not told that the site has it.
    Poll,
}

impl World {
    /// The delay of each copy of a message that arrives, in milliseconds.
    pub(super) fn fates(&mut self) -> Vec<Range<u64>> {
        match if self.faults.messages { self.rng.random_range(0..100) } else { 100 } {
            0..8 => Vec::new(),
            8..12 => vec![1..20, 1..3000],
            12..20 => std::iter::once(20..2000).collect(),
            _ => std::iter::once(1..10).collect(),
        }
    }

    pub(super) fn strike(&mut self) -> Result<()> {
        self.within(500..8000, Event::Fault);
        let (faults, count) = (self.faults, self.nodes.len());
        let node = self.pick(count);
        match self.pick(10) {
            0 | 1 if faults.partitions => {
                let side: Vec<bool> = (0..count).map(|_| self.rng.random()).collect();
                let both_ways = self.rng.random();
                let pairs = (0..count).flat_map(|from| (0..count).map(move |to| (from, to)));
                self.cuts =
                    pairs.filter(|&(from, to)| side[from] != side[to] && (both_ways || side[from])).collect();
            }
            2 if faults.partitions => self.cuts.clear(),
            3 if faults.broker_loss && self.broker_is_up => self.lose_broker()?,
            4 | 5 if faults.crashes => self.crash(node),
            6 if faults.power_cuts => self.power_cut(node),
            _ if faults.broker_loss => self.restore_broker(),
            _ => {}
        }
        Ok(())
    }

    /// True if the agent has died.
    pub(super) fn strike_after_write(&mut self, node: usize) -> bool {
        let dies = self.faults.crashes && self.pick(25) == 0;
        if dies {
            self.crash(node);
        }
        dies
    }

    fn crash(&mut self, node: usize) {
        self.nodes[node].agent = None;
        self.within(50..5000, Event::Boot(node));
    }

    pub fn power_cut(&mut self, at: usize) {
        let node = &mut self.nodes[at];
        (node.agent, node.has_power) = (None, false);
        node.engine.lose_power();
        if self.sabotage == Some(Sabotage::UnsyncedDisk) {
            node.disk.retain(|(written, _)| *written + seconds(30) < self.now || *written < seconds(30));
            node.shed.files.retain(|_, (written, _)| *written + seconds(30) < self.now);
        }
        self.within(1000..30_000, Event::Boot(at));
    }

    pub fn kill(&mut self, node: usize) {
        self.nodes[node].is_dead = true;
        self.power_cut(node);
    }

    pub fn lose_broker(&mut self) -> Result<()> {
        self.broker_is_up = false;
        for node in 0..self.nodes.len() {
            if self.nodes[node].agent.as_mut().is_some_and(|agent| std::mem::take(&mut agent.is_connected)) {
                self.feed(node, vec![Input::Brokers(0)])?;
            }
        }
        Ok(())
    }

    pub fn restore_broker(&mut self) {
        if !std::mem::replace(&mut self.broker_is_up, true) {
            (0..self.nodes.len()).for_each(|node| self.later(node, 5..2000, AgentEvent::Connect));
        }
    }

    pub fn set_windows(&mut self, open: bool) -> Result<()> {
        let openings = Openings { download: open, switch: open };
        (0..self.nodes.len()).try_for_each(|node| self.feed(node, vec![Input::Calendar(openings, None)]))
    }

    pub fn end_faults(&mut self) {
        self.faults = Faults::default();
        self.cuts.clear();
        self.restore_broker();
    }

    /// False if the message is not to arrive.
    pub(super) fn tamper(&self, message: &mut Message, to: usize) -> bool {
        match message {
            Message::Job(message) => self.tamper_with_job(message, to),
            Message::WantProject { .. } => return self.sabotage != Some(Sabotage::Repair),
            Message::Project(dossier) if self.rivals => {
                if let Some(plan) = &mut dossier.plan {
                    let cleared = self
                        .nodes
                        .iter()
                        .map(|node| (node.id(), plan.assignment(node.id()).digest()))
                        .collect();
                    plan.round += u64::from(std::mem::replace(&mut plan.cleared, cleared) != plan.cleared);
                }
            }
            Message::Record(record) | Message::Hello { record, .. } => {
                for status in record.projects.values_mut() {
                    match (self.sabotage, &mut status.progress) {
                        (Some(Sabotage::Gate), _) => status
                            .gate
                            .vouchers
                            .extend((0..100).map(|ticket| ((self.nodes[to].id(), ticket), 9))),
                        (Some(Sabotage::Handover), _) => status.left.extend(0..100),
                        (Some(Sabotage::Health), Some((_, phase @ Phase::Failed { .. }))) => {
                            *phase = Phase::Settled
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
        true
    }
}
