//! Every message. Each may be lost, repeated or late.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{HostUsage, Record, Usage, Version};
use crate::digest::Digest;
use crate::models::{Tally, Task};
use crate::names::{ProjectName, ServiceName};
use crate::placement::Fact;
use crate::pods::PodKey;
use crate::rollout::Plan;
use crate::scale::site::{Account, Note};
use crate::slack::{Loan, PodId};
use crate::trust::{Member, NotAdmitted, PublicKey, Unchecked, Wrapped, raw};
use crate::units::Bytes;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    Beat(Beat),
    Record(Box<Record>),
    /// A record that asks for everyone else's, and for the roster if the digest differs.
    Hello {
        record: Box<Record>,
        roster: Digest,
    },
    Roster(Vec<Member>),
    WantRoster,
    NotAdmitted(NotAdmitted),
    Project(Box<Dossier>),
    /// Asks for a project's dossier, without the releases that the asker has.
    WantProject {
        project: ProjectName,
        have: Vec<Digest>,
    },
    /// Asks for the key of a locker, on behalf of a gateway that was not there when it was sealed.
    WantKey {
        project: ProjectName,
        locker: Digest,
    },
    Key {
        project: ProjectName,
        locker: Digest,
        key: Wrapped,
    },
    /// An operator asks each gateway for a report.
    Survey {
        nonce: u64,
        facts: BTreeSet<Fact>,
        roster: Digest,
    },
    Report(Box<Report>),
    /// An operator asks those who are fetching how far they are.
    WantProgress(ProjectName),
    Progress {
        project: ProjectName,
        progress: Progress,
    },
    /// Asks for a piece of a blob, where the holder cannot be reached directly.
    WantPiece {
        blob: Digest,
        offset: u64,
    },
    Piece {
        blob: Digest,
        offset: u64,
        #[serde(with = "raw")]
        bytes: Vec<u8>,
    },
    Models(crate::models::Message),
    Scale((ProjectName, ServiceName), Box<Note>),
    Upkeep(crate::upkeep::Message),
    Job(crate::jobs::Message),
}

/// The one periodic message. Its size is bounded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Beat {
    /// Orders the beats of an incarnation, so that a replayed one proves nothing.
    pub version: Version,
    /// A hash of the records that the sender holds. A lasting difference means that one was lost.
    pub view: u64,
    /// Gateways that the sender has found silent, so that a false verdict is heard of and refuted.
    pub silent: heapless::Vec<u64, 3>,
}

/// What is known of a project, or the part of it that the reader lacks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dossier {
    pub project: ProjectName,
    pub releases: Vec<Unchecked>,
    pub directions: Option<Unchecked>,
    pub plan: Option<Plan>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub nonce: u64,
    /// Its facts are those that the survey asked about.
    pub record: Record,
    /// Empty if the operator has the same.
    pub roster: Vec<Member>,
    pub live: BTreeSet<PublicKey>,
    pub host: HostUsage,
    pub pods: BTreeMap<(ProjectName, PodKey), Usage>,
    pub brokers: u32,
    #[serde(default)]
    pub insight: Insight,
}

/// Why a gateway has decided as it has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Insight {
    pub loans: Vec<(PodId, Loan)>,
    /// The services that it scales for the site.
    pub scaling: Vec<((ProjectName, ServiceName), Account)>,
    pub models: BTreeMap<Task, Tally>,
    /// The waiting patches of the projects that it proposes for.
    pub patches: BTreeMap<crate::patches::PatchId, crate::patches::Priority>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub have: Bytes,
    pub total: Bytes,
    pub sources: BTreeSet<crate::images::Source>,
}
