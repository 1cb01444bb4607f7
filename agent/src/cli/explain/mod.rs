//! `covey explain`.

mod text;

use std::time::Duration;

use anyhow::{Context, Result};
use covey_shared::models::{Tally, Task};
use covey_shared::names::{ProjectName, ServiceName};
use covey_shared::placement::{Room, Tenure, admit};
use covey_shared::pods::PodState;
use covey_shared::release::Release;
use covey_shared::rollout::Plan;
use covey_shared::scale::Size;
use covey_shared::scale::site::{Autoscale, Sizing};
use covey_shared::slack::{Loan, Lodging};
use covey_shared::spec::{Class, Copies, Group};
use covey_shared::units::{Millicores, Resources};
use serde::Serialize;

use super::print;
use crate::operator::Session;
use crate::operator::patches::Queued;

#[derive(clap::Args)]
pub struct Explain {
    #[arg(value_name = "PROJECT/SERVICE", value_parser = super::service)]
    service: (ProjectName, ServiceName),
    #[arg(long)]
    json: bool,
}

/// `--json`, in the units of `status --json`.
#[derive(Serialize)]
struct Explanation {
    project: ProjectName,
    service: ServiceName,
    placement: &'static str,
    pods: Vec<Pod>,
    gateways: Vec<Gateway>,
    autoscale: Option<Scaling>,
    patches: Vec<Queued>,
    models: Vec<Model>,
}

#[derive(Serialize)]
struct Pod {
    name: String,
    gateway: String,
    state: String,
    reason: Option<String>,
    /// Of an elastic pod.
    cap: Option<Resources>,
    evictions: u32,
}

/// How a gateway stands for one more replica.
#[derive(Serialize)]
struct Gateway {
    name: String,
    replicas: u32,
    refusal: Option<String>,
    /// The free shares of CPU and of memory, added.
    balance: f64,
    slack: Vec<Resources>,
}

#[derive(Serialize)]
struct Scaling {
    mode: &'static str,
    #[serde(skip)]
    spec: Autoscale,
    /// The gateway that decides, if it has answered.
    by: Option<String>,
    lessons: u64,
    steps: Vec<Step>,
}

#[derive(Serialize)]
struct Step {
    seconds_ago: u64,
    from: Size,
    to: Size,
    rate: Option<f32>,
    latency_ms: Option<f32>,
    cpu_used: Option<Millicores>,
    throttled: Option<f32>,
    reason: String,
}

#[derive(Serialize)]
struct Model {
    task: Task,
    #[serde(flatten)]
    tally: Tally,
}

impl Explain {
    pub async fn run(self, mut session: Session) -> Result<()> {
        let (project, service) = &self.service;
        let papers = session.project(project).await?;
        session.put_away();
        let (plan, release) = papers
            .planned()
            .with_context(|| format!("{project} is still being planned; try again in a moment"))?;
        let groups = release.spec.groups();
        let group = groups.iter().find(|group| group.contains(service)).with_context(|| {
            let names: Vec<_> = release.spec.services.keys().map(ServiceName::as_str).collect();
            format!(
                "{project} has no service {service}\n  help: it has {}",
                if names.is_empty() { "none".into() } else { names.join(", ") }
            )
        })?;
        let spec = &release.spec.services[service];
        let tasks = [
            (Task::Placement, matches!(group.copies, Copies::Stateless(_))),
            (Task::Scale, spec.autoscale.is_some()),
            (Task::Slack, spec.class == Class::Elastic),
            (Task::Peer, spec.class == Class::Elastic),
        ];
        let explanation = Explanation {
            project: project.clone(),
            service: service.clone(),
            placement: match group.copies {
                Copies::Everywhere => "everywhere",
                Copies::Homed(_) => "home",
                Copies::Stateless(_) => "spread",
            },
            pods: self.pods(&session),
            gateways: gateways(&session, plan, release, group),
            autoscale: spec.autoscale.clone().map(|spec| self.scaling(&session, spec)),
            patches: session.queue(&papers, Some(service)),
            models: tasks
                .into_iter()
                .filter(|(_, applies)| *applies)
                .map(|(task, _)| model(&session, task))
                .collect(),
        };
        print(if self.json { serde_json::to_string_pretty(&explanation)? } else { explanation.to_string() })
    }

    fn pods(&self, session: &Session) -> Vec<Pod> {
        let (project, service) = &self.service;
        let mut pods = Vec::new();
        for (record, status) in session.statuses(project) {
            let loans = session.reports.get(&record.id()).map_or(&[][..], |report| &report.insight.loans);
            for pod in status.pods.iter().filter(|pod| pod.key.service == *service) {
                let loan = loans
                    .iter()
                    .find(|((of, key), _)| (of, key) == (project, &pod.key))
                    .map(|(_, loan)| loan);
                pods.push(Pod {
                    name: pod.name.clone(),
                    gateway: record.member.name.to_string(),
                    state: pod.state.to_string(),
                    reason: pod
                        .state
                        .reason()
                        .or(loan.filter(|_| pod.state != PodState::Completed).and_then(lodging)),
                    cap: loan.filter(|loan| loan.lodging.may_run()).map(|loan| loan.cap),
                    evictions: loan.map_or(0, |loan| loan.evictions),
                });
            }
        }
        pods.sort_by(|a, b| (&a.name, &a.gateway).cmp(&(&b.name, &b.gateway)));
        pods
    }

    fn scaling(&self, session: &Session, spec: Autoscale) -> Scaling {
        let account = session.reports.values().find_map(|report| {
            let (_, account) = report.insight.scaling.iter().find(|(of, _)| *of == self.service)?;
            Some((report.record.member.name.to_string(), account))
        });
        let (by, account) = account.unzip();
        Scaling {
            mode: if spec.recommend { "recommend" } else { "auto" },
            spec,
            by,
            lessons: account.map_or(0, |account| account.lessons),
            steps: account.iter().flat_map(|account| &account.steps).map(step).collect(),
        }
    }
}

fn lodging(loan: &Loan) -> Option<String> {
    Some(match &loan.lodging {
        Lodging::Peer(peer) => format!("in the slack of {peer}"),
        Lodging::Unreserved => "in unreserved room, since no rigid pod here has the slack".into(),
        Lodging::Throttled => "throttled, since rigid pods need what it borrowed".into(),
        Lodging::Queued(_) => return None,
    })
}

fn step((ago, sizing): &(Duration, Sizing)) -> Step {
    let Sizing { from, to, rate, cpu_used, throttled, .. } = *sizing;
    let hindrance = sizing.hindrance.map(|hindrance| format!("; {hindrance}")).unwrap_or_default();
    let latency_ms = sizing.latency.map(|latency| latency.as_secs_f32() * 1000.0);
    let reason = format!("{}{hindrance}", sizing.reason);
    Step { seconds_ago: ago.as_secs(), from, to, rate, latency_ms, cpu_used, throttled, reason }
}

fn gateways(session: &Session, plan: &Plan, release: &Release, group: &Group) -> Vec<Gateway> {
    let gateway = |record| {
        let room = Room::under(record, release, &plan.placement);
        Gateway {
            name: record.member.name.to_string(),
            replicas: room.copies(group),
            refusal: admit(&release.spec, group, &room, Tenure::New).err().map(|refusal| refusal.to_string()),
            balance: room.rba() as f64 / 1000.0,
            slack: record.load.slack.clone(),
        }
    };
    let mut gateways: Vec<_> = session.gateways().into_iter().map(gateway).collect();
    gateways.sort_by(|a, b| a.name.cmp(&b.name));
    gateways
}

fn model(session: &Session, task: Task) -> Model {
    let tallies = session.reports.values().filter_map(|report| report.insight.models.get(&task));
    let add = |sum: Tally, it: &Tally| Tally {
        asked: sum.asked.saturating_add(it.asked),
        fallbacks: sum.fallbacks.saturating_add(it.fallbacks),
    };
    Model { task, tally: tallies.fold(Tally::default(), add) }
}
