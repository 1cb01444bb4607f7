//! A whole project, and its groups: the services that are placed as one.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Service, is_default};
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

/// Services that run on the same gateway.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// The first of its services.
    pub name: ServiceName,
    pub services: BTreeSet<ServiceName>,
}
