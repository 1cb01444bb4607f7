//! A whole project.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Condition, Image, Platform, Service, Template, is_default};
use crate::digest::Digest;
use crate::names::ServiceName;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    pub services: BTreeMap<ServiceName, Service>,
    /// Keyed by the name in the engine, like `volumes`.
    pub networks: BTreeMap<String, Resource>,
    pub volumes: BTreeMap<String, Resource>,
    /// Every gateway runs its own copy of the project.
    #[serde(skip_serializing_if = "is_default")]
    pub each: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub jobs: BTreeMap<ServiceName, Template>,
}

/// A network or a volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    /// It must be on the gateway already.
    External,
    /// The body of the engine's request to create it.
    Create(Value),
}

impl Spec {
    /// Whether the agent answers for the project's service names.
    pub fn has_spread_services(&self) -> bool {
        self.services.values().any(|service| service.spread)
            || self.jobs.values().any(|template| self.shares_a_network(&template.service))
    }

    /// With one of the services.
    pub fn shares_a_network(&self, job: &Service) -> bool {
        let mut networks = self.services.values().flat_map(|service| &service.container.networks);
        networks.any(|(theirs, _)| job.container.networks.iter().any(|(ours, _)| ours == theirs))
    }

    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.all_services().flat_map(|service| service.images.values())
    }

    /// Whether another service waits for this one to complete.
    pub fn is_one_shot(&self, name: &ServiceName) -> bool {
        let mut dependencies = self.services.values().filter_map(|service| service.depends_on.get(name));
        dependencies.any(|dependency| dependency.condition == Condition::Completed)
    }

    /// The hash of each of a service's networks. Containers must leave a network before it can change.
    pub fn network_hashes(&self, service: &Service) -> BTreeMap<String, Digest> {
        let names = service.container.networks.iter().map(|(name, _)| name);
        names.map(|name| (name.clone(), Digest::of_json(&self.networks.get(name)))).collect()
    }

    /// Covers all that makes each service's container, so that an equal hash leaves it alone.
    pub fn hashes(&self, platform: &Platform) -> BTreeMap<ServiceName, Digest> {
        let names_by_agent = self.has_spread_services();
        let own = |service: &Service| {
            let image = service.images.get(platform).map(|image| image.config.digest);
            let proxied: Vec<_> = service.proxied_ports().map(|port| (port.port, port.target)).collect();
            let roles = (service.spread, names_by_agent, service.lock, self.has_own_files(service));
            Digest::of_json(&(&service.container, image, self.network_hashes(service), proxied, roles))
        };
        let own: BTreeMap<_, _> = self.services.iter().map(|(name, service)| (name, own(service))).collect();
        let with_followed = |(name, service): (&ServiceName, &Service)| {
            let followed = service.depends_on.iter().filter(|(_, dependency)| dependency.restart);
            let followed: Vec<_> = followed.map(|(other, _)| own.get(other)).collect();
            (name.clone(), Digest::of_json(&(own.get(name), followed)))
        };
        self.services.iter().map(with_followed).collect()
    }
}
