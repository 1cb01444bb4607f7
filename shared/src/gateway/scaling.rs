//! Feeds a project's autoscalers, and carries out their steps.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::project::{Context, Project};
use super::{Action, Gateway};
use crate::names::{ProjectName, ServiceName};
use crate::pods::{Container, PodState};
use crate::release::Release;
use crate::routes::RouteKey;
use crate::scale::site::{Autoscale, Note, Scaler, Served, Standing};
use crate::spec::Service;
use crate::trust::{GatewayId, Signed};
use crate::units::{Millicores, Time};
use crate::wire::{Message, Record};

/// Lessons get a write of their own no more often than this.
const SAVE_EVERY: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Scaling {
    pub scalers: BTreeMap<ServiceName, Scaler>,
    /// Replicas for the next plan.
    pub wishes: BTreeMap<ServiceName, u32>,
    saved: Option<Time>,
}

/// The proxy's totals at the last sample.
#[derive(Default)]
pub(super) struct Traffic {
    pub totals: BTreeMap<RouteKey, Served>,
    sampled: Option<Time>,
}

fn autoscaled(release: &Release) -> impl Iterator<Item = (&ServiceName, &Service, &Autoscale)> {
    release
        .spec
        .services
        .iter()
        .filter_map(|(name, service)| Some((name, service, service.autoscale.as_ref()?)))
}

impl Project {
    fn planned_release(&self) -> Option<Signed<Release>> {
        self.ledger.papers.planned().map(|(_, release)| release.clone())
    }

    pub fn autoscale(&mut self, context: &Context, is_informed: bool) {
        let Some(release) = self.planned_release() else { return };
        let is_scaled = |name: &ServiceName| autoscaled(&release).any(|(scaled, ..)| scaled == name);
        self.scaling.scalers.retain(|name, _| is_scaled(name));
        self.ledger.lessons.retain(|name, _| is_scaled(name));
        for (name, service, spec) in autoscaled(&release) {
            let followers = self.followers(context);
            let steers = is_informed && self.is_proposer(context, &followers);
            let standing = steers.then(|| self.standing(name, service, &followers)).flatten();
            let lesson = || Scaler::new(self.ledger.lessons.get(name).cloned());
            let scaler = self.scaling.scalers.entry(name.clone()).or_insert_with(lesson);
            match standing {
                Some(standing) => {
                    let wish = scaler.steer((spec, &standing), context.me(), context.advisor, context.clock);
                    self.scaling.wishes.extend(wish.map(|replicas| (name.clone(), replicas)));
                }
                None => scaler.step_down(),
            }
        }
    }

    fn standing(&self, name: &ServiceName, service: &Service, followers: &[&Record]) -> Option<Standing> {
        let (plan, release) = self.ledger.papers.planned()?;
        let groups = release.spec.groups();
        let group = groups.iter().find(|group| group.contains(name))?;
        let pods = |record: &'_ Record| {
            let pods = record.projects.get(&self.name).into_iter().flat_map(|status| &status.pods);
            pods.filter(|pod| pod.key.service == *name)
                .map(|pod| (pod.key.index, pod.state == PodState::Ready))
                .collect::<Vec<_>>()
        };
        let hosts = followers.iter().filter(|record| !pods(record).is_empty());
        let ready = hosts.clone().flat_map(|record| pods(record)).filter(|(_, is_ready)| *is_ready);
        let each = group.pods(0).filter(|(service, ..)| *service == name).count() as u32;
        let seated = plan.placement.seats_of(group.name).count() as u32 * each;
        Some(Standing {
            gateways: hosts.clone().map(|record| record.id()).collect(),
            wanted: plan.placement.wanted.get(name).copied().unwrap_or(seated),
            seated,
            ready: ready.collect::<BTreeSet<_>>().len() as u32,
            cpu_limit: service.cpu_limit(),
            cores: hosts.map(|record| record.profile.capacity.cpu).min().unwrap_or(Millicores(u32::MAX)),
            is_committed: plan.is_proven(),
        })
    }

    /// A replica starts with the most that it may have.
    pub fn limit_cpu(&mut self, containers: &[&Container], context: &Context) {
        let running = containers.iter().filter(|container| container.is_active());
        for (container, pod) in
            running.filter_map(|it| Some((it, self.applied.pods.iter().find(|pod| it.is_of(pod))?)))
        {
            let Some(spec) = pod.service.autoscaling() else { continue };
            let is_ready = self.keeper.is_ready(container, &self.ledger.journal);
            let scaler = self.scaling.scalers.get_mut(&pod.key.service).filter(|_| is_ready);
            let cpu = scaler.map_or(spec.bounds.max_cpu, |scaler| scaler.cpu(spec, context.clock));
            self.keeper.limit(&container.id, cpu, context.clock);
        }
    }

    /// `is_writing` says that the state goes to disk anyway.
    pub fn save_lessons(&mut self, is_writing: bool, now: Time) {
        let is_due = self.scaling.saved.is_none_or(|saved| now - saved >= SAVE_EVERY);
        for (name, scaler) in self.scaling.scalers.iter().filter(|_| is_writing || is_due) {
            if let Some(lesson) =
                scaler.lesson.as_ref().filter(|it| self.ledger.lessons.get(name) != Some(it))
            {
                self.ledger.lessons.insert(name.clone(), lesson.clone());
                self.scaling.saved = Some(now);
            }
        }
    }
}

impl Gateway {
    /// Follows a sample of the containers' use. True if it could change a decision.
    pub(super) fn meter(&mut self, totals: BTreeMap<RouteKey, Served>, now: Time) -> bool {
        let before = std::mem::replace(&mut self.traffic, Traffic { totals, sampled: Some(now) });
        let Some(sampled) = before.sampled else { return false };
        let mut is_alarmed = false;
        for (id, project) in &mut self.projects {
            let Some(release) = project.planned_release() else { continue };
            for (name, service, spec) in autoscaled(&release) {
                let routes = self.traffic.totals.iter().filter(|(key, _)| key.leads_to(id, name, service));
                let served =
                    routes.map(|(key, now)| now.since(before.totals.get(key).copied().unwrap_or_default()));
                let pods = project
                    .status
                    .pods
                    .iter()
                    .filter(|pod| pod.key.service == *name && pod.state == PodState::Ready);
                let keys: BTreeSet<_> = pods.map(|pod| (id.clone(), pod.key.clone())).collect();
                let replicas: Vec<_> =
                    keys.iter().map(|key| self.usage.get(key).copied().unwrap_or_default()).collect();
                if let Some(scaler) = project.scaling.scalers.get_mut(name) {
                    is_alarmed |= scaler.measure(spec, now - sampled, served.reduce(Served::plus), &replicas);
                }
            }
        }
        is_alarmed
    }

    /// True if it could change a decision.
    pub(super) fn hear_of_scale(
        &mut self,
        from: GatewayId,
        (project, service): (ProjectName, ServiceName),
        note: Note,
        now: Time,
    ) -> bool {
        let project = self.projects.get_mut(&project).filter(|_| from != self.me);
        let scaler = project.and_then(|project| project.scaling.scalers.get_mut(&service));
        scaler.is_some_and(|scaler| scaler.hear(from, note, now))
    }

    pub(super) fn send_scale_notes(&mut self) {
        for (name, project) in &mut self.projects {
            for (service, scaler) in &mut project.scaling.scalers {
                self.actions.extend(scaler.drain().into_iter().map(|(to, note)| {
                    Action::Send(to, Message::Scale((name.clone(), service.clone()), Box::new(note)))
                }));
            }
        }
    }
}
