//! What a gateway knows of its applications and itself, for the priority of patches.

use std::collections::BTreeMap;

use crate::gateway::Gateway;
use crate::gateway::project::Context;
use crate::names::ContainerId;
use crate::patches::{AppReport, Conditions, Terms, mean};
use crate::pods::Pod;
use crate::routes::RouteKey;
use crate::scale::site::Served;
use crate::slack::PodId;
use crate::units::{Bytes, Time};
use crate::wire::{HostUsage, Usage};

#[derive(Clone, Copy)]
pub(in crate::gateway) struct Senses<'a> {
    pub host: &'a HostUsage,
    pub usage: &'a BTreeMap<PodId, Usage>,
    pub served: &'a BTreeMap<RouteKey, Served>,
    /// Each with the time at which it came.
    pub reports: &'a BTreeMap<ContainerId, (Time, AppReport)>,
}

impl Gateway {
    /// It follows each sample. True while a patch is waiting or under way, which either may move on.
    pub(in crate::gateway) fn take_reports(
        &mut self,
        new: BTreeMap<ContainerId, AppReport>,
        now: Time,
    ) -> bool {
        let is_news = !new.is_empty();
        self.reports.extend(new.into_iter().map(|(id, report)| (id, (now, report.checked()))));
        let containers = || self.engine.iter().flat_map(|view| &view.containers);
        self.reports.retain(|id, _| containers().any(|container| container.id == *id));
        self.projects.values().any(|it| {
            it.patches.is_delayed
                || !it.patches.stages.is_empty()
                || (is_news && !it.patches.conditions.is_empty())
        })
    }
}

impl Senses<'_> {
    /// Why the gateway delays a patch of this size.
    pub(super) fn constraint(&self, terms: &Terms, size: Bytes) -> Option<String> {
        let is_over = |permille: Option<u16>| permille > Some(terms.busy_permille);
        let percent = terms.busy_permille / 10;
        match () {
            // It is held packed, as a tar and unpacked.
            () if self.host.disk_free.is_some_and(|free| free.0 / 8 < size.0) => {
                Some("its disk is nearly full".into())
            }
            () if is_over(self.host.cpu_permille) => Some(format!("over {percent}% of its CPU is in use")),
            () if is_over(self.host.memory_permille) => {
                Some(format!("over {percent}% of its memory is in use"))
            }
            () => None,
        }
    }
}

/// The reports of these pods' containers that came after `since`.
pub(super) fn reports(pods: &[&Pod], since: Option<Time>, context: &Context) -> Vec<AppReport> {
    let containers = pods
        .iter()
        .flat_map(|pod| context.containers(&pod.release.project).into_iter().filter(|it| it.is_of(pod)));
    let reports = containers.filter_map(|container| context.senses.reports.get(&container.id));
    reports.filter(|(came, _)| Some(*came) > since).map(|(_, report)| *report).collect()
}

/// Of the pods of one service.
pub(super) fn conditions(pods: &[&Pod], context: &Context) -> Conditions {
    let (Senses { host, usage, served, .. }, capacity) = (context.senses, context.own.profile.capacity);
    let used = || pods.iter().filter_map(|pod| usage.get(&(pod.release.project.clone(), pod.key.clone())));
    let share = |part: u64, all: u64| part as f32 / all.max(1) as f32;
    let stored =
        pods.iter().take(1).flat_map(|pod| &pod.contents).map(|layer| layer.blob.size).sum::<Bytes>();
    let is_own = |key: &RouteKey| {
        pods.iter().any(|pod| key.leads_to(&pod.release.project, &pod.key.service, &pod.service))
    };
    let requests = |own_only: bool| {
        served.iter().filter(|(key, _)| !own_only || is_own(key)).map(|(_, it)| it.requests).sum()
    };
    let reports = reports(pods, None, context);
    let figure = |figure: fn(&AppReport) -> Option<f32>| mean(reports.iter().map(figure));
    Conditions {
        shares: [
            share(used().filter_map(|it| it.cpu).map(|cpu| u64::from(cpu.0)).sum(), capacity.cpu.0.into()),
            share(used().filter_map(|it| it.memory).sum::<Bytes>().0, capacity.memory.0),
            host.disk_total.map_or(0.0, |total| share(stored.0, total.0)),
            share(requests(true), requests(false)),
        ],
        report: AppReport {
            accuracy: figure(|it| it.accuracy),
            progress: figure(|it| it.progress),
            expected_progress: figure(|it| it.expected_progress),
            latency_ms: figure(|it| it.latency_ms),
            execution_ms: figure(|it| it.execution_ms),
        },
        mean_execution_ms: mean(context.senses.reports.values().map(|(_, report)| report.execution_ms)),
    }
}
