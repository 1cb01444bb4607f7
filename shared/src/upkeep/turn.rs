//! Every rule on whether a gateway may go down for an upgrade.
//!
//! Under one version of the orders it is only ever one gateway's turn, since the route is fixed and a turn passes
//! only when its holder has durably ended it. Across versions, a gateway goes down only once every other has said
//! that it holds the same version and is not down. One that has said so can no longer begin under an earlier version,
//! and cannot begin under a later one without our word. So no record, however late, lets two go down together.

use std::collections::BTreeSet;

use super::{Halt, Hold, OrdersId, Upgrade};
use crate::names::{ProjectName, ServiceName};
use crate::trust::GatewayId;
use crate::wire::Record;

pub type Services = BTreeSet<(ProjectName, ServiceName)>;

/// The site and the gateway, as an upgrade sees them.
pub struct Scene<'a> {
    pub me: GatewayId,
    /// The other live gateways.
    pub others: &'a [&'a Record],
    /// Without cloud agents, which the site can do without.
    pub enrolled: BTreeSet<GatewayId>,
    /// It has heard enough of the site to know who is live.
    pub informed: bool,
    pub site_brokers: usize,
    pub connected_brokers: u32,
    pub window_is_open: bool,
    pub engine_is_up: bool,
    /// A rollout, or replicas that are on their way.
    pub unrest: Option<Hold>,
    /// What has yet to leave.
    pub leaving: Option<Hold>,
    pub jobs: Option<Hold>,
    /// An application whose lock the agent does not hold.
    pub locked: Option<Hold>,
    /// The services with a ready replica here, and those with one that is not, with its state.
    pub ready: Services,
    pub unready: Vec<(ProjectName, ServiceName, String)>,
    /// A project with replicas that should come back.
    pub awaited: Option<ProjectName>,
}

impl Scene<'_> {
    pub fn record(&self, gateway: GatewayId) -> Option<&Record> {
        self.others.iter().copied().find(|record| record.id() == gateway)
    }

    /// Why the site cannot spare this gateway now, which runs `hosted` brokers.
    pub(super) fn objection(&self, orders: OrdersId, upgrade: &Upgrade, hosted: u32) -> Option<Hold> {
        let known = self.enrolled.iter().chain(&upgrade.route);
        let mut needed = known.filter(|id| **id != self.me && !upgrade.absent.contains(id));
        let away = needed.find(|id| self.record(**id).is_none_or(|record| !record.engine_up));
        let find = |is: &dyn Fn(&Record) -> bool| self.others.iter().find(|it| is(it)).map(|it| it.id());
        away.copied()
            .map(Hold::Away)
            .or_else(|| (!self.window_is_open && !upgrade.urgent).then_some(Hold::Window))
            .or_else(|| find(&|record| record.upkeep.orders != Some(orders)).map(Hold::Unaware))
            .or_else(|| find(&|record| record.upkeep.is_down()).map(Hold::Busy))
            .or_else(|| self.left_without_broker(upgrade, hosted).map(Hold::Broker))
    }

    fn left_without_broker(&self, upgrade: &Upgrade, hosted: u32) -> Option<GatewayId> {
        let is_agreed = self.site_brokers <= hosted as usize && upgrade.sole_broker == Some(self.me);
        let on_site = self.others.iter().filter(|record| !record.member.cloud);
        let theirs = on_site.map(|record| (record.id(), record.upkeep.brokers));
        let mut all = [(self.me, self.connected_brokers)].into_iter().chain(theirs);
        all.find(|(_, connected)| hosted > 0 && !is_agreed && *connected <= hosted).map(|(id, _)| id)
    }

    /// Why the gateway is not healthy. Only services that were ready before count.
    pub(super) fn ailment(&self, expected: &Services) -> Option<Hold> {
        let mut unready = self.unready.iter().cloned();
        let pod =
            unready.find(|(project, service, _)| expected.contains(&(project.clone(), service.clone())));
        (!self.engine_is_up)
            .then_some(Hold::Engine)
            .or(pod.map(|(project, service, state)| Hold::Pod(project, service, state)))
            .or((!self.informed).then_some(Hold::Contact))
    }
}

/// Why the upgrade of this round has halted. A gateway's word on itself comes first.
pub fn halt_among<'a>(records: impl IntoIterator<Item = &'a Record>, round: u64) -> Option<&'a Halt> {
    let halts = records.into_iter().filter_map(|record| Some((record.id(), record.upkeep.halt.as_ref()?)));
    let current = halts.filter(|(_, halt)| halt.round >= round);
    current.min_by_key(|(id, halt)| *id != halt.gateway).map(|(_, halt)| halt)
}
