//! What is asked for, and by whom.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Address, Via};
use crate::digest::Digest;
use crate::names::{JobId, ProjectName, ServiceName};
use crate::pods::{Badge, Duty, Pod, PodKey};
use crate::release::Release;
use crate::spec::{Blob, Platform, Spec, Template, Terms};
use crate::trust::{Document, GatewayId, PublicKey, Signed, Site, raw};
use crate::units::Bytes;

/// A job's id, together with whose it is: the operators', or one device's for one template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobKey(#[serde(with = "raw")] pub [u8; 16]);

impl JobKey {
    pub fn of_operator(id: &JobId) -> Self {
        Self::of(&("operator", id))
    }

    pub fn of_device(address: &Address, id: &JobId) -> Self {
        Self::of(&("device", &address.device, &address.project, &address.template, id))
    }

    fn of(scope: &impl Serialize) -> Self {
        Self(Digest::of_json(scope).0.first_chunk().copied().unwrap_or_default())
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&data_encoding::HEXLOWER.encode(&self.0))
    }
}

/// One try at a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunId {
    pub key: JobKey,
    /// From 1.
    pub attempt: u32,
}

impl RunId {
    /// What its container's badge calls it.
    pub fn pod(&self) -> PodKey {
        PodKey { service: ServiceName::of_job(&self.key), index: self.attempt }
    }

    pub fn badge(&self, pod: &Pod) -> Badge {
        let badge = Badge::new(pod, Vec::new(), &[]);
        Badge { project: ProjectName::of_jobs(), pod: self.pod(), probed: Default::default(), ..badge }
    }
}

/// Input or output. A little travels with the job; more is a blob.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Parcel {
    Inline(#[serde(with = "raw")] Vec<u8>),
    Stored(Blob),
}

impl Default for Parcel {
    fn default() -> Self {
        Self::Inline(Vec::new())
    }
}

impl Parcel {
    /// About a block of the disk.
    pub const LARGEST_INLINE: usize = 4 << 10;
    pub const LARGEST: Bytes = Bytes::mib(1024);

    pub fn of(bytes: &[u8]) -> Self {
        if bytes.len() <= Self::LARGEST_INLINE {
            return Self::Inline(bytes.into());
        }
        Self::Stored(Blob { digest: Digest::of(bytes), size: Bytes(bytes.len() as u64) })
    }

    pub fn size(&self) -> Bytes {
        match self {
            Self::Inline(bytes) => Bytes(bytes.len() as u64),
            Self::Stored(blob) => blob.size,
        }
    }

    pub fn blob(&self) -> Option<Blob> {
        if let Self::Stored(blob) = self { Some(*blob) } else { None }
    }
}

/// What runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    /// The one template of a release that belongs to no project.
    Own(Signed<Release>),
    /// As the runner's release has it, which is of this generation or later.
    Template { project: ProjectName, name: ServiceName, generation: u64 },
}

impl Work {
    pub fn project(&self) -> Option<&ProjectName> {
        if let Self::Template { project, .. } = self { Some(project) } else { None }
    }

    pub fn own(&self) -> Option<Recipe<'_>> {
        let Self::Own(release) = self else { return None };
        Recipe::of(release, release.spec.jobs.keys().next()?)
    }

    /// Equal for jobs that should take about as long.
    pub fn kind(&self) -> Digest {
        match self {
            Self::Own(release) => Digest::of_json(&Vec::from_iter(release.spec.all_services())),
            Self::Template { project, name, .. } => Digest::of_json(&(project, name)),
        }
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Own(release) => f.write_str(release.spec.images().next().map_or("", |image| &image.name)),
            Self::Template { project, name, .. } => write!(f, "{project}/{name}"),
        }
    }
}

impl Release {
    /// For the one template of a job that belongs to no project. It has no vault yet.
    pub fn of_job(site: PublicKey, spec: Spec) -> Self {
        let (generation, parent, homes, directions, vault, deltas, is_rollback) = Default::default();
        let project = ProjectName::of_jobs();
        Self { site, project, generation, parent, spec, homes, directions, vault, deltas, is_rollback }
    }
}

/// A template in its release.
#[derive(Clone, Copy)]
pub struct Recipe<'a> {
    pub release: &'a Signed<Release>,
    pub name: &'a ServiceName,
    pub template: &'a Template,
}

impl<'a> Recipe<'a> {
    pub fn of(release: &'a Signed<Release>, name: &ServiceName) -> Option<Self> {
        let (name, template) = release.spec.jobs.get_key_value(name)?;
        Some(Self { release, name, template })
    }

    pub fn all(release: &'a Signed<Release>) -> impl Iterator<Item = Self> {
        release.spec.jobs.iter().map(move |(name, template)| Self { release, name, template })
    }

    pub fn duty(&self) -> Duty {
        Duty { release: self.release.id(), group: self.name.clone(), slot: 0 }
    }

    /// Without its vault.
    pub fn pod(&self, platform: &Platform) -> Option<Pod> {
        let service = &self.template.service;
        Some(Pod {
            key: PodKey { service: self.name.clone(), index: 1 },
            duty: self.duty(),
            release: self.release.clone(),
            image: service.images.get(platform)?.clone().into(),
            service: service.clone().into(),
            hash: self.release.digest(),
            contents: Vec::new(),
            plain_hash: self.release.digest(),
            homed: false,
            vault: None,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub id: JobId,
    pub work: Work,
    pub input: Parcel,
    pub terms: Terms,
}

/// An operator's word to one gateway, good for one of that gateway's epochs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub site: PublicKey,
    pub gateway: GatewayId,
    pub epoch: u64,
    /// The id is random and has not been sent before, so nobody need be asked about it.
    pub is_fresh: bool,
    pub task: Task,
}

impl Document for Order {
    const PURPOSE: &str = "job";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Job {
    Ordered(Signed<Order>),
    Offloaded { task: Box<Task>, address: Address, via: Via },
}

impl Job {
    pub fn task(&self) -> &Task {
        match self {
            Self::Ordered(order) => &order.task,
            Self::Offloaded { task, .. } => task,
        }
    }

    pub fn key(&self) -> JobKey {
        match self {
            Self::Ordered(order) => JobKey::of_operator(&order.task.id),
            Self::Offloaded { task, address, .. } => JobKey::of_device(address, &task.id),
        }
    }

    pub fn operator(&self) -> Option<PublicKey> {
        if let Self::Ordered(order) = self { Some(order.unchecked().signer()) } else { None }
    }

    /// Whether what it runs has an operator's signature, on the job or on the release with its template.
    pub fn is_genuine(&self, site: &Site) -> bool {
        match self {
            Self::Ordered(order) => order.site == site.id() && site.is_operator(&order.unchecked().signer()),
            Self::Offloaded { task, address, .. } => matches!(
                &task.work,
                Work::Template { project, name, .. } if (project, name) == (&address.project, &address.template)
            ),
        }
    }
}
