//! `covey status`.

use std::collections::BTreeSet;

use anyhow::Result;
use covey_shared::names::{ProjectName, ServiceName};
use covey_shared::pods::PodState;
use covey_shared::release::Papers;
use covey_shared::rollout::Verdict;
use covey_shared::spec::{Class, Copies, Group, Service};
use covey_shared::trust::Member;
use covey_shared::units::{Bytes, Millicores, Resources};
use covey_shared::wire::HostUsage;
use serde::Serialize;

use super::upkeep::view::{self, Course, Place};
use super::{print, printable, table};
use crate::operator::Session;
use crate::operator::patches::{Queued, queue_table};

/// `--json`. CPU is in millicores, sizes are in bytes, and what is unknown is null.
#[derive(Serialize)]
struct Status {
    site: String,
    gateways: Vec<Gateway>,
    projects: Vec<Project>,
    services: Vec<ServiceStatus>,
    patches: Vec<Queued>,
    /// The latest, unless it was cancelled.
    upgrade: Option<Upgrade>,
}

#[derive(Serialize)]
struct Upgrade {
    state: &'static str,
    /// Why it has halted, or what the gateway whose turn it is does.
    reason: Option<String>,
    gateways: Vec<Turn>,
}

#[derive(Serialize)]
struct Turn {
    name: String,
    state: Place,
}

#[derive(Serialize)]
struct Gateway {
    name: String,
    key: String,
    /// It only takes jobs.
    cloud: bool,
    state: &'static str,
    /// By `covey drain`, also while it is away.
    drained: bool,
    remarks: Vec<String>,
    address: Option<String>,
    platform: String,
    labels: std::collections::BTreeMap<String, String>,
    brokers: Option<u32>,
    capacity: Option<Resources>,
    reserved: Option<Resources>,
    usage: HostUsage,
    /// Over the uplink, this month.
    downloaded: Option<Bytes>,
}

#[derive(Serialize)]
struct Project {
    name: ProjectName,
    generation: u64,
    committed: Option<u64>,
    state: &'static str,
    remarks: Vec<String>,
}

#[derive(Serialize)]
struct ServiceStatus {
    project: ProjectName,
    name: ServiceName,
    image: String,
    desired: usize,
    ready: usize,
    pods: Vec<Pod>,
}

#[derive(Serialize)]
struct Pod {
    name: String,
    gateway: Option<String>,
    state: String,
    reason: Option<String>,
    class: Class,
    peer: Option<String>,
    cpu: Option<Millicores>,
    memory: Option<Bytes>,
}

pub async fn run(mut session: Session, json: bool) -> Result<()> {
    session.survey(&BTreeSet::new()).await?;
    let names = session.read_all_papers().await?;
    session.read_orders().await?;
    session.put_away();

    let mut gateways: Vec<_> = session.roster.members().map(|member| gateway(&session, member)).collect();
    gateways.sort_by(|a, b| a.name.cmp(&b.name));
    let mut status = Status {
        site: session.home.site.charter.name.to_string(),
        gateways,
        projects: Vec::new(),
        services: Vec::new(),
        patches: Vec::new(),
        upgrade: Course::of(&session).map(|course| upgrade(&session, &course)),
    };
    for (name, papers) in session.papers.iter().filter(|(name, _)| names.contains(*name)) {
        status.projects.extend(project(&session, name, papers));
        status.patches.extend(session.queue(papers, None));
        let release = papers.planned().map(|(_, release)| release).or(papers.target());
        for group in release.iter().flat_map(|release| release.spec.groups()) {
            status.services.extend(
                group
                    .services
                    .iter()
                    .map(|service| self::service(&session, (name, papers), &group, *service)),
            );
        }
    }
    status.services.sort_by(|a, b| (&a.project, &a.name).cmp(&(&b.project, &b.name)));
    print(if json { serde_json::to_string_pretty(&status)? } else { text(&status) })
}

fn gateway(session: &Session, member: &Member) -> Gateway {
    let id = member.enrolment.gateway;
    let (record, report) = (session.records.get(&id), session.reports.get(&id));
    let drained = view::is_drained(session, id);
    let away = || ("away", Vec::from_iter(drained.then(|| "it is drained".into())));
    let (state, remarks) = record.map_or_else(away, |record| view::condition(session, record));
    Gateway {
        name: member.name.to_string(),
        key: id.to_string(),
        cloud: member.cloud,
        state,
        drained,
        remarks,
        address: record.and_then(|record| record.profile.address).map(|address| address.ip().to_string()),
        platform: member.platform.to_string(),
        labels: record.map(|record| record.profile.labels.clone()).unwrap_or_default(),
        downloaded: record.map(|record| record.downloaded.map_or(Bytes(0), |(_, bytes)| bytes)),
        brokers: report.map(|report| report.brokers),
        capacity: record.map(|record| record.profile.capacity),
        reserved: record.map(|record| record.projects.values().map(|status| status.claims.reserved).sum()),
        usage: report.map(|report| report.host).unwrap_or_default(),
    }
}

fn upgrade(session: &Session, course: &Course) -> Upgrade {
    let (state, reason) = match (course.current, course.halt) {
        (None, _) => ("finished", None),
        (_, Some(halt)) => ("halted", Some(halt.describe(&session.roster))),
        (Some(id), None) => {
            ("running", Some(format!("{}: {}", session.roster.name(&id), view::activity(session, id))))
        }
    };
    let turns = course.places.iter().map(|&(id, state)| Turn { name: session.roster.name(&id), state });
    Upgrade { state, reason, gateways: turns.collect() }
}

/// `None` once it has been removed.
fn project(session: &Session, name: &ProjectName, papers: &Papers) -> Option<Project> {
    let target = papers.target()?;
    let plan = papers.plan.as_ref().filter(|plan| plan.target == target.id());
    let is_paused =
        papers.directions.as_ref().is_some_and(|directions| directions.paused == Some(target.id()));
    let (state, failure) = match plan.map_or(&Verdict::Pending, |plan| &plan.verdict) {
        Verdict::Committed if target.spec.is_empty() => return None,
        Verdict::Committed => ("committed", None),
        Verdict::Pending if is_paused => ("paused", None),
        Verdict::Pending => ("rolling-out", None),
        Verdict::Halted(failure) => ("halted", Some(failure)),
        Verdict::Undone(failure) => ("rolled-back", Some(failure)),
    };
    let mut remarks = Vec::from_iter(failure.map(|failure| format!("failed {}", session.describe(failure))));
    remarks.extend(session.away_homes(target));
    if let Some(plan) = plan {
        for standing in session.standings(name).iter().filter(|standing| !standing.is_done()) {
            remarks.push(format!(
                "{}: {}",
                session.roster.name(&standing.gateway),
                session.activity(standing, plan, is_paused).0
            ));
        }
        for (group, reasons) in &plan.placement.unplaced {
            remarks.extend(reasons.iter().map(|(gateway, why)| {
                format!("{group} has no place on {}: {why}", session.roster.name(gateway))
            }));
        }
    }
    for (record, status) in session.statuses(name) {
        let gateway = &record.member.name;
        remarks.extend(status.refused.iter().map(|(_, why)| format!("{gateway} refused a release: {why}")));
        remarks.extend(
            status.kept.iter().map(|service| {
                format!("{gateway} kept {service} on the failed release, for its data's sake")
            }),
        );
        remarks.extend(
            status.conflicts.iter().map(|path| format!("{gateway} kept {path:?} as a container wrote it")),
        );
    }
    let committed = papers.committed().map(|committed| committed.generation);
    Some(Project { name: name.clone(), generation: target.generation, committed, state, remarks })
}

fn service(
    session: &Session,
    (project, papers): (&ProjectName, &Papers),
    group: &Group,
    (name, spec): (&ServiceName, &Service),
) -> ServiceStatus {
    let pod = |name, gateway, state: &str, reason| Pod {
        name,
        gateway: Some(gateway),
        state: state.into(),
        reason,
        class: spec.class,
        peer: None,
        cpu: None,
        memory: None,
    };
    let (mut pods, mut ready) = (Vec::new(), BTreeSet::new());
    for (record, status) in session.statuses(project) {
        for status in status.pods.iter().filter(|pod| pod.key.service == *name) {
            let reason = status.state.reason();
            let report = session.reports.get(&record.id());
            let usage = report
                .and_then(|report| report.pods.get(&(project.clone(), status.key.clone())))
                .copied()
                .unwrap_or_default();
            let seen =
                pod(status.name.clone(), record.member.name.to_string(), &status.state.to_string(), reason);
            pods.push(Pod { peer: status.peer.clone(), cpu: usage.cpu, memory: usage.memory, ..seen });
            ready.extend((status.state == PodState::Ready).then_some((record.id(), &status.key)));
        }
    }
    let seats: Vec<_> = papers.plan.iter().flat_map(|plan| plan.placement.seats_of(group.name)).collect();
    let indexes = |slot| group.pods(slot).filter(|(service, ..)| *service == name).map(|(.., index)| index);
    for seat in
        seats.iter().filter(|seat| session.gateways().iter().all(|record| record.id() != seat.gateway))
    {
        for index in indexes(seat.slot) {
            let name = spec.container_name(project, name, index);
            pods.push(pod(
                name,
                session.roster.name(&seat.gateway),
                "unknown",
                Some("its gateway is away".into()),
            ));
        }
    }
    pods.sort_by(|a, b| (&a.name, &a.gateway).cmp(&(&b.name, &b.gateway)));
    let copies = match group.copies {
        Copies::Everywhere => seats.len(),
        Copies::Homed(count) | Copies::Stateless(count) => {
            *papers.plan.as_ref().and_then(|plan| plan.placement.wanted.get(name)).unwrap_or(&count) as usize
        }
    };
    let image = spec.images.values().next().map(|image| image.name.clone()).unwrap_or_default();
    ServiceStatus {
        project: project.clone(),
        name: name.clone(),
        image,
        desired: copies * indexes(0).count(),
        ready: ready.len(),
        pods,
    }
}

fn upkeep(status: &Status) -> Option<String> {
    let remarks = status
        .gateways
        .iter()
        .flat_map(|it| it.remarks.iter().map(|remark| format!("{}: {remark}", it.name)));
    let mut lines: Vec<_> = remarks.collect();
    if let Some(Upgrade { state, reason: Some(reason), gateways }) = &status.upgrade {
        let count = |place| gateways.iter().filter(|turn| turn.state == place).count();
        let (done, all) = (count(Place::Upgraded), gateways.len() - count(Place::Skipped));
        lines
            .extend([format!("Upgrade: {state}, with {done} of {all} gateways done"), format!("  {reason}")]);
    }
    (!lines.is_empty()).then(|| lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n"))
}

fn text(status: &Status) -> String {
    fn known<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
        value.map_or_else(|| "-".into(), show)
    }
    let percent = |permille| known(permille, |permille: u16| format!("{}%", permille / 10));
    let size = |bytes| known(bytes, |bytes: Bytes| bytes.to_string());
    let gateways = status.gateways.iter().map(|gateway| {
        let (usage, is_ambiguous) =
            (gateway.usage, status.gateways.iter().filter(|other| other.name == gateway.name).count() > 1);
        [
            if is_ambiguous {
                format!("{} ({:.8})", gateway.name, gateway.key)
            } else {
                gateway.name.clone()
            },
            format!("{}{}", gateway.state, if gateway.cloud { " (cloud)" } else { "" }),
            known(gateway.address.clone(), |address| address),
            percent(usage.cpu_permille),
            percent(usage.memory_permille),
            size(usage.disk_free),
            known(usage.temperature_celsius, |celsius| format!("{celsius} °C")),
        ]
    });
    let mut parts =
        vec![table(["GATEWAY", "STATE", "ADDRESS", "CPU", "MEMORY", "DISK FREE", "TEMPERATURE"], gateways)];
    parts.extend(upkeep(status));
    for project in &status.projects {
        let remarks: String =
            project.remarks.iter().map(|remark| format!("\n  {}", printable(remark))).collect();
        let mut rows = Vec::new();
        for service in status.services.iter().filter(|service| service.project == project.name) {
            let mut lead = [service.name.to_string(), format!("{}/{}", service.ready, service.desired)];
            for pod in &service.pods {
                let [name, ready] = std::mem::take(&mut lead);
                let remark = pod
                    .reason
                    .clone()
                    .or_else(|| Some(format!("elastic, in the slack of {}", pod.peer.as_ref()?)));
                let state = remark.map_or_else(
                    || pod.state.clone(),
                    |remark| format!("{} ({})", pod.state, printable(&remark)),
                );
                let cpu = known(pod.cpu, |cpu| format!("{:.2}", f64::from(cpu.0) / 1000.0));
                rows.push([
                    name,
                    ready,
                    printable(&pod.name),
                    pod.gateway.clone().unwrap_or_default(),
                    cpu,
                    size(pod.memory),
                    state,
                ]);
            }
            if service.pods.is_empty() {
                rows.push(std::array::from_fn(|column| lead.get(column).cloned().unwrap_or_default()));
            }
        }
        let services = table(["SERVICE", "READY", "CONTAINER", "GATEWAY", "CPU", "MEMORY", "STATE"], rows);
        let committed = project.committed.filter(|committed| *committed != project.generation);
        let committed =
            committed.map(|committed| format!(" (the last committed is {committed})")).unwrap_or_default();
        parts.push(format!(
            "Project {}: release {}, {}{committed}{remarks}\n{services}",
            project.name, project.generation, project.state
        ));
    }
    parts.extend(queue_table(&status.patches));
    if status.projects.is_empty() {
        parts.push(format!("Site {} has no project. `covey deploy` adds one.", status.site));
    }
    parts.join("\n\n")
}
