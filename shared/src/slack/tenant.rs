//! What lending knows of a pod, and what it tells of an elastic one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::names::{ContainerId, ProjectName};
use crate::placement::NOMINAL;
use crate::pods::{Pod, PodKey};
use crate::spec::{Class, Service};
use crate::units::{Bytes, Millicores, Resources};

pub type PodId = (ProjectName, PodKey);

/// What an elastic pod borrows.
pub fn demand(service: &Service) -> Resources {
    service.reservation.max(NOMINAL)
}

/// A pod that this gateway runs or should run.
#[derive(Clone, Debug)]
pub struct Tenant {
    pub id: PodId,
    pub name: String,
    pub class: Class,
    /// A rigid pod's reservation, or an elastic pod's demand.
    pub amount: Resources,
    /// Its own limits, which lending never raises.
    pub limit: Resources,
    /// Its file names its cores.
    pub is_pinned: bool,
    /// `None` is unbounded.
    pub life: Option<Duration>,
    /// Those that run.
    pub containers: Vec<ContainerId>,
    /// The run of a replica's container that SIGKILL has ended.
    pub killed: Option<u64>,
}

impl Tenant {
    pub fn of(pod: &Pod, containers: Vec<ContainerId>) -> Self {
        let service = &pod.service;
        Self {
            id: (pod.release.project.clone(), pod.key.clone()),
            name: pod.name(),
            class: service.class,
            amount: if service.class == Class::Elastic { demand(service) } else { service.reservation },
            limit: Resources {
                cpu: service.cpu_limit().unwrap_or(Millicores(u32::MAX)),
                memory: service.memory_limit().unwrap_or(Bytes(u64::MAX)),
            },
            is_pinned: service.container.create["HostConfig"]["CpusetCpus"].is_string(),
            life: service.duration,
            containers,
            killed: None,
        }
    }
}

/// Where an elastic pod stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Lodging {
    /// In the slack of the rigid pod with this name.
    Peer(String),
    /// In what no pod has reserved.
    Unreserved,
    /// What it lived in is needed. It is evicted unless that passes.
    Throttled,
    /// It may not run.
    Queued(Option<Eviction>),
}

impl Lodging {
    pub fn may_run(&self) -> bool {
        !matches!(self, Self::Queued(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Eviction {
    #[error("rigid pods needed the CPU")]
    Cpu,
    #[error("the gateway ran short of memory")]
    Memory,
    #[error("another elastic pod's turn had come")]
    Turn,
}

/// What `covey explain` shows of an elastic pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loan {
    pub lodging: Lodging,
    /// The most that it may use now.
    pub cap: Resources,
    pub evictions: u32,
}

/// How a container is held to its loan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cap {
    pub quota: Option<Millicores>,
    /// How many cores it may run on.
    pub cores: Option<u32>,
    pub memory: Bytes,
}

impl Cap {
    /// Each period of a quota lets even an idle cgroup push ahead for a tick, which rigid pods feel. So seated
    /// pods share the whole cores that are `spare`, and a quota is for throttling.
    pub(super) fn of(guest: &Tenant, loan: &Loan, spare: Millicores) -> Self {
        let is_seated = matches!(loan.lodging, Lodging::Peer(_) | Lodging::Unreserved);
        Self {
            quota: Some(if is_seated { guest.limit.cpu } else { loan.cap.cpu })
                .filter(|cpu| cpu.0 < u32::MAX),
            cores: (!guest.is_pinned).then_some((spare.0.saturating_add(10) / 1000).max(1)),
            memory: loan.cap.memory,
        }
    }
}
