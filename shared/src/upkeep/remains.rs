//! What a drained gateway still runs of a project, and why. Gateways and operators judge it alike.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Hold;
use crate::names::{ProjectName, ServiceName};
use crate::placement::{Placement, Refusal, Seat};
use crate::pods::{PodState, Wait};
use crate::release::{Papers, Release};
use crate::rollout::{Plan, Standing, Verdict};
use crate::spec::{Copies, Group};
use crate::trust::{GatewayId, Roster};
use crate::wire::{Phase, PodStatus, Record};

/// Replicas that have not come back by then have no room, and are not waited for.
pub const RETURN_PATIENCE: Duration = Duration::from_secs(45);

/// Why a replica does not leave.
#[derive(Clone, Debug, PartialEq)]
pub enum Stay {
    Home,
    Global,
    NoRoom(Vec<(GatewayId, Refusal)>),
    NoSlack,
    Halted,
}

impl Stay {
    pub fn describe(&self, roster: &Roster) -> String {
        match self {
            Self::Home => "this is its home".into(),
            Self::Global => "it runs on every gateway".into(),
            Self::NoSlack => "no other gateway has room and slack for it".into(),
            Self::Halted => "the release of its project is halted".into(),
            Self::NoRoom(reasons) if reasons.is_empty() => "no other gateway is up".into(),
            Self::NoRoom(reasons) => {
                let mut alike = BTreeMap::<_, BTreeSet<_>>::new();
                for (gateway, why) in reasons {
                    alike.entry(why.to_string()).or_default().insert(roster.name(gateway));
                }
                let line = |(why, names)| format!("{}: {why}", Vec::from_iter(names).join(", "));
                let each: Vec<_> = alike.into_iter().map(line).collect();
                format!("no other gateway can take it ({})", each.join("; "))
            }
        }
    }
}

/// A project on the site.
pub struct Presence<'a> {
    pub plan: &'a Plan,
    pub release: &'a Release,
    /// The live gateways whose engines work.
    gateways: &'a [&'a Record],
    groups: Vec<Group<'a>>,
    is_rolling_out: bool,
}

impl<'a> Presence<'a> {
    pub fn of(papers: &'a Papers, gateways: &'a [&'a Record]) -> Option<Self> {
        let (plan, release) = papers.planned()?;
        let is_rolling_out = plan.verdict == Verdict::Pending || papers.target()?.id() != plan.target;
        Some(Self { plan, release, gateways, groups: release.spec.groups(), is_rolling_out })
    }

    pub fn project(&self) -> ProjectName {
        self.release.project.clone()
    }

    /// Nothing of it starts or stops then.
    fn is_halted(&self) -> bool {
        matches!(self.plan.verdict, Verdict::Halted(_))
    }

    fn standing(&self, gateway: GatewayId) -> Option<Standing<'a>> {
        let record = self.gateways.iter().find(|record| record.id() == gateway)?;
        Some(Standing::of(record, &self.release.project, self.plan, &self.groups))
    }

    /// Without the one-shot services, which are no loss.
    fn pods(&self, gateway: GatewayId) -> impl Iterator<Item = &PodStatus> {
        let record = self.gateways.iter().find(|record| record.id() == gateway);
        let status = record.and_then(|record| record.projects.get(&self.release.project));
        status.into_iter().flat_map(|status| &status.pods).filter(|pod| {
            pod.state != PodState::Completed && !self.release.spec.is_one_shot(&pod.key.service)
        })
    }

    /// The services that stay on a drained gateway under `placement`.
    pub fn staying(&self, gateway: GatewayId, placement: &Placement) -> Vec<(&'a ServiceName, Stay)> {
        let why = |group: &Group| match group.copies {
            Copies::Homed(_) => {
                placement.seats_of(group.name).any(|seat| seat.gateway == gateway).then_some(Stay::Home)
            }
            Copies::Everywhere => Some(Stay::Global),
            Copies::Stateless(_) if self.is_halted() => Some(Stay::Halted),
            Copies::Stateless(_) => {
                let mut stranded = placement.stranded.iter();
                let here = stranded.find(|it| it.group == *group.name && it.gateway == gateway);
                here.map(
                    |it| if group.is_elastic() { Stay::NoSlack } else { Stay::NoRoom(it.reasons.clone()) },
                )
            }
        };
        let services =
            self.groups.iter().flat_map(|group| group.services.iter().map(move |(name, _)| (*name, group)));
        let running = services.filter(|(name, _)| self.pods(gateway).any(|pod| pod.key.service == **name));
        running.filter_map(|(name, group)| Some((name, why(group)?))).collect()
    }

    /// The services of which the gateway runs a replica that does not stay.
    pub fn going(&self, gateway: GatewayId, placement: &Placement) -> Vec<&'a ServiceName> {
        let staying = self.staying(gateway, placement);
        let goes = |name: &&ServiceName| {
            self.pods(gateway).any(|pod| pod.key.service == **name)
                && staying.iter().all(|(it, _)| it != name)
        };
        self.release.spec.services.keys().filter(goes).collect()
    }

    /// What a drain of the gateway still waits for. `matters` picks the services whose replacements must be ready.
    pub fn leaving(
        &self,
        gateway: GatewayId,
        matters: impl Fn(&ProjectName, &ServiceName) -> bool,
    ) -> Option<Hold> {
        if self.is_halted() {
            return None;
        }
        let (placement, project) = (&self.plan.placement, self.project());
        let mut moved = placement
            .seats
            .iter()
            .filter(|seat| seat.origin == Some(gateway) && matters(&project, &seat.group));
        if let Some(hold) = moved.find_map(|seat| self.arrival(seat)) {
            return Some(hold);
        }
        let standing = self.standing(gateway)?;
        match (standing.phase, self.going(gateway, placement).first()) {
            (Some(Phase::Waiting(Wait::Lock(service))), _) => Some(Hold::Lock(project, service.clone())),
            (Some(Phase::Waiting(Wait::Gate(service))), _) => Some(Hold::Stop(project, service.clone())),
            (_, going) if going.is_some() || !standing.is_at_rest() => Some(Hold::Moves(project)),
            _ => None,
        }
    }

    /// Why a seat is not filled yet.
    fn arrival(&self, seat: &Seat) -> Option<Hold> {
        let group = self.groups.iter().find(|group| *group.name == seat.group)?;
        let record = self.gateways.iter().find(|record| record.id() == seat.gateway)?;
        let pods = record.projects.get(&self.release.project).map_or(&[][..], |status| &status.pods);
        let (service, ..) = group.pods(seat.slot).find(|(service, _, index)| {
            let mut own = pods.iter().filter(|pod| (&pod.key.service, pod.key.index) == (service, *index));
            !self.release.spec.is_one_shot(service)
                && !own.any(|pod| {
                    matches!(pod.state, PodState::Ready | PodState::Completed) || pod.state.awaits_slack()
                })
        })?;
        let is_fetching = matches!(self.standing(seat.gateway)?.phase, Some(Phase::Fetching { .. }));
        let hold = if is_fetching { Hold::Fetch } else { Hold::Replacement };
        Some(hold(self.project(), service.clone(), seat.gateway))
    }

    /// A rollout, or replicas that are on their way anywhere.
    pub fn unrest(&self) -> Option<Hold> {
        let is_moving = |record: &&Record| self.standing(record.id()).is_some_and(|now| !now.is_at_rest());
        if self.is_rolling_out {
            return Some(Hold::Rollout(self.project()));
        }
        (!self.is_halted() && self.gateways.iter().any(is_moving)).then(|| Hold::Moves(self.project()))
    }

    /// Whether replicas have yet to come back to a gateway that takes work again.
    pub fn is_awaited(&self, gateway: GatewayId) -> bool {
        let placement = &self.plan.placement;
        let has_none = |group| placement.seats_of(group).all(|seat| seat.gateway != gateway);
        let is_owed =
            placement.seats.iter().any(|seat| seat.origin == Some(gateway) && has_none(&seat.group));
        let is_unheard =
            placement.unplaced.values().flatten().any(|why| *why == (gateway, Refusal::Draining));
        let is_moving = self.standing(gateway).is_some_and(|now| !now.is_at_rest());
        !self.is_halted() && (is_owed || is_unheard || is_moving)
    }
}

/// What a drained gateway's jobs would lose if it went down now.
pub fn unfinished_jobs(gateway: &Record) -> Option<Hold> {
    let running = gateway.jobs.running.len();
    (!gateway.jobs.is_idle()).then_some(if running > 0 { Hold::Jobs(running) } else { Hold::Keepers })
}
