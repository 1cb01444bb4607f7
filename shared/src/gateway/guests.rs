//! Feeds lending with the gateway's pods and their use, and carries out what it decides.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Action, Event, Gateway};
use crate::clock::Clock;
use crate::models::Advisor;
use crate::names::{ContainerId, ProjectName};
use crate::pods::{Container, Pod, State};
use crate::slack::{Ground, Lodging, PodId, Tenant};
use crate::spec::Class;
use crate::units::Time;
use crate::wire::{HostUsage, Usage};

/// How often a gateway tells its slack while an elastic pod of the site has no place.
const OFFER_EVERY: Duration = Duration::from_secs(10);
const KILLED: i64 = 128 + 9;

impl Gateway {
    pub(super) fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.projects.values().flat_map(|project| project.pods())
    }

    fn containers(&self) -> impl Iterator<Item = &Container> {
        self.engine.iter().flat_map(|view| &view.containers)
    }

    fn tenants(&self) -> Vec<Tenant> {
        let running = |(project, pod): &PodId| {
            let own = self.containers().filter(|it| it.badge.project == *project && it.badge.pod == *pod);
            own.filter(|it| it.is_active()).map(|it| it.id.clone()).collect()
        };
        let tenant = |pod: &Pod| {
            let is_own = |it: &&Container| it.badge.project == pod.release.project && it.is_of(pod);
            let is_killed =
                |it: &&Container| matches!(it.state, State::Exited(KILLED) | State::Restarting(KILLED));
            let killed = self.containers().filter(is_own).find(is_killed).map(|it| it.run);
            Tenant { killed, ..Tenant::of(pod, running(&(pod.release.project.clone(), pod.key.clone()))) }
        };
        let unfinished = self.projects.values().flat_map(|project| {
            project.pods().iter().filter(|pod| !project.ledger.journal.is_finished(&pod.key))
        });
        unfinished.map(tenant).chain(self.jobs.tenants(running)).collect()
    }

    /// True if it could change a decision.
    pub(super) fn measure(
        &mut self,
        host: HostUsage,
        containers: &BTreeMap<ContainerId, Usage>,
        now: Time,
    ) -> bool {
        let own = self.containers().filter(|container| {
            container.badge.project == ProjectName::of_jobs()
                || self
                    .pods()
                    .any(|pod| pod.release.project == container.badge.project && container.is_of(pod))
        });
        let usage = own
            .filter_map(|c| Some(((c.badge.project.clone(), c.badge.pod.clone()), *containers.get(&c.id)?)));
        self.usage = usage.collect();
        self.lending.measure(&self.tenants(), &self.usage, now);
        self.host = host;
        !self.lending.loans().is_empty() || self.is_slack_wanted()
    }

    fn is_slack_wanted(&self) -> bool {
        let mut statuses = self.members.live().flat_map(|record| record.projects.values());
        statuses.any(|status| status.pods.iter().any(|pod| pod.state.awaits_slack()))
            || self.members.live().chain([&self.record]).any(|record| record.jobs.awaits_slack)
    }

    /// True if another pass could decide more.
    pub(super) fn lend(&mut self, clock: &Clock) -> bool {
        let tenants = self.tenants();
        let mut releases = self.projects.values().flat_map(|project| project.ledger.papers.releases());
        let is_lending = tenants.iter().any(|tenant| tenant.class == Class::Elastic)
            || releases.any(|release| release.spec.all_services().any(|it| it.class == Class::Elastic));
        // A site with no elastic pod pays no memory for a model.
        let advisor = if is_lending { &self.advisor } else { &Advisor::rules_only() };
        let ground =
            Ground { capacity: self.record.profile.capacity, memory_available: self.host.memory_available };
        let (caps, loans) = (self.lending.caps().clone(), self.lending.loans().clone());
        let changed = self.lending.lend(&tenants, ground, advisor, clock);
        if *self.lending.caps() != caps {
            self.actions.push(Action::Caps(self.lending.caps().clone()));
        }
        for tenant in tenants {
            if let Some((now, before)) = self.lending.loan(&tenant.id).zip(loans.get(&tenant.id))
                && let (Lodging::Queued(Some(why)), true) = (&now.lodging, now.evictions > before.evictions)
            {
                self.actions.push(Action::Tell(Event::Evicted { pod: tenant.name, why: *why }));
            }
        }
        changed
    }

    /// A record's load is otherwise as old as its last change.
    pub(super) fn offer_slack(&mut self, clock: &Clock) {
        let (offer, told) = (self.lending.offer(), &self.voice.published.load);
        if offer.differs_from(&told.slack, told.unreserved)
            && self.is_slack_wanted()
            && clock.reached(self.voice.published_at + OFFER_EVERY)
        {
            self.voice.speak_up = true;
        }
    }
}
