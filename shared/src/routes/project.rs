//! One project's part of the route table.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::{Callee, Destination, Endpoint, Neighbour, Port, Route, RouteKey, Routes};
use crate::names::ServiceName;
use crate::pods::{Badge, Container, Pod, PodState};
use crate::release::Release;
use crate::spec::{Protocol, Service};
use crate::wire::{ProjectStatus, Record};

/// The replicas that a gateway can send traffic to.
pub struct Targets<'a> {
    pub serving: &'a [&'a Container],
    pub standby: &'a [&'a Container],
    pub others: &'a [(&'a Record, &'a ProjectStatus)],
}

impl Targets<'_> {
    /// `port` gives the port in a container that takes the traffic, and `serves` picks other gateways.
    fn route(
        &self,
        (name, service): (&ServiceName, &Service),
        port: impl Fn(&Badge) -> Option<u16>,
        serves: impl Fn(&ProjectStatus) -> bool,
    ) -> Route {
        let endpoint = |container: &&Container| {
            let address = SocketAddr::new(container.address?, port(&container.badge)?);
            Some(Endpoint { container: container.id.clone(), address })
        };
        // A replica that is added for the load must get some, even if all clients call one gateway.
        let level = service.replica_bounds().is_some();
        let remote = self.others.iter().filter(|(_, status)| serves(status)).flat_map(|other| {
            let ready = other
                .1
                .pods
                .iter()
                .filter(|pod| level && pod.key.service == *name && pod.state == PodState::Ready);
            std::iter::repeat_n(other, ready.count().max(1))
        });
        let neighbour = |(record, _): &(&Record, _)| {
            Some(Neighbour { id: record.id(), address: record.profile.address? })
        };
        Route {
            local: self.serving.iter().filter_map(endpoint).collect(),
            standby: self.standby.iter().filter_map(endpoint).collect(),
            remote: remote.filter_map(neighbour).collect(),
            level,
            ..Route::default()
        }
    }
}

impl Routes {
    /// A port leads to whichever replicas publish it, of any release and under any name. One that clashes with a
    /// port added earlier is left out.
    pub fn publish(&mut self, release: &Release, targets: &Targets) {
        let earlier: Vec<_> = self.routes.values().flat_map(|route| route.listen.iter().copied()).collect();
        let services = release.spec.services.iter();
        for (service, port) in
            services.flat_map(|entry| entry.1.proxied_ports().map(move |port| (entry, port)))
        {
            let socket = port.socket();
            let clashes = |other: &SocketAddr| {
                other.port() == port.port
                    && (other.ip() == socket.ip()
                        || other.ip().is_unspecified()
                        || socket.ip().is_unspecified())
            };
            if earlier.iter().any(clashes) {
                continue;
            }
            let target =
                |badge: &Badge| Some(badge.proxied_ports.iter().find(|own| own.socket() == socket)?.target);
            let route = targets.route(service, target, |status| status.published.contains(&socket));
            let key = RouteKey {
                project: release.project.clone(),
                to: Destination::Address(socket.ip()),
                port: Port::Published(port.port),
            };
            self.routes.insert(key, Route { listen: [socket].into(), http: port.http, ..route });
        }
    }

    /// A project that is all together needs none: the engine alone carries its traffic.
    pub fn add_names<'a>(
        &mut self,
        release: &Release,
        pods: impl Iterator<Item = &'a Pod>,
        targets: &Targets,
    ) {
        if !release.spec.has_spread_services() {
            return;
        }
        let networks = pods.flat_map(|pod| &pod.service.container.networks);
        let networks: BTreeSet<_> = networks.map(|(name, _)| name).collect();
        for (name, service) in &release.spec.services {
            let mut routes = Vec::new();
            for &(port, protocol) in
                service.exposed.iter().filter(|(_, protocol)| *protocol != Protocol::Sctp)
            {
                let http = service
                    .ports
                    .iter()
                    .any(|own| own.http && (own.target, own.protocol) == (port, protocol));
                let route = targets.route(
                    (name, service),
                    |badge| (badge.pod.service == *name).then_some(port),
                    |status| status.serving.contains(name),
                );
                let key = RouteKey {
                    project: release.project.clone(),
                    to: Destination::Service(name.clone()),
                    port: Port::Inner(port, protocol),
                };
                self.routes.insert(key.clone(), Route { http, ..route });
                routes.push(key);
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
