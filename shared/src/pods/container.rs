//! What the engine holds, in covey's own terms.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Pod, PodKey};
use crate::digest::Digest;
use crate::names::{ContainerId, ProjectName};
use crate::spec::{HostPort, Image, Protocol};

const MOST_PROBED: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EngineView {
    /// Only those with this site's label.
    pub containers: Vec<Container>,
    pub tags: BTreeSet<String>,
    /// The diff IDs of every image, whoever loaded it.
    pub layers: BTreeSet<Vec<Digest>>,
}

impl EngineView {
    /// How many of an image's layers, from the bottom, the engine has already.
    pub fn present(&self, image: &Image) -> usize {
        let shared = |held: &Vec<Digest>| {
            held.iter().zip(&image.layers).take_while(|(held, layer)| **held == layer.diff_id).count()
        };
        self.layers.iter().map(shared).max().unwrap_or(0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub id: ContainerId,
    pub name: String,
    pub badge: Badge,
    pub state: State,
    /// Changes with each start.
    pub run: u64,
    /// `None` without a health check.
    pub health: Option<Health>,
    /// Where the gateway reaches it.
    pub address: Option<IpAddr>,
    /// One of the badge's `probed` ports has been open in this run.
    pub listening: bool,
    /// The agent holds the application's lock.
    pub unlocked: bool,
    /// The end of its output, or of its health check's, if it has failed.
    pub last_words: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Created,
    Running,
    /// It ended with this code, and the engine will start it again.
    Restarting(i64),
    Exited(i64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Starting,
    Healthy,
    Unhealthy,
}

impl Container {
    pub fn is_active(&self) -> bool {
        matches!(self.state, State::Running | State::Restarting(_))
    }

    pub(super) fn explain(&self, failure: String) -> String {
        if self.last_words.is_empty() { failure } else { format!("{failure}: {:?}", self.last_words) }
    }

    pub fn is_of(&self, pod: &Pod) -> bool {
        self.badge.pod == pod.key && self.badge.hash == pod.hash
    }
}

/// A container's label. It says enough to route to the container and retire it once its release is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Badge {
    pub project: ProjectName,
    pub pod: PodKey,
    /// Of the release that created it.
    pub generation: u64,
    pub hash: Digest,
    pub image: String,
    pub networks: BTreeMap<String, Digest>,
    /// A container for each of the service's `joins`.
    pub joined: Vec<ContainerId>,
    pub engine_ports: Vec<HostPort>,
    pub proxied_ports: Vec<HostPort>,
    pub probed: BTreeSet<u16>,
    pub listen: Listen,
    /// It has data or hardware.
    pub tied: bool,
    pub lock: bool,
}

/// How much an open port counts towards readiness.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Listen {
    Required,
    /// For a while. Many images declare ports that they never open.
    Awaited,
    Optional,
}

impl Badge {
    pub fn new(pod: &Pod, joined: Vec<ContainerId>, predecessors: &[&Container]) -> Self {
        let service = &pod.service;
        let proxied_ports: Vec<_> = service.proxied_ports().copied().collect();
        let published = service.ports.iter().map(|port| (port.target, port.protocol));
        let tcp = |ports: &mut dyn Iterator<Item = (u16, Protocol)>| -> BTreeSet<u16> {
            ports
                .filter(|(_, protocol)| *protocol == Protocol::Tcp)
                .map(|(port, _)| port)
                .take(MOST_PROBED)
                .collect()
        };
        let mut probed = tcp(&mut { published });
        if probed.is_empty() {
            probed = tcp(&mut service.exposed.iter().copied());
        }
        let listened = predecessors.iter().any(|old| old.listening && old.badge.probed.is_subset(&probed));
        Self {
            project: pod.release.project.clone(),
            pod: pod.key.clone(),
            generation: pod.release.generation,
            hash: pod.hash,
            image: pod.image.tag(),
            networks: pod.release.spec.network_hashes(service),
            joined,
            engine_ports: service.engine_ports().copied().collect(),
            listen: match (listened || !proxied_ports.is_empty(), service.spread) {
                (true, _) => Listen::Required,
                (false, true) => Listen::Awaited,
                (false, false) => Listen::Optional,
            },
            proxied_ports,
            probed,
            tied: service.writes_data() || service.hardware,
            lock: service.lock,
        }
    }
}
