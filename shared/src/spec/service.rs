//! One service. The typed fields are what covey decides on; `container` is for the engine alone.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Blob, Image, Platform, is_default};
use crate::digest::Digest;
use crate::names::{ProjectName, ServiceName};
use crate::patches::{Patchable, Terms};
use crate::scale::site::Autoscale;
use crate::units::{Bytes, Millicores, Resources};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Service {
    /// Keyed by the platform of the gateway that would run it.
    pub images: BTreeMap<Platform, Image>,
    pub container: Container,
    pub scale: Scale,
    /// Placed by itself, not with the rest of the project.
    pub spread: bool,
    pub class: Class,
    /// A rigid pod's guarantee, or what an elastic pod borrows.
    pub reservation: Resources,
    /// How long a pod is declared to run.
    pub duration: Option<Duration>,
    pub restart: Restart,
    pub depends_on: BTreeMap<ServiceName, Dependency>,
    pub constraints: Vec<Constraint>,
    pub max_per_gateway: Option<u32>,
    /// Fixed ports on the gateway. Those that the engine chooses are not listed.
    pub ports: Vec<HostPort>,
    /// Ports in the container that the file or the image declares, published or not.
    pub exposed: BTreeSet<(u16, Protocol)>,
    /// Names that reach it, besides the service's own.
    pub aliases: BTreeSet<String>,
    /// Paths on the gateway that must exist, or the container cannot start.
    pub devices: BTreeSet<String>,
    /// It may drive hardware: it has devices, device rules, a bind under `/dev`, or is privileged.
    pub hardware: bool,
    /// Each place where it reads or keeps data, and whether it can write there.
    pub storage: BTreeSet<(Storage, Access)>,
    pub update: Update,
    pub rollback: Update,
    /// The application can hold a lock against being stopped.
    pub lock: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub autoscale: Option<Autoscale>,
    #[serde(skip_serializing_if = "is_default")]
    pub patching: Option<Terms>,
}

impl Service {
    /// As Compose would choose it.
    pub fn container_name(&self, project: &ProjectName, name: &ServiceName, index: u32) -> String {
        self.container.name.clone().unwrap_or_else(|| format!("{project}-{name}-{index}"))
    }

    /// Published ports that answer on every gateway.
    pub fn proxied_ports(&self) -> impl Iterator<Item = &HostPort> {
        self.ports.iter().filter(|port| self.is_proxied(port))
    }

    /// Published ports that the engine holds, on the gateway that runs the container.
    pub fn engine_ports(&self) -> impl Iterator<Item = &HostPort> {
        self.ports.iter().filter(|port| !self.is_proxied(port))
    }

    fn is_proxied(&self, port: &HostPort) -> bool {
        self.spread && port.protocol == Protocol::Tcp && !port.host_mode
    }

    /// Its autoscaler, unless that only recommends.
    pub fn autoscaling(&self) -> Option<&Autoscale> {
        self.autoscale.as_ref().filter(|autoscale| !autoscale.recommend)
    }

    /// `None` if its number of replicas is fixed.
    pub fn replica_bounds(&self) -> Option<RangeInclusive<u32>> {
        let bounds = &self.autoscaling()?.bounds;
        (bounds.min_replicas < bounds.max_replicas).then_some(bounds.min_replicas..=bounds.max_replicas)
    }

    fn host_setting(&self, name: &str) -> Option<u64> {
        self.container.create["HostConfig"][name].as_u64().filter(|value| *value > 0)
    }

    pub fn cpu_limit(&self) -> Option<Millicores> {
        let period = self.host_setting("CpuPeriod").unwrap_or(100_000);
        let by_quota = self.host_setting("CpuQuota").map(|quota| quota.saturating_mul(1000) / period);
        let limit = self
            .host_setting("NanoCpus")
            .map(|nanos| nanos.saturating_add(500_000) / 1_000_000)
            .or(by_quota)?;
        Some(Millicores(limit.try_into().unwrap_or(u32::MAX)))
    }

    pub fn memory_limit(&self) -> Option<Bytes> {
        self.host_setting("Memory").map(Bytes)
    }

    pub fn writes_data(&self) -> bool {
        !self.container.anonymous_volumes.is_empty()
            || self.storage.iter().any(|(_, access)| *access == Access::Write)
    }

    /// Whether two of its containers could not share a gateway.
    pub fn is_exclusive(&self) -> bool {
        let fixed_address = self.container.networks.iter().any(|(_, endpoint)| {
            ["/IPAMConfig/IPv4Address", "/IPAMConfig/IPv6Address", "/MacAddress"].iter().any(|setting| {
                endpoint.pointer(setting).and_then(Value::as_str).is_some_and(|set| !set.is_empty())
            })
        });
        let host_network =
            self.container.create.pointer("/HostConfig/NetworkMode").is_some_and(|mode| mode == "host");
        fixed_address || host_network || self.hardware || self.engine_ports().next().is_some()
    }

    /// The blobs of its shipped files and configs.
    pub fn file_blobs(&self) -> impl Iterator<Item = Blob> {
        let bundles = self.container.shipped.iter().filter_map(|shipped| shipped.bundle);
        let bundles = bundles.chain(self.container.patchable.iter().map(|patchable| patchable.base.blob));
        bundles.chain(self.container.files.iter().filter_map(|file| match file.content {
            Content::Config(blob) => Some(blob),
            Content::Secret(_) => None,
        }))
    }
}

/// All that a container is made from, apart from its image. A change here replaces the container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Container {
    /// The body of the engine's create request, without the image, the networks and the mounts below.
    pub create: Value,
    /// `container_name`.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Names in the engine with their endpoint settings. The first is the container's network mode.
    #[serde(skip_serializing_if = "is_default")]
    pub networks: Vec<(String, Value)>,
    /// Containers of other services that it shares something with.
    #[serde(skip_serializing_if = "is_default")]
    pub joins: Vec<(Join, ServiceName)>,
    /// Paths with a volume that has no name. Each replica gets its own, which outlives updates.
    #[serde(skip_serializing_if = "is_default")]
    pub anonymous_volumes: Vec<AnonymousVolume>,
    #[serde(skip_serializing_if = "is_default")]
    pub shipped: Vec<Shipped>,
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<File>,
    #[serde(skip_serializing_if = "is_default")]
    pub patchable: Vec<Patchable>,
    /// What follows a patch. With none, the container is replaced.
    #[serde(skip_serializing_if = "is_default")]
    pub patch_signal: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Join {
    Network,
    Pid,
    Ipc,
    Volumes(Access),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AnonymousVolume {
    pub target: String,
    /// The engine's mount options, such as `ro` and `nocopy`.
    pub options: Vec<String>,
}

/// A relative bind mount. It lives in the project's folder on the gateway, and containers may write to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shipped {
    /// Below the project's folder on the gateway, without `..`.
    pub path: String,
    /// A gzipped tar whose entries are named from that folder. `None` if the operator has nothing there.
    pub bundle: Option<Blob>,
    pub target: String,
    /// The engine's bind options, such as `ro`, `z` and `rshared`.
    pub options: Vec<String>,
}

/// A config or a secret, mounted read-only.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub content: Content,
    pub target: String,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    Config(Blob),
    /// A keyed fingerprint. The bytes are in the release's vault.
    Secret(Digest),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scale {
    Replicas(u32),
    Global,
}

impl Default for Scale {
    fn default() -> Self {
        Self::Replicas(1)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    #[default]
    Rigid,
    Elastic,
}

/// What follows when a container ends by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Restart {
    /// The file is silent: the agent starts it again after a failure.
    #[default]
    Unstated,
    No,
    /// The engine restarts it, up to the file's count.
    OnFailure,
    /// `always` or `unless-stopped`.
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dependency {
    pub condition: Condition,
    /// Replace this service whenever the other one is replaced.
    pub restart: bool,
    pub required: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Started,
    Healthy,
    Completed,
}

/// `attribute == value`, or `!=`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Constraint {
    pub attribute: Attribute,
    pub equal: bool,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Attribute {
    Name,
    /// The value is a [`Platform`]'s text; `arm` matches each of its variants.
    Architecture,
    Label(String),
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.attribute {
            Attribute::Name => f.write_str("node.hostname")?,
            Attribute::Architecture => f.write_str("node.platform.arch")?,
            Attribute::Label(label) => write!(f, "node.labels.{label}")?,
        }
        write!(f, " {} {}", if self.equal { "==" } else { "!=" }, self.value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostPort {
    /// `None` is every address.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub protocol: Protocol,
    /// The port in the container.
    pub target: u16,
    /// `mode: host`.
    pub host_mode: bool,
    /// `app_protocol: http`.
    pub http: bool,
}

impl HostPort {
    /// Where it listens. Every way to say "all addresses" gives the same.
    pub fn socket(&self) -> SocketAddr {
        SocketAddr::new(
            self.address.filter(|address| !address.is_unspecified()).unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
            self.port,
        )
    }

    pub fn clashes_with(&self, other: &Self) -> bool {
        let narrow = |port: &Self| port.address.filter(|address| !address.is_unspecified());
        (self.port, self.protocol) == (other.port, other.protocol)
            && narrow(self).zip(narrow(other)).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        })
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.port, self.protocol)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Storage {
    /// By its name in the engine.
    Volume(String),
    /// A path on the gateway. The system's own, such as `/dev` and the engine's socket, are not storage.
    Bind(String),
    /// The `path` of a [`Shipped`] mount.
    Shipped(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
}

/// `update_config` or `rollback_config`. `None` leaves the choice to covey.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Update {
    /// Zero means all at once.
    pub parallelism: Option<u32>,
    pub delay: Option<Duration>,
    /// The stay-up period.
    pub monitor: Option<Duration>,
    pub order: Option<Order>,
    pub failure_action: Option<FailureAction>,
    pub max_failure_ratio: Option<f32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    StartFirst,
    StopFirst,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FailureAction {
    Continue,
    Pause,
    Rollback,
}
