//! Job templates: services that run only when somebody asks, once for each request.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Copies, Group, Service, Spec};
use crate::digest::Digest;
use crate::names::{DeviceName, ServiceName};
use crate::placement::Fact;
use crate::units::Bytes;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Template {
    pub service: Service,
    pub terms: Terms,
    pub opening: Opening,
    /// How long a rollout waits for a job that is running.
    pub grace: Duration,
}

/// The limits of one job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    /// For each run.
    pub timeout: Duration,
    /// For each wait for a gateway, and then for its image.
    pub queue_timeout: Duration,
    /// Further runs after a gateway was lost. Evictions do not count.
    pub retries: u32,
    /// Of both streams together.
    pub max_output: Bytes,
    /// It may overflow to a cloud agent.
    pub cloud: bool,
    /// Its image waits for no window and no budget.
    pub urgent: bool,
}

impl Terms {
    pub const MOST_RETRIES: u32 = 100;
    pub const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(3600),
            queue_timeout: Duration::from_secs(24 * 3600),
            retries: 3,
            max_output: Bytes::mib(64),
            cloud: true,
            urgent: false,
        }
    }
}

/// Which devices may ask for a template, and how much.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Opening {
    pub devices: BTreeMap<DeviceName, Pass>,
    pub max_input: Bytes,
    /// For each device, so many requests in so long.
    pub rate: (u32, Duration),
    /// Jobs that have not ended, on the gateway that takes them in.
    pub queue: u32,
}

impl Opening {
    /// A request or a result is one MQTT packet.
    pub const LARGEST_PAYLOAD: Bytes = Bytes::mib(1);
}

impl Default for Opening {
    fn default() -> Self {
        Self {
            devices: BTreeMap::new(),
            max_input: Bytes(256 << 10),
            rate: (60, Duration::from_secs(60)),
            queue: 32,
        }
    }
}

/// What a gateway needs to know a device by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pass {
    /// The level of its topics that others cannot guess.
    pub mailbox: String,
    pub password: Digest,
}

impl Template {
    pub fn group<'a>(&'a self, name: &'a ServiceName) -> Group<'a> {
        Group { name, services: vec![(name, &self.service)], copies: Copies::Stateless(1) }
    }
}

impl Spec {
    /// A release of it removes its project.
    pub fn is_empty(&self) -> bool {
        self.services.is_empty() && self.jobs.is_empty()
    }

    /// Those of job templates too.
    pub fn all_services(&self) -> impl Iterator<Item = &Service> {
        self.services.values().chain(self.jobs.values().map(|template| &template.service))
    }

    /// What placing its jobs depends on, besides the project's networks.
    pub fn job_facts(&self) -> impl Iterator<Item = Fact> {
        self.jobs.values().flat_map(|template| template.service.devices.iter().cloned().map(Fact::Device))
    }

    /// The groups, and one for each job template.
    pub fn all_groups(&self) -> Vec<Group<'_>> {
        self.groups().into_iter().chain(self.jobs.iter().map(|(name, job)| job.group(name))).collect()
    }
}
