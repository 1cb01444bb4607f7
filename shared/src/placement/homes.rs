//! Chooses a home for each copy that has none, and checks those that have one.

use super::{Claims, Fact, Problem, Room, Tenure, admit};
use crate::names::ProjectName;
use crate::release::Homes;
use crate::spec::{Copies, Group, Spec, Storage};
use crate::trust::GatewayId;
use crate::wire::Record;

/// `told` is where the operator wants new homes.
pub fn choose_homes(
    project: &ProjectName,
    spec: &Spec,
    mut homes: Homes,
    gateways: &[&Record],
    told: Option<GatewayId>,
) -> Result<Homes, Problem> {
    let mut rooms: Vec<_> = gateways.iter().map(|record| Room::new(record, project)).collect();
    rooms.iter_mut().for_each(|room| room.claims.add(&Claims::of_proxy(spec)));
    let mut groups = spec.groups();
    // Groups that have homes claim their room before others choose.
    groups.sort_by_key(|group| homes.home(group, 0).is_none());
    for group in &groups {
        let Copies::Homed(count) = group.copies else { continue };
        for slot in 0..count {
            let ties = homes.ties(group, slot);
            if ties.len() > 1 {
                return Err(Problem::TornHome { service: group.name.clone(), ties });
            }
            let home = match homes.home(group, slot) {
                Some(home) => check(spec, group, &rooms, home)?,
                None => choose(spec, group, slot, &rooms, told).map_err(|problem| match problem {
                    Problem::HomeRefuses { service, home, refusal } => {
                        Problem::ChoiceRefuses { service, gateway: home, refusal }
                    }
                    other => other,
                })?,
            };
            rooms.iter_mut().filter(|room| room.id() == home).for_each(|room| room.take(group));
            homes.set(group, slot, home);
        }
    }
    Ok(homes)
}

/// A home that is away is taken on trust.
fn check(spec: &Spec, group: &Group, rooms: &[Room], home: GatewayId) -> Result<GatewayId, Problem> {
    match rooms.iter().find(|room| room.id() == home).map(|room| admit(spec, group, room, Tenure::New)) {
        Some(Err(refusal)) => Err(Problem::HomeRefuses { service: group.name.clone(), home, refusal }),
        _ => Ok(home),
    }
}

fn choose(
    spec: &Spec,
    group: &Group,
    slot: u32,
    rooms: &[Room],
    told: Option<GatewayId>,
) -> Result<GatewayId, Problem> {
    if let Some(told) = told {
        return check(spec, group, rooms, told);
    }
    // Volumes that Docker Compose or `--each` left behind are somebody's data.
    let with_data: Vec<_> = rooms
        .iter()
        .filter(|room| room.copies(group) == 0 && has_data(group, room.record))
        .map(Room::id)
        .collect();
    let copies_left = match group.copies {
        Copies::Homed(count) => count - slot,
        _ => 1,
    };
    if with_data.len() > copies_left as usize {
        return Err(Problem::DataOnSeveral { service: group.name.clone(), gateways: with_data });
    }
    if let Some(&home) = with_data.first() {
        return check(spec, group, rooms, home);
    }
    let verdicts = rooms.iter().map(|room| (room, admit(spec, group, room, Tenure::New)));
    let admitting = verdicts.clone().filter(|(_, verdict)| verdict.is_ok());
    let best = admitting.max_by_key(|(room, _)| room.preference(group, slot, false));
    best.map(|(room, _)| room.id()).ok_or_else(|| Problem::NoRoom {
        service: group.name.clone(),
        seated: slot,
        reasons: verdicts.filter_map(|(room, verdict)| Some((room.id(), verdict.err()?))).collect(),
    })
}

pub fn has_data(group: &Group, gateway: &Record) -> bool {
    group.services.iter().flat_map(|(_, service)| &service.storage).any(|(storage, _)| {
        matches!(storage, Storage::Volume(name) if gateway.facts.contains(&Fact::Volume(name.clone())))
    })
}
