//! Services that are each fine alone, and cannot run together.

use std::collections::BTreeMap;

use covey_compose::Error;
use covey_shared::names::ServiceName;
use covey_shared::spec::{HostPort, Scale};

use crate::model::Key;
use crate::service::Outline;

pub fn check(key: &Key, services: &BTreeMap<ServiceName, Outline>) -> Result<(), Error> {
    let has_spread = services.values().any(|outline| outline.service.spread);
    let mut containers = BTreeMap::new();
    // The ports of the services that share one gateway. Placement keeps the spread ones apart.
    let mut together = Held::new();
    for (name, Outline { service, .. }) in services {
        let key = key.at(name.as_str());
        if has_spread && key.at("dns").is_set() && !service.container.networks.is_empty() {
            key.at("dns").note("with spread services in the project, `dns` is asked only if the gateway's own resolvers fail");
        }
        if service.scale == Scale::Replicas(0) {
            continue;
        }
        if let Some(other) = service.container.name.as_ref().and_then(|own| containers.insert(own, name)) {
            let problem = format_args!("is also the container name of service \"{other}\"");
            return Err(key.at("container_name").refuse(problem, "give each container its own name"));
        }
        let mut alone = Held::new();
        let held = if service.spread { &mut alone } else { &mut together };
        for port in &service.ports {
            let holders = held.entry(port.port).or_default();
            if let Some((other, _)) = holders.iter().find(|(_, other)| clash(port, other)) {
                let problem = format_args!("publishes {port}, which service \"{other}\" already publishes");
                return Err(key.at("ports").refuse(problem, "choose another host port for one of them"));
            }
            if !service.spread && matches!(service.scale, Scale::Replicas(2..)) {
                let problem = format_args!("publishes {port} from several replicas on each gateway");
                return Err(key.at("ports").refuse(problem, "run one replica, or deploy without --each"));
            }
            holders.push((name, *port));
        }
    }
    Ok(())
}

type Held<'a> = BTreeMap<u16, Vec<(&'a ServiceName, HostPort)>>;

/// `0.0.0.0:80` and `[::]:80` can be bound side by side.
fn clash(one: &HostPort, other: &HostPort) -> bool {
    one.clashes_with(other) && one.address.zip(other.address).is_none_or(|(a, b)| a.is_ipv4() == b.is_ipv4())
}
