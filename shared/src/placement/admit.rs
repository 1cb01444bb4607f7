//! Every rule on whether a gateway may take a group.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Claims, Room};
use crate::release::Homes;
use crate::spec::{
    Attribute, Constraint, Copies, Group, HostPort, Platform, Protocol, Resource, Spec, Storage,
};
use crate::units::{Bytes, Millicores};
use crate::wire::Record;

/// Something that may be so on a gateway, outside covey's own doing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fact {
    Device(String),
    Network(String),
    Volume(String),
    PortTaken(u16, Protocol),
    NameTaken(String),
    /// Docker Compose has containers of a project with this name.
    ComposeProject(String),
}

/// The facts that placing a spec depends on.
pub fn facts_of(spec: &Spec) -> BTreeSet<Fact> {
    let networks = spec.networks.iter().filter(|(_, network)| **network == Resource::External);
    let networks = networks.map(|(name, _)| Fact::Network(name.clone()));
    let volumes = spec.volumes.keys().cloned().map(Fact::Volume);
    let of_services = spec.services.values().flat_map(|service| {
        let devices = service.devices.iter().cloned().map(Fact::Device);
        let ports = service.ports.iter().map(|port| Fact::PortTaken(port.port, port.protocol));
        devices.chain(ports).chain(service.container.name.clone().map(Fact::NameTaken))
    });
    networks.chain(volumes).chain(of_services).collect()
}

/// Why a gateway cannot take a pod.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Refusal {
    #[error("image {image} has no variant for {platform}")]
    NoImage { image: String, platform: Platform },
    #[error("it does not meet {0}")]
    Constraint(Constraint),
    #[error("it has no {0}")]
    MissingDevice(String),
    #[error("it has no external network {0}")]
    MissingNetwork(String),
    #[error("it has no external volume {0}")]
    MissingVolume(String),
    #[error("port {0} is in use")]
    PortTaken(HostPort),
    #[error("another container is named {0}")]
    NameTaken(String),
    #[error("it runs as many replicas as one gateway may")]
    ReplicaLimit,
    #[error("{needed} is needed and {free} is unreserved")]
    ShortOfCpu { needed: Millicores, free: Millicores },
    #[error("{needed} of memory is needed and {free} is unreserved")]
    ShortOfMemory { needed: Bytes, free: Bytes },
    #[error("it is drained")]
    Draining,
}

/// Whether a seat is already the gateway's. What runs is not moved because a device is unplugged for a moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tenure {
    New,
    Held,
}

pub fn admit(spec: &Spec, group: &Group, room: &Room, tenure: Tenure) -> Result<(), Refusal> {
    is_eligible(group, room.record)?;
    if tenure == Tenure::New {
        if room.record.upkeep.is_draining() && !belongs(group, room) {
            return Err(Refusal::Draining);
        }
        has_what_it_needs(spec, group, &room.record.facts)?;
    }
    let limit = group.services.iter().filter_map(|(_, service)| match service.is_exclusive() {
        // Clashing ports are reported as such.
        true if service.engine_ports().next().is_none() => Some(1),
        _ => service.max_per_gateway,
    });
    if limit.min().is_some_and(|limit| room.copies(group) >= limit) {
        return Err(Refusal::ReplicaLimit);
    }
    let needed = Claims::of(group.pods(0).map(|(_, service, _)| service));
    for (at, port) in needed.ports.iter().enumerate() {
        if room.claims.ports.iter().chain(&needed.ports[..at]).any(|taken| taken.clashes_with(port)) {
            return Err(Refusal::PortTaken(*port));
        }
    }
    if let Some(name) = needed.names.intersection(&room.claims.names).next() {
        return Err(Refusal::NameTaken(name.clone()));
    }
    let (needed, free) = (needed.reserved, room.unreserved());
    if needed.cpu > free.cpu {
        return Err(Refusal::ShortOfCpu { needed: needed.cpu, free: free.cpu });
    }
    if needed.memory > free.memory {
        return Err(Refusal::ShortOfMemory { needed: needed.memory, free: free.memory });
    }
    Ok(())
}

/// Whether one more copy is the gateway's own, which a drain leaves alone.
fn belongs(group: &Group, room: &Room) -> bool {
    match group.copies {
        Copies::Everywhere => true,
        Copies::Homed(count) => {
            (0..count).filter(|slot| room.runs(group, *slot)).count() as u32 > room.copies(group)
        }
        Copies::Stateless(_) => false,
    }
}

/// Whether the gateway could ever run the group, however full it is now.
pub fn is_eligible(group: &Group, gateway: &Record) -> Result<(), Refusal> {
    let platform = &gateway.member.platform;
    for (_, service) in &group.services {
        if let Some(unmet) = service.constraints.iter().find(|constraint| !meets(constraint, gateway)) {
            return Err(Refusal::Constraint(unmet.clone()));
        }
        if !service.images.contains_key(platform) {
            let image = service.images.values().next().map(|image| image.name.clone()).unwrap_or_default();
            return Err(Refusal::NoImage { image, platform: platform.clone() });
        }
    }
    Ok(())
}

/// Whether a gateway may be given the group's secrets.
pub fn may_run(group: &Group, homes: &Homes, gateway: &Record) -> bool {
    match group.copies {
        Copies::Homed(count) => (0..count).any(|slot| homes.home(group, slot) == Some(gateway.id())),
        Copies::Everywhere | Copies::Stateless(_) => is_eligible(group, gateway).is_ok(),
    }
}

fn meets(constraint: &Constraint, gateway: &Record) -> bool {
    let is = |actual: &str| actual.eq_ignore_ascii_case(&constraint.value);
    let platform = &gateway.member.platform.0;
    let matches = match &constraint.attribute {
        Attribute::Name => is(gateway.member.name.as_str()),
        Attribute::Architecture => is(platform) || platform.split('/').next().is_some_and(is),
        Attribute::Label(label) => gateway.profile.labels.get(label).is_some_and(|value| is(value)),
    };
    matches == constraint.equal
}

fn has_what_it_needs(spec: &Spec, group: &Group, facts: &BTreeSet<Fact>) -> Result<(), Refusal> {
    let external = Some(&Resource::External);
    for (_, service) in &group.services {
        if let Some(device) =
            service.devices.iter().find(|path| !facts.contains(&Fact::Device(path.to_string())))
        {
            return Err(Refusal::MissingDevice(device.clone()));
        }
        for (network, _) in &service.container.networks {
            if spec.networks.get(network) == external && !facts.contains(&Fact::Network(network.clone())) {
                return Err(Refusal::MissingNetwork(network.clone()));
            }
        }
        for (storage, _) in &service.storage {
            if let Storage::Volume(volume) = storage
                && spec.volumes.get(volume) == external
                && !facts.contains(&Fact::Volume(volume.clone()))
            {
                return Err(Refusal::MissingVolume(volume.clone()));
            }
        }
        if let Some(port) =
            service.engine_ports().find(|port| facts.contains(&Fact::PortTaken(port.port, port.protocol)))
        {
            return Err(Refusal::PortTaken(*port));
        }
        if let Some(name) =
            service.container.name.as_ref().filter(|name| facts.contains(&Fact::NameTaken(name.to_string())))
        {
            return Err(Refusal::NameTaken(name.clone()));
        }
    }
    Ok(())
}
