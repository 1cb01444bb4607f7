//! What must hold at every moment, and what must hold once the faults have ended.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use covey_shared::pods::Container;
use covey_shared::release::Release;
use covey_shared::rollout::Verdict;
use covey_shared::spec::Scale;

use super::{Behaviour, World, seconds};

const CONVERGENCE: u64 = 400;
/// Longer than any timer that could stir things up again.
const QUIET: u64 = 45;

impl World {
    pub fn ready(&self, service: &str) -> usize {
        self.nodes
            .iter()
            .flat_map(|node| node.engine.running(service))
            .filter(|container| container.listening)
            .count()
    }

    /// The gateways that run a service.
    pub fn hosts(&self, service: &str) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|node| self.nodes[*node].engine.running(service).next().is_some())
            .collect()
    }

    pub(super) fn check_safety(&self) -> Result<()> {
        let copies = self.nodes.iter().flat_map(|node| node.engine.running("db")).count();
        ensure!(copies <= 1, "the service with data runs twice, on {:?}", self.hosts("db"));
        ensure!(
            self.ready("web") >= self.floor,
            "{} replicas are ready, below the floor of {}",
            self.ready("web"),
            self.floor
        );
        Ok(())
    }

    fn works(&self, release: &Release) -> bool {
        release.spec.images().all(|image| {
            self.images.get(&image.tag()).is_some_and(|(behaviour, _)| *behaviour == Behaviour::Works)
        })
    }

    /// Ends the faults, and runs until the site has done what it was told and fallen silent.
    pub fn converge(&mut self) -> Result<()> {
        self.end_faults();
        let (start, mut quiet_since) = (self.now, self.now);
        while self.now - quiet_since < seconds(QUIET) {
            if self.now - start > seconds(CONVERGENCE) {
                self.check_outcome().context("it did not converge")?;
                anyhow::bail!("it did not converge: gateways keep talking or writing");
            }
            let before = self.activity;
            self.run(seconds(5))?;
            quiet_since = if self.activity == before { quiet_since } else { self.now };
        }
        self.check_outcome().context("it did not converge")
    }

    fn check_outcome(&self) -> Result<()> {
        self.check_jobs()?;
        let alive = || (0..self.nodes.len()).filter(|node| !self.nodes[*node].is_dead);
        let ids: BTreeSet<_> = alive()
            .map(|node| self.papers_on(node).and_then(|papers| Some(papers.plan.as_ref()?.id())))
            .collect();
        ensure!(ids.len() == 1, "gateways hold different plans: {ids:?}");
        let latest = alive()
            .filter_map(|node| self.papers_on(node))
            .max_by_key(|papers| papers.target().map(|target| target.id()));
        let papers = latest.context("no gateway has the project")?;
        let ((plan, release), target) = papers.planned().zip(papers.target()).context("there is no plan")?;
        let phases = || {
            alive()
                .map(|node| {
                    self.nodes[node]
                        .record
                        .iter()
                        .flat_map(|it| it.projects.values())
                        .map(|it| (&it.progress, &it.pods))
                        .collect::<Vec<_>>()
                })
                .collect::<Vec<_>>()
        };
        ensure!(self.works(release), "the site is on a release that crashes, with {:?}", plan.verdict);
        let is_right =
            if self.works(target) { plan.verdict == Verdict::Committed } else { plan.is_going_back() };
        ensure!(
            plan.target == target.id() && is_right,
            "the verdict on {} is {:?}: {:#?}",
            plan.target,
            plan.verdict,
            phases()
        );

        let tags: BTreeSet<_> = release.spec.images().map(|image| image.tag()).collect();
        let mut containers = alive().flat_map(|node| self.nodes[node].engine.containers.values());
        let is_kept = |container: &Container| plan.is_going_back() && container.badge.tied;
        let stray = containers.find(|it| !it.listening || !(tags.contains(&it.badge.image) || is_kept(it)));
        ensure!(stray.is_none(), "a container is left over or down: {stray:?}: {:#?}", phases());
        for group in release.spec.groups() {
            let home = papers.homes(release).home(&group, 0);
            let is_lost = self.nodes.iter().any(|node| node.is_dead && Some(node.id()) == home);
            let desired = match group.services.first().map(|(_, service)| service.scale) {
                Some(Scale::Replicas(count)) if !is_lost => count as usize,
                _ => 0,
            };
            let (ready, hosts) = (self.ready(group.name.as_str()), self.hosts(group.name.as_str()));
            ensure!(ready == desired, "{} has {ready} of {desired} replicas: {:#?}", group.name, phases());
            ensure!(
                home.is_none_or(|home| hosts.iter().all(|node| self.nodes[*node].id() == home)),
                "{} is not at home",
                group.name
            );
            ensure!(hosts.len() == desired.min(alive().count()), "{} is lopsided, on {hosts:?}", group.name);
        }
        Ok(())
    }
}
