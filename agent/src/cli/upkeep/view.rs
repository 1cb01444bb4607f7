//! Drains and upgrades as the operator sees them.

use covey_shared::names::{ProjectName, ServiceName};
use covey_shared::trust::GatewayId;
use covey_shared::upkeep::{Halt, Hold, Presence, Stage, Upgrade, halt_among, unfinished_jobs};
use covey_shared::wire::Record;
use serde::Serialize;

use crate::operator::Session;

pub fn projects<'a>(session: &'a Session, gateways: &'a [&'a Record]) -> Vec<Presence<'a>> {
    let known = session.papers.iter().filter(|(name, _)| session.statuses(name).next().is_some());
    known.filter_map(|(_, papers)| Presence::of(papers, gateways)).collect()
}

pub fn is_drained(session: &Session, gateway: GatewayId) -> bool {
    session.orders.as_ref().is_some_and(|orders| orders.drained.contains_key(&gateway))
}

/// What a gateway's drain waits for. `matters` picks the services whose replacements must be ready.
pub fn leaving(
    session: &Session,
    record: &Record,
    matters: impl Fn(&ProjectName, &ServiceName) -> bool,
) -> Option<Hold> {
    let gateways = session.gateways();
    let replicas =
        projects(session, &gateways).iter().find_map(|project| project.leaving(record.id(), &matters));
    replicas.or_else(|| unfinished_jobs(record))
}

/// A line for each service that stays on a drained gateway.
pub fn staying(session: &Session, gateway: GatewayId) -> Vec<String> {
    let (gateways, mut lines) = (session.gateways(), Vec::new());
    for project in projects(session, &gateways) {
        lines.extend(project.staying(gateway, &project.plan.placement).iter().map(|(service, why)| {
            format!("{}/{service} stays: {}", project.project(), why.describe(&session.roster))
        }));
    }
    lines
}

/// A live gateway's state in `covey status`, and remarks on it.
pub fn condition(session: &Session, record: &Record) -> (&'static str, Vec<String>) {
    let status = &record.upkeep;
    let remarks = || staying(session, record.id());
    match status.stage {
        _ if status.is_down() => ("upgrading", Vec::new()),
        _ if !record.engine_up => ("no-engine", Vec::new()),
        Some(Stage::Draining) => ("draining", remarks()),
        Some(Stage::Failed) if !Course::is_under_way(session) => {
            ("drained", Vec::from_iter(status.halt.as_ref().map(|halt| halt.describe(&session.roster))))
        }
        _ if !status.is_draining() => ("ready", Vec::new()),
        _ => match leaving(session, record, |_, _| true) {
            Some(hold) => {
                let wait = format!("waiting for {}", hold.describe(&session.roster));
                ("draining", [vec![wait], remarks()].concat())
            }
            None => ("drained", remarks()),
        },
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    Upgraded,
    Skipped,
    Current,
    Waiting,
}

/// How far the latest upgrade is.
pub struct Course<'a> {
    pub upgrade: &'a Upgrade,
    pub places: Vec<(GatewayId, Place)>,
    /// `None` once it has finished.
    pub current: Option<GatewayId>,
    pub halt: Option<&'a Halt>,
}

impl<'a> Course<'a> {
    pub fn of(session: &'a Session) -> Option<Self> {
        let orders = session.orders.as_ref()?;
        let upgrade = orders.upgrade.as_ref()?;
        let passed = upgrade.passed(session.records.values().map(|record| record.upkeep.passed));
        let current = upgrade.ahead(passed).next().map(|(_, gateway)| gateway);
        let place = |(position, &gateway)| match () {
            () if upgrade.skipped.contains(&gateway) => (gateway, Place::Skipped),
            () if position < passed.count => (gateway, Place::Upgraded),
            () if current == Some(gateway) => (gateway, Place::Current),
            () => (gateway, Place::Waiting),
        };
        let places = upgrade.route.iter().enumerate().map(place).collect();
        let halt = halt_among(session.records.values(), orders.round).filter(|_| current.is_some());
        Some(Self { upgrade, places, current, halt })
    }

    pub fn is_under_way(session: &Session) -> bool {
        Course::of(session).is_some_and(|course| course.current.is_some())
    }

    pub fn names(&self, session: &Session, place: Place) -> Vec<String> {
        self.places.iter().filter(|(_, at)| *at == place).map(|(id, _)| session.roster.name(id)).collect()
    }
}

/// What the gateway whose turn it is does.
pub fn activity(session: &Session, gateway: GatewayId) -> String {
    let Some(status) = session.records.get(&gateway).map(|record| &record.upkeep) else {
        return "away".into();
    };
    let stage = status.stage.map(|stage| stage.to_string());
    let wait = status.hold.as_ref().map(|hold| format!("waiting for {}", hold.describe(&session.roster)));
    let words: Vec<_> = stage.into_iter().chain(wait).collect();
    if words.is_empty() { "waiting to begin".into() } else { words.join(", ") }
}
