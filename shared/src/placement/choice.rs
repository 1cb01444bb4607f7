//! Chooses the gateway for a stateless copy, among those that admit it.

use std::cmp::Reverse;

use super::Room;
use super::policy::{self, Work};
use crate::models::Advisor;
use crate::slack::demand;
use crate::spec::Group;
use crate::trust::GatewayId;

/// The policy weighs how soon a copy starts, and a copy stays long after that. So it chooses only among
/// gateways whose RBA score is this close to the best.
const AS_EMPTY: u64 = 100;

/// `ready` says that a gateway needs no download.
pub(super) fn choose(
    group: &Group,
    slot: u32,
    admitting: &[&Room],
    ready: impl Fn(&Room) -> bool,
    advisor: &Advisor,
) -> Option<GatewayId> {
    let mut ranked: Vec<_> =
        admitting.iter().map(|room| (room.preference(group, slot, ready(room)), *room)).collect();
    ranked.sort_by_key(|(preference, _)| Reverse(*preference));
    let (best, _) = *ranked.first()?;
    ranked.retain(|(other, _)| other.suitability == best.suitability && other.rba + AS_EMPTY >= best.rba);

    let services = || group.pods(slot).map(|(_, service, _)| service);
    let work = Work {
        demand: services().map(demand).sum(),
        duration: services().map(|service| service.duration).max().flatten(),
        ..Work::default()
    };
    let candidates: Vec<_> =
        ranked.iter().map(|(_, room)| room.record.candidate(services(), room.free(), None)).collect();
    ranked.get(policy::choose(&work, &candidates, advisor)?.index).map(|(_, room)| room.id())
}
