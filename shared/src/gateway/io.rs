//! All that passes between the core and its drivers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::images::{Meter, Month, Setback};
use crate::names::{ContainerId, ProjectName, ServiceName};
use crate::placement::Fact;
use crate::pods::{Duty, EngineView, Journal, Step, Subject};
use crate::release::{BadRelease, Papers, ReleaseId};
use crate::rollout::{Openings, Verdict};
use crate::routes::{Neighbour, RouteKey, Routes};
use crate::scale::site::{Lesson, Served};
use crate::spec::{Blob, Delta, Image};
use crate::trust::{GatewayId, Identity, Member, NotAdmitted, PublicKey, Roster, Site, Unchecked, Wrapped};
use crate::units::Bytes;
use crate::wire::{Audience, HostUsage, Message, Profile, Usage};
use crate::{jobs, upkeep};

/// What stays the same while the agent runs.
pub struct Setup {
    pub site: Site,
    pub identity: Identity,
    pub member: Member,
    pub profile: Profile,
    pub heartbeat: Duration,
    /// For the downloads of the whole site.
    pub monthly_budget: Option<Bytes>,
    /// Per second, for the whole site.
    pub uplink_rate: Option<Bytes>,
    pub store_limit: Bytes,
    /// Of one core. `None` leaves it to the clock rate.
    pub speed: Option<f32>,
    /// Each has a file of its own.
    pub jobs: Vec<jobs::Entry>,
    /// From the system's random source.
    pub seed: [u8; 32],
}

/// What a gateway keeps on disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub incarnation: u64,
    pub roster: Roster,
    pub projects: BTreeMap<ProjectName, Ledger>,
    pub shelf: Shelf,
    #[serde(default)]
    pub upkeep: upkeep::Stored,
}

/// What a gateway remembers of getting images.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shelf {
    /// The image tags that this gateway gave its engine, and so may remove.
    pub loaded: BTreeSet<String>,
    /// Those whose load has not been seen to end, with the number of layers that the engine had before.
    pub unsynced: BTreeMap<String, usize>,
    pub meter: Meter,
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
    /// What each autoscaler had learnt, up to an hour ago.
    #[serde(default)]
    pub lessons: BTreeMap<ServiceName, Lesson>,
    /// By the lineage of each service that has patchable paths.
    #[serde(default)]
    pub installed: BTreeMap<Digest, super::Installed>,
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
    /// One that was kept on disk.
    Edition(Unchecked),
    /// All that the store holds.
    Blobs(BTreeMap<Digest, Bytes>),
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
    /// The totals of the proxy's HTTP routes. It follows `Usage`.
    Served(BTreeMap<RouteKey, Served>),
    /// Those that applications have written since the last sample.
    AppReports(BTreeMap<ContainerId, crate::patches::AppReport>),
    /// All that is taken from the wall clock. The month is `None` while that is unset.
    Calendar(Openings, Option<Month>),
    Address(SocketAddr),
    Upkeep(upkeep::Input),
    Job(jobs::Input),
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
    /// The most that each elastic container may use.
    Caps(BTreeMap<ContainerId, crate::slack::Cap>),
    Step(ProjectName, Step),
    Probe {
        asker: Asker,
        facts: BTreeSet<Fact>,
    },
    Fetch(Blob, Supplier),
    /// The fetch then ends with an error.
    Cancel(Digest),
    /// So many gateways share the uplink's rate.
    ShareUplink(u32),
    /// Leaves out the first `present` layers. `afresh` first removes what an earlier try left.
    Load {
        image: Arc<Image>,
        present: usize,
        afresh: bool,
    },
    Unload(String),
    /// Signed models have a file of their own, so that the state stays small.
    KeepEditions(Vec<Unchecked>),
    SendDecisions {
        to: PublicKey,
        offset: u64,
    },
    /// Removes every other blob, and answers with [`Input::Blobs`].
    Retain(BTreeSet<Digest>),
    Upkeep(upkeep::Action),
    Job(jobs::Action),
    /// For retraining.
    Remember(crate::models::Decision),
    Tell(Event),
}

#[derive(Clone, Debug)]
pub enum Supplier {
    /// Its patch and its bases are in the store.
    Delta(Delta),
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
    Evicted {
        pod: String,
        why: crate::slack::Eviction,
    },
    NotAdmitted(NotAdmitted),
    /// A message came from a key that has the site's secret and no right to send it.
    Stranger(PublicKey),
    Refused {
        project: ProjectName,
        why: BadRelease,
    },
    Model {
        task: crate::models::Task,
        running: Result<Option<Digest>, String>,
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
