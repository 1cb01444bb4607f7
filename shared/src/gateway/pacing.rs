//! Has the rollout policy pick each wave, and records how that went.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Action;
use super::project::{Context, Project};
use crate::jobs::{RunId, Running};
use crate::models::{Decision, Task};
use crate::rollout::policy::{self, Candidate, Job, Rest};
use crate::rollout::{Paces, Plan, Standing, next_wave};
use crate::trust::GatewayId;
use crate::units::{Millicores, Time};
use crate::wire::{Phase, Record};

/// A wave that has yet to settle.
pub(super) struct Begun {
    decision: Decision,
    since: Time,
    gateways: Vec<GatewayId>,
    jobs: BTreeSet<RunId>,
}

impl Project {
    fn jobs_on<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a Running> {
        record.jobs.running.iter().filter(|job| job.project.as_ref() == Some(&self.name))
    }

    /// `most` may go. The file's limits are applied again to what the policy has chosen.
    pub fn pick_wave(
        &self,
        (plan, paces, most): (&Plan, &Paces, usize),
        followers: &[&Record],
        context: &Context,
    ) -> Option<(Vec<GatewayId>, Begun)> {
        let mut standings = self.standings(plan, followers);
        let interrupts = |standing: &Standing| {
            !standing.cleared
                && matches!(standing.phase, Some(Phase::Prepared { interrupts }) if !interrupts.is_empty())
        };
        let is_due: Vec<_> = standings.iter().map(interrupts).collect();
        let with = |wanted| {
            followers
                .iter()
                .zip(&is_due)
                .filter(move |(_, is_due)| **is_due == wanted)
                .map(|(record, _)| *record)
        };
        let due: Vec<_> = with(true).collect();

        let spec = &self.ledger.papers.release(plan.release())?.spec;
        let settle =
            spec.services.keys().map(|service| paces.of(service)).map(|pace| pace.stay_up + pace.delay).max();
        let jobs = || with(false).flat_map(|record| &record.jobs.running);
        let rest = Rest {
            gateways: with(false).count() as u32,
            free: with(false).map(|record| record.profile.capacity.cpu - load(record)).sum(),
            jobs: jobs().count() as u32,
            jobs_cpu: jobs().map(|job| job.berth.reservation.cpu).sum(),
            grace: spec.jobs.values().map(|template| template.grace).max().unwrap_or_default(),
            settle: settle.unwrap_or(Duration::ZERO),
        };
        let candidates: Vec<_> = due.iter().map(|record| self.candidate(record)).collect();
        let wave = policy::next_wave(&candidates, &rest, most as u32, context.advisor);

        let order: Vec<_> = wave.gateways.iter().filter_map(|at| Some(due.get(*at)?.id())).collect();
        standings.sort_by_key(|standing| {
            order.iter().position(|id| *id == standing.gateway).unwrap_or(usize::MAX)
        });
        let mut gateways = next_wave(plan, &standings, paces).interrupting;
        gateways.retain(|id| order.contains(id));
        let chosen = (0..).zip(&due).filter(|(_, record)| gateways.contains(&record.id()));
        let jobs = chosen.clone().flat_map(|(_, record)| self.jobs_on(record)).map(|job| job.run).collect();
        let chosen = chosen.map(|(at, _)| at).collect();
        let decision =
            Decision { task: Task::Rollout, rows: wave.rows, chosen, seconds: 0.0, interrupted: 0 };
        (!gateways.is_empty())
            .then(|| (gateways.clone(), Begun { decision, since: context.clock.now, gateways, jobs }))
    }

    /// It has its layers already.
    fn candidate(&self, record: &Record) -> Candidate {
        let job = |job: &Running| Job { cpu: job.berth.reservation.cpu, remaining: job.remaining() };
        Candidate {
            capacity: record.profile.capacity.cpu,
            load: load(record),
            jobs: self.jobs_on(record).map(job).collect(),
            link: record.readings.link,
            speed: record.readings.speed,
            ..Candidate::default()
        }
    }

    /// A job that has outlasted its gateway's switch counts as interrupted.
    pub fn record_wave(&mut self, context: &Context, actions: &mut Vec<Action>) {
        let Some((plan, begun)) = self.ledger.papers.plan.as_ref().zip(self.begun.as_ref()) else { return };
        let mut wave = self.followers(context);
        wave.retain(|record| begun.gateways.contains(&record.id()));
        if self.standings(plan, &wave).iter().any(Standing::is_switching) {
            return;
        }
        let outlasting =
            wave.iter().flat_map(|record| self.jobs_on(record)).filter(|job| begun.jobs.contains(&job.run));
        let (interrupted, seconds) =
            (outlasting.count() as u32, (context.clock.now - begun.since).as_secs_f32());
        actions.extend(
            self.begun
                .take()
                .map(|begun| Action::Remember(Decision { seconds, interrupted, ..begun.decision })),
        );
    }
}

fn load(record: &Record) -> Millicores {
    let reserved = record.projects.values().map(|status| status.claims.reserved.cpu).sum::<Millicores>();
    (reserved + record.jobs.claims().reserved.cpu).max(record.load.used.cpu)
}
