//! The table that the core hands to the proxy.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::names::{ContainerId, ProjectName, ServiceName};
use crate::spec::{Protocol, Service};
use crate::trust::GatewayId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes {
    pub routes: BTreeMap<RouteKey, Route>,
    /// For each network on this gateway, by its name in the engine, the services that its containers can call.
    pub networks: BTreeMap<String, Vec<Callee>>,
    /// For each of those networks, the names of its projects' other services. A container that is on their network
    /// too must go on to its next resolver.
    pub elsewhere: BTreeMap<String, BTreeSet<String>>,
}

/// Names a route on every gateway alike.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RouteKey {
    pub project: ProjectName,
    pub to: Destination,
    pub port: Port,
}

impl RouteKey {
    pub fn leads_to(&self, project: &ProjectName, name: &ServiceName, service: &Service) -> bool {
        self.project == *project
            && match (&self.to, self.port) {
                (Destination::Service(callee), _) => callee == name,
                (Destination::Address(address), Port::Published(port)) => {
                    service.proxied_ports().any(|own| own.socket() == SocketAddr::new(*address, port))
                }
                (Destination::Address(_), Port::Inner(..)) => false,
            }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Destination {
    /// Of the gateways, for a published port. It stays the same when another service takes the port over.
    Address(IpAddr),
    Service(ServiceName),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Port {
    /// A TCP port on the gateways.
    Published(u16),
    /// A port in the container, called by the service's name.
    Inner(u16, Protocol),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// Where the gateway listens. An unspecified address means all of them, in IPv4 and IPv6.
    pub listen: BTreeSet<SocketAddr>,
    /// Balance single requests, not connections.
    pub http: bool,
    /// Share the load among all replicas, and do not prefer the nearest. `remote` then has an entry for each.
    pub level: bool,
    /// Ready replicas on this gateway. They are tried first.
    pub local: Vec<Endpoint>,
    /// Replicas here that are being replaced. They are tried next, and catch a replacement that fails.
    pub standby: Vec<Endpoint>,
    /// Gateways with a ready replica.
    pub remote: Vec<Neighbour>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub container: ContainerId,
    pub address: SocketAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Neighbour {
    pub id: GatewayId,
    pub address: SocketAddr,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Callee {
    /// Lower case. The first is the service's own.
    pub names: Vec<String>,
    /// Its `Port::Inner` routes.
    pub routes: Vec<RouteKey>,
}
