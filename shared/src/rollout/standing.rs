//! Where each live gateway stands with a plan.

use super::Plan;
use crate::digest::Digest;
use crate::names::{ProjectName, ServiceName};
use crate::spec::Group;
use crate::trust::GatewayId;
use crate::wire::{Phase, Record};

#[derive(Debug)]
pub struct Standing<'a> {
    pub gateway: GatewayId,
    pub assignment: Digest,
    /// `None` until the gateway has heard of its assignment.
    pub phase: Option<&'a Phase>,
    pub cleared: bool,
    pub services: Vec<&'a ServiceName>,
}

impl<'a> Standing<'a> {
    pub fn of(record: &'a Record, project: &ProjectName, plan: &Plan, groups: &[Group<'a>]) -> Self {
        let gateway = record.id();
        let assigned = plan.assignment(gateway);
        let assignment = assigned.digest();
        let progress = record.projects.get(project).and_then(|status| status.progress.as_ref());
        let seated = groups.iter().filter(|group| assigned.seats.iter().any(|(name, _)| name == group.name));
        Self {
            gateway,
            assignment,
            phase: progress.filter(|(of, _)| *of == assignment).map(|(_, phase)| phase),
            cleared: plan.cleared.get(&gateway) == Some(&assignment),
            services: seated.flat_map(|group| &group.services).map(|(name, _)| *name).collect(),
        }
    }

    pub fn is_fetching(&self) -> bool {
        !self.cleared && matches!(self.phase, None | Some(Phase::Fetching { .. }))
    }

    pub fn is_switching(&self) -> bool {
        let heard_late = self.cleared && matches!(self.phase, None | Some(Phase::Prepared { .. }));
        heard_late || self.phase == Some(&Phase::Switching)
    }

    pub fn is_settled(&self) -> bool {
        self.phase == Some(&Phase::Settled)
    }

    /// It will change nothing more by itself.
    pub fn is_at_rest(&self) -> bool {
        self.is_done() || matches!(self.phase, Some(Phase::Waiting(_)))
    }

    /// Settled, or as near as it will come.
    pub fn is_done(&self) -> bool {
        matches!(self.phase, Some(Phase::Settled | Phase::Failed { .. }))
    }
}
