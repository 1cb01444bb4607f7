//! What `deploy` checks before it signs: that the site as it stands can run the release.

use std::collections::BTreeMap;

use super::{Claims, Fact, Placement, Refusal, Request, Room, place};
use crate::names::ServiceName;
use crate::spec::{Anchor, HostPort, Scale, Service};
use crate::trust::GatewayId;

#[derive(Debug, PartialEq)]
pub enum Problem {
    /// `seated` copies found a place, and the next found none.
    NoRoom {
        service: ServiceName,
        seated: u32,
        reasons: Vec<(GatewayId, Refusal)>,
    },
    HomeRefuses {
        service: ServiceName,
        home: GatewayId,
        refusal: Refusal,
    },
    /// The operator, or volumes that are there already, chose a gateway that will not do.
    ChoiceRefuses {
        service: ServiceName,
        gateway: GatewayId,
        refusal: Refusal,
    },
    /// The group's data lives on several gateways.
    TornHome {
        service: ServiceName,
        ties: BTreeMap<GatewayId, Anchor>,
    },
    /// The group has no home yet, and more gateways have its volumes than it has copies.
    DataOnSeveral {
        service: ServiceName,
        gateways: Vec<GatewayId>,
    },
    /// It is not global, and shares a namespace with a service that is.
    DraggedEverywhere {
        service: ServiceName,
        by: ServiceName,
    },
    /// Its replicas cannot come and go, since it keeps data, drives hardware or is bound to another service.
    CannotScale {
        service: ServiceName,
    },
    /// A port that must answer on every gateway cannot on this one.
    ProxyPortTaken {
        service: ServiceName,
        port: HostPort,
        gateway: GatewayId,
    },
}

/// With `some_away`, a group may have fewer copies than it asks for, until those gateways return.
pub fn preflight(request: &Request, some_away: bool) -> Result<Placement, Problem> {
    for group in request.release.spec.groups().iter().filter(|_| !request.release.spec.each) {
        let first = |global| {
            group
                .services
                .iter()
                .find(|(_, service)| (service.scale == Scale::Global) == global)
                .map(|(name, _)| (*name).clone())
        };
        if let Some((service, by)) = first(false).zip(first(true)) {
            return Err(Problem::DraggedEverywhere { service, by });
        }
        let scaled = group.services.iter().find(|(_, service)| service.replica_bounds().is_some());
        if let Some((name, _)) = scaled.filter(|_| group.replica_bounds().is_none()) {
            return Err(Problem::CannotScale { service: (*name).clone() });
        }
    }
    let mut proxied = Claims::default();
    for (name, service) in &request.release.spec.services {
        for port in service.proxied_ports() {
            let taken = request.gateways.iter().find(|record| {
                let claims = Room::new(record, &request.release.project).claims;
                record.facts.contains(&Fact::PortTaken(port.port, port.protocol))
                    || claims.ports.iter().chain(&proxied.ports).any(|other| other.clashes_with(port))
            });
            if let Some(record) = taken {
                return Err(Problem::ProxyPortTaken {
                    service: name.clone(),
                    port: *port,
                    gateway: record.id(),
                });
            }
            proxied.ports.push(*port);
        }
    }
    let placement = place(request);
    for (group, reasons) in &placement.unplaced {
        let seated = placement.seats_of(group).count() as u32;
        // What the autoscaler wishes for beyond its minimum is no reason to refuse a release.
        let bounds = request.release.spec.services.get(group).and_then(Service::replica_bounds);
        if seated == 0 || !(some_away || bounds.is_some_and(|bounds| bounds.contains(&seated))) {
            return Err(Problem::NoRoom { service: group.clone(), seated, reasons: reasons.clone() });
        }
    }
    Ok(placement)
}
