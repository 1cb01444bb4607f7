//! All that passes between the core and its drivers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::images::Setback;
use crate::names::{ContainerId, ProjectName};
use crate::placement::Fact;
use crate::pods::{Duty, EngineView, Journal, Step, Subject};
use crate::release::{BadRelease, Papers, ReleaseId};
use crate::rollout::{Openings, Verdict};
use crate::routes::{Neighbour, Routes};
use crate::spec::{Blob, Image};
use crate::trust::{GatewayId, Identity, Member, NotAdmitted, PublicKey, Roster, Site, Wrapped};
use crate::units::Bytes;
use crate::wire::{Audience, HostUsage, Message, Profile, Usage};

/// What stays the same while the agent runs.
pub struct Setup {
    pub site: Site,
    pub identity: Identity,
    pub member: Member,
    pub profile: Profile,
    pub heartbeat: Duration,
    /// From the system's random source.
    pub seed: [u8; 32],
}

/// What a gateway keeps on disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub incarnation: u64,
    pub roster: Roster,
    pub projects: BTreeMap<ProjectName, Ledger>,
    /// The image tags that this gateway gave its engine, and so may remove.
    pub loaded: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub papers: Papers,
    /// What the gateway runs, also when it boots with no network.
    pub applied: Option<Applied>,
    pub journal: Journal,
    /// Moves whose data is here.
    pub arrived: BTreeSet<u64>,
    /// Lockers' keys that neighbours have passed on.
    pub keys: BTreeMap<Digest, Wrapped>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub assignment: Digest,
    pub release: ReleaseId,
    pub duties: Vec<Duty>,
}

#[derive(Debug)]
pub enum Input {
    /// The deadline has come.
    Tick,
    /// So many brokers are connected now.
    Brokers(u32),
    Message {
        from: PublicKey,
        message: Message,
    },
    /// `None` while the engine cannot be reached.
    Engine(Option<EngineView>),
    /// It must follow a view of the engine that shows the step's effect. So must `Loaded`.
    Done {
        project: ProjectName,
        subject: Subject,
        result: Result<(), String>,
    },
    Loaded {
        tag: String,
        result: Result<(), Setback>,
    },
    /// Shipped files that were left as a container had changed them.
    Conflicts {
        project: ProjectName,
        paths: Vec<String>,
    },
    /// All that the store holds.
    Blobs(BTreeSet<Digest>),
    Advanced {
        blob: Digest,
        have: Bytes,
    },
    Fetched {
        blob: Digest,
        result: Result<(), Setback>,
    },
    /// Those of the facts asked about that hold.
    Facts {
        asker: Asker,
        holding: BTreeSet<Fact>,
    },
    Usage {
        host: HostUsage,
        containers: BTreeMap<ContainerId, Usage>,
    },
    Windows(Openings),
    Address(SocketAddr),
}

#[derive(Clone, Copy, Debug)]
pub enum Asker {
    Own { serial: u64 },
    Operator { key: PublicKey, nonce: u64, roster: Digest },
}

/// To be carried out in order.
#[derive(Debug)]
pub enum Action {
    /// No later message but a beat may leave until this is on disk.
    Persist(Box<Stored>),
    Send(Audience, Message),
    /// The gateways whose beats to subscribe to.
    Watch(BTreeSet<GatewayId>),
    Routes(Routes),
    /// The containers whose applications' locks to take and hold.
    Locks(BTreeSet<ContainerId>),
    Step(ProjectName, Step),
    Probe {
        asker: Asker,
        facts: BTreeSet<Fact>,
    },
    Fetch(Blob, Supplier),
    /// The fetch then ends with an error.
    Cancel(Digest),
    /// Leaves out the first `present` layers.
    Load {
        image: Arc<Image>,
        present: usize,
    },
    Unload(String),
    /// Removes every other blob.
    Retain(BTreeSet<Digest>),
    Tell(Event),
}

#[derive(Clone, Debug)]
pub enum Supplier {
    Neighbour(Neighbour),
    /// An operator or a gateway, through a broker.
    Broker(PublicKey),
    Registry {
        host: String,
        repository: String,
        credential: Option<serde_json::Value>,
    },
}

/// What is worth a line in the log.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Enrolled(String),
    Lost(String),
    NotAdmitted(NotAdmitted),
    /// A message came from a key that has the site's secret and no right to send it.
    Stranger(PublicKey),
    Refused {
        project: ProjectName,
        why: BadRelease,
    },
    Switched {
        project: ProjectName,
        release: ReleaseId,
    },
    Verdict {
        project: ProjectName,
        release: ReleaseId,
        verdict: Verdict,
    },
}
