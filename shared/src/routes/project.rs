//! One project's part of the route table.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};

use super::{Callee, Endpoint, Neighbour, Port, Route, RouteKey, Routes};
use crate::names::ServiceName;
use crate::pods::{Container, Pod};
use crate::release::Release;
use crate::spec::Protocol;
use crate::wire::{ProjectStatus, Record};

/// The replicas that a gateway can send traffic to.
pub struct Targets<'a> {
    pub serving: &'a [&'a Container],
    pub standby: &'a [&'a Container],
    pub others: &'a [(&'a Record, &'a ProjectStatus)],
}

impl Targets<'_> {
    fn route(&self, service: &ServiceName, port: Port) -> Route {
        // A replica of another release may listen on another port.
        let endpoint = |container: &&Container| {
            let target = match port {
                Port::Inner(port, _) => port,
                Port::Published(port) => {
                    container.badge.proxied_ports.iter().find(|own| own.port == port)?.target
                }
            };
            let address = SocketAddr::new(
                container.address.filter(|_| container.badge.pod.service == *service)?,
                target,
            );
            Some(Endpoint { container: container.id.clone(), address })
        };
        let remote = self.others.iter().filter(|(_, status)| status.serving.contains(service));
        let neighbour = |(record, _): &(&Record, _)| {
            Some(Neighbour { id: record.id(), address: record.profile.address? })
        };
        Route {
            local: self.serving.iter().filter_map(endpoint).collect(),
            standby: self.standby.iter().filter_map(endpoint).collect(),
            remote: remote.filter_map(neighbour).collect(),
            ..Route::default()
        }
    }
}

impl Routes {
    /// A project that is all together has no routes: the engine alone carries its traffic.
    pub fn add(&mut self, release: &Release, pods: &[Pod], targets: &Targets) {
        if !release.spec.has_spread_services() {
            return;
        }
        let networks = pods.iter().flat_map(|pod| &pod.service.container.networks);
        let networks: BTreeSet<_> = networks.map(|(name, _)| name).collect();
        for (name, service) in &release.spec.services {
            let key = |port| RouteKey { project: release.project.clone(), service: name.clone(), port };
            for port in service.proxied_ports() {
                let published = Port::Published(port.port);
                let route =
                    self.routes.entry(key(published)).or_insert_with(|| targets.route(name, published));
                route
                    .listen
                    .insert(SocketAddr::new(port.address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), port.port));
                route.http |= port.http;
            }
            let mut routes = Vec::new();
            for &(port, protocol) in
                service.exposed.iter().filter(|(_, protocol)| *protocol != Protocol::Sctp)
            {
                let http = service
                    .ports
                    .iter()
                    .any(|own| own.http && (own.target, own.protocol) == (port, protocol));
                let inner = Port::Inner(port, protocol);
                self.routes.insert(key(inner), Route { http, ..targets.route(name, inner) });
                routes.push(key(inner));
            }
            let names = [name.as_str()].into_iter().chain(service.aliases.iter().map(String::as_str));
            let callee = Callee { names: names.map(str::to_ascii_lowercase).collect(), routes };
            for &network in &networks {
                if service.container.networks.iter().any(|(name, _)| name == network) {
                    self.networks.entry(network.clone()).or_default().push(callee.clone());
                } else {
                    self.elsewhere.entry(network.clone()).or_default().extend(callee.names.iter().cloned());
                }
            }
        }
    }
}
