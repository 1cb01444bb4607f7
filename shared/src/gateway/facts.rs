//! Keeps the facts that placement depends on fresh, and answers operators' surveys.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Action, Asker, Gateway};
use crate::clock::Clock;
use crate::names::ProjectName;
use crate::placement::{Fact, facts_of};
use crate::release::ReleaseId;
use crate::units::Time;
use crate::wire::{Insight, Message, Record, Report};

/// Devices get plugged in, and ports freed.
const REFRESH: Duration = Duration::from_secs(30);

type Targets = BTreeMap<ProjectName, ReleaseId>;

#[derive(Default)]
pub(super) struct Facts {
    serial: u64,
    /// The releases that the probe under way is for, and those that the last answer was for.
    asked: Option<Targets>,
    answered: Targets,
    answered_at: Time,
}

impl Facts {
    pub fn cover(&self, project: &ProjectName, target: Option<ReleaseId>) -> bool {
        self.answered.get(project).copied() == target
    }
}

impl Gateway {
    pub(super) fn probe_facts(&mut self, clock: &Clock) {
        let targets =
            self.projects.iter().filter_map(|(name, project)| Some((name.clone(), project.target()?)));
        let targets: Targets = targets.collect();
        let is_stale = || targets != self.facts.answered || clock.reached(self.facts.answered_at + REFRESH);
        if self.facts.asked.is_some() || self.engine.is_err() || targets.is_empty() || !is_stale() {
            return;
        }
        let releases = self.projects.values().flat_map(|project| {
            let papers = &project.ledger.papers;
            papers.target().into_iter().chain(papers.committed())
        });
        let facts = releases
            .flat_map(|release| facts_of(&release.spec).into_iter().chain(release.spec.job_facts()))
            .collect();
        self.facts.serial += 1;
        self.facts.asked = Some(targets);
        self.actions.push(Action::Probe { asker: Asker::Own { serial: self.facts.serial }, facts });
    }

    /// True if it could change a decision.
    pub(super) fn learn_facts(&mut self, asker: Asker, mut holding: BTreeSet<Fact>, now: Time) -> bool {
        holding.retain(|fact| !self.is_our_doing(fact));
        match asker {
            Asker::Own { serial } => {
                if let Some(asked) = self.facts.asked.take_if(|_| serial == self.facts.serial) {
                    (self.facts.answered, self.facts.answered_at, self.record.facts) = (asked, now, holding);
                }
                true
            }
            Asker::Operator { key, nonce, roster } => {
                let report = Report {
                    nonce,
                    record: Record { facts: holding, ..self.voice.published.clone() },
                    roster: self
                        .roster
                        .members()
                        .filter(|_| roster != self.roster.digest())
                        .cloned()
                        .collect(),
                    live: self.members.live().map(Record::id).collect(),
                    host: self.host,
                    pods: self.usage.clone(),
                    brokers: self.voice.brokers,
                    insight: self.insight(now),
                };
                self.reply(key, Message::Report(Box::new(report)));
                false
            }
        }
    }

    fn insight(&self, now: Time) -> Insight {
        let scaling = self.projects.iter().flat_map(|(name, project)| {
            let scalers = project.scaling.scalers.iter();
            scalers.filter_map(move |(service, it)| Some(((name.clone(), service.clone()), it.account(now)?)))
        });
        let loans = self.lending.loans().clone().into_iter().collect();
        let patches = self.projects.values().flat_map(|project| project.patches.queue.clone()).collect();
        Insight { loans, patches, scaling: scaling.collect(), models: self.advisor.tallies() }
    }

    /// What covey's own projects hold is in their claims, where a project does not stand in its own way.
    fn is_our_doing(&self, fact: &Fact) -> bool {
        let mut containers = self.engine.iter().flat_map(|view| &view.containers);
        match fact {
            Fact::PortTaken(port, protocol) => {
                let claimed = self.record.projects.values().flat_map(|status| &status.claims.ports);
                let mut held = claimed.chain(containers.flat_map(|container| &container.badge.engine_ports));
                held.any(|own| (own.port, own.protocol) == (*port, *protocol))
            }
            Fact::NameTaken(name) => containers.any(|container| container.name == *name),
            Fact::Device(_) | Fact::Network(_) | Fact::Volume(_) | Fact::ComposeProject(_) => false,
        }
    }
}
