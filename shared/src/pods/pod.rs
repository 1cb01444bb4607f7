//! Pods: the replicas that a gateway should run, and what it says of them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::names::ServiceName;
use crate::release::{Release, ReleaseId};
use crate::slack::Eviction;
use crate::spec::{Copies, Image, Layer, Platform, Service};
use crate::trust::{Contents, Signed};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PodKey {
    pub service: ServiceName,
    /// From 1.
    pub index: u32,
}

impl fmt::Display for PodKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.service, self.index)
    }
}

/// One copy of a group, as one release describes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Duty {
    pub release: ReleaseId,
    pub group: ServiceName,
    pub slot: u32,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub key: PodKey,
    pub duty: Duty,
    pub release: Signed<Release>,
    pub service: Arc<Service>,
    pub image: Arc<Image>,
    pub hash: Digest,
    /// What its patchable paths hold.
    pub contents: Vec<Layer>,
    /// Its hash with no patch.
    pub plain_hash: Digest,
    /// It runs at most once on the site.
    pub homed: bool,
    /// `None` while the key to its locker is missing.
    pub vault: Option<Arc<Contents>>,
}

impl Pod {
    /// The pods of those duties that belong to `release`, without their vaults.
    pub fn of(release: &Signed<Release>, duties: &[Duty], platform: &Platform) -> Vec<Self> {
        let hashes = release.spec.hashes(platform);
        let mut shared = BTreeMap::new();
        let mut pods = Vec::new();
        for group in release.spec.groups() {
            for duty in duties.iter().filter(|duty| duty.release == release.id() && duty.group == *group.name)
            {
                for (name, service, index) in group.pods(duty.slot) {
                    let Some((image, hash)) = service.images.get(platform).zip(hashes.get(name)) else {
                        continue;
                    };
                    let copies = || (Arc::new(service.clone()), Arc::new(image.clone()));
                    let (service, image) = shared.entry(name.clone()).or_insert_with(copies).clone();
                    pods.push(Self {
                        key: PodKey { service: name.clone(), index },
                        duty: duty.clone(),
                        release: release.clone(),
                        contents: service.container.patchable.iter().map(|it| it.base.clone()).collect(),
                        plain_hash: *hash,
                        service,
                        image,
                        hash: *hash,
                        homed: matches!(group.copies, Copies::Homed(_)),
                        vault: None,
                    });
                }
            }
        }
        pods
    }

    /// The same for as long as releases ship the same patchable files.
    pub fn lineage(&self) -> Digest {
        Digest::of_json(&(&self.key.service, &self.service.container.patchable))
    }

    /// A pod that takes no signal is another pod with each patch, and so is replaced as in an update.
    pub fn hold(&mut self, contents: &[Layer]) {
        if self.contents != contents {
            let container = &self.service.container;
            let is_plain = container.patch_signal.is_some()
                || container.patchable.iter().map(|it| &it.base).eq(contents);
            self.hash =
                if is_plain { self.plain_hash } else { Digest::of_json(&(self.plain_hash, contents)) };
            self.contents = contents.to_vec();
        }
    }

    pub fn name(&self) -> String {
        self.service.container_name(&self.release.project, &self.key.service, self.key.index)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PodState {
    Waiting(Wait),
    Creating,
    Starting,
    Ready,
    Failing(String),
    Completed,
    Stopping,
}

impl PodState {
    pub fn reason(&self) -> Option<String> {
        match self {
            Self::Waiting(wait) => Some(format!("for {wait}")),
            Self::Failing(why) => Some(why.clone()),
            _ => None,
        }
    }

    pub fn awaits_slack(&self) -> bool {
        matches!(self, Self::Waiting(Wait::Slack(_)))
    }
}

impl fmt::Display for PodState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Waiting(_) => "waiting",
            Self::Creating => "creating",
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Failing(_) => "failing",
            Self::Completed => "completed",
            Self::Stopping => "stopping",
        })
    }
}

/// What a pod, or a gateway's switch, waits for.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Wait {
    #[error("its dependency {0}")]
    Dependency(ServiceName),
    #[error("enough other replicas of {0} to be ready")]
    Gate(ServiceName),
    #[error("{0} to release its lock")]
    Lock(ServiceName),
    #[error("the switch window")]
    Window,
    #[error("{0} to stop on its old gateway")]
    OldHome(ServiceName),
    #[error("the data of {0} to be copied")]
    Data(ServiceName),
    #[error("its image or files")]
    Supplies,
    #[error("its current patch")]
    Patch,
    #[error("jobs to end and leave it room")]
    Jobs,
    #[error("its gateway's use to be measured")]
    Measurements,
    #[error("slack{}", .0.map(|why| format!("; it was evicted when {why}")).unwrap_or_default())]
    Slack(Option<Eviction>),
}
