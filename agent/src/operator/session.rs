//! One command's view of a site. It asks the gateways, and then keeps up with what they tell each other.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use covey_oci::Store;
use covey_shared::models::Advisor;
use covey_shared::names::ProjectName;
use covey_shared::placement::Fact;
use covey_shared::release::Papers;
use covey_shared::spec::Blob;
use covey_shared::trust::{Broker, GatewayId, PublicKey, Roster, Signed};
use covey_shared::upkeep::{self, Orders};
use covey_shared::wire::{Audience, Dossier, Message, Progress, ProjectStatus, Record, Report};
use futures_util::stream::BoxStream;
use rand::Rng;
use rand_chacha::ChaCha20Rng;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::home::Home;
use super::offline::Records;
use crate::mqtt::{Arrival, Link, pieces};
use crate::random;

/// For the first answer, and then for the gateways that it says are live.
const PATIENCE: Duration = Duration::from_secs(12);
const STRAGGLERS: Duration = Duration::from_secs(4);
/// For a gateway that has only just started, and that the others have not heard of.
const LATECOMERS: Duration = Duration::from_millis(300);
const ASK_AGAIN: Duration = Duration::from_millis(1500);

pub struct Session {
    pub home: Home,
    pub store: Store,
    pub rng: ChaCha20Rng,
    /// For previews. A site with a signed model of its own may choose otherwise.
    pub advisor: Advisor,
    pub roster: Roster,
    /// Of the live gateways.
    pub records: BTreeMap<GatewayId, Record>,
    /// The answers to the last survey.
    pub reports: BTreeMap<GatewayId, Report>,
    pub papers: BTreeMap<ProjectName, Papers>,
    pub progress: BTreeMap<GatewayId, Progress>,
    pub orders: Option<Signed<Orders>>,
    /// The last that a gateway has sent.
    pub(super) job_message: Option<(PublicKey, covey_shared::jobs::Message)>,
    /// The last that a gateway sent of its models or decisions.
    pub of_models: Option<(GatewayId, covey_shared::models::Message)>,
    /// The brokers may still be starting, so a refusal is not final.
    pub is_patient: bool,
    /// The command tells of its own progress, and no rollout is shown.
    pub is_quiet: bool,
    /// When a gateway last asked for a piece of a blob.
    pub(super) last_asked: Instant,
    /// Locked, and shared with other commands.
    using_blobs: File,
    _seat: File,
    link: Link,
    arrivals: mpsc::Receiver<Arrival>,
    /// Each broker that has been tried, with its trouble.
    brokers: BTreeMap<usize, Option<String>>,
    nonce: u64,
    unreadable: Option<String>,
}

impl Session {
    /// It connects with its first survey.
    pub fn open(home: Home) -> Result<Self> {
        let (instance, seat) = home.take_seat()?;
        let (link, arrivals) = Link::open(&home.site, &home.identity, Some(instance))?;
        let blobs = home.folder().join("blobs");
        let (store, using_blobs) = (Store::open(&blobs)?, File::open(&blobs)?);
        using_blobs.lock_shared()?;
        Ok(Self {
            store,
            using_blobs,
            _seat: seat,
            rng: random::rng()?,
            advisor: Advisor::new(covey_inference::Models::default()),
            roster: home.recall("roster"),
            records: BTreeMap::new(),
            reports: BTreeMap::new(),
            papers: home.recall("projects"),
            progress: BTreeMap::new(),
            orders: home.recall("orders"),
            job_message: None,
            of_models: None,
            is_patient: false,
            is_quiet: false,
            last_asked: Instant::now(),
            link,
            arrivals,
            brokers: BTreeMap::new(),
            nonce: 0,
            unreadable: None,
            home,
        })
    }

    pub fn send(&self, message: &Message) {
        self.link.send(Audience::All, message);
    }

    pub fn send_to(&self, gateway: GatewayId, message: &Message) {
        self.link.send(Audience::One(gateway), message);
    }

    pub(super) fn pull(
        &self,
        holder: GatewayId,
        blob: Blob,
        offset: u64,
    ) -> BoxStream<'static, Result<Bytes>> {
        pieces::pull(self.link.clone(), holder, blob, offset)
    }

    /// Those whose engines work, without cloud agents.
    pub fn gateways(&self) -> Vec<&Record> {
        self.records.values().filter(|record| record.engine_up && !record.member.cloud).collect()
    }

    pub fn statuses<'a>(
        &'a self,
        project: &'a ProjectName,
    ) -> impl Iterator<Item = (&'a Record, &'a ProjectStatus)> + Clone {
        self.records.values().filter_map(move |record| Some((record, record.projects.get(project)?)))
    }

    /// By its name, or by the start of its key where names repeat.
    pub fn gateway_named(&self, name: &str) -> Result<GatewayId> {
        let members = || self.roster.members().map(|member| (member.name.as_str(), member.enrolment.gateway));
        let mut found: Vec<_> = members()
            .filter(|(own, id)| *own == name || (name.len() >= 6 && id.to_string().starts_with(name)))
            .collect();
        // A gateway that was flashed again leaves its old key behind.
        if found.iter().filter(|(_, id)| self.records.contains_key(id)).count() == 1 {
            found.retain(|(_, id)| self.records.contains_key(id));
        }
        let list = |all: Vec<String>| all.join(", ");
        match found[..] {
            [(_, id)] => Ok(id),
            [] => bail!(
                "there is no gateway {name:?}\n  help: choose one of {}",
                list(members().map(|(name, _)| name.into()).collect())
            ),
            _ => bail!(
                "several gateways are named {name}\n  help: use a key: {}",
                list(found.iter().map(|(_, id)| id.to_string()).collect())
            ),
        }
    }

    /// Like [`Self::gateway_named`], for a service's new place.
    pub fn host_named(&self, name: &str) -> Result<GatewayId> {
        let id = self.gateway_named(name)?;
        if self.roster.get(&id).is_some_and(|member| member.cloud) {
            bail!("{name} is a cloud agent, and takes only jobs");
        }
        Ok(id)
    }

    pub fn ask_for_reports(&mut self, facts: &BTreeSet<Fact>) {
        self.send(&Message::Survey { nonce: self.nonce, facts: facts.clone(), roster: self.roster.digest() });
    }

    /// Finds the live gateways, and which of `facts` hold on each.
    pub async fn survey(&mut self, facts: &BTreeSet<Fact>) -> Result<()> {
        self.link.connect(&self.home.site, Duration::from_secs(4))?;
        self.nonce = self.rng.next_u64();
        self.reports.clear();
        let (start, mut first_answer, mut ask_at, mut connected) = (Instant::now(), None, Instant::now(), 0);
        loop {
            let now = Instant::now();
            let mut deadline = start + PATIENCE;
            if !self.reports.is_empty() {
                let said_live = self.reports.values().flat_map(|report| &report.live);
                let wait = match said_live.clone().all(|id| self.reports.contains_key(id)) {
                    _ if self
                        .roster
                        .ids()
                        .chain(said_live.copied())
                        .all(|id| self.reports.contains_key(&id)) =>
                    {
                        break;
                    }
                    true => LATECOMERS,
                    false => STRAGGLERS,
                };
                deadline = *first_answer.get_or_insert(now) + wait;
            }
            let troubles = self.brokers.values().flatten().count();
            if now >= deadline || (troubles == self.home.site.charter.brokers.len() && !self.is_patient) {
                break;
            }
            if std::mem::replace(&mut connected, self.brokers.len() - troubles) < connected || now >= ask_at {
                self.ask_for_reports(facts);
                ask_at = now + if self.is_patient { LATECOMERS } else { ASK_AGAIN };
            }
            self.listen(deadline.min(ask_at)).await;
        }
        if self.reports.is_empty() {
            bail!(self.why_silent());
        }
        self.records = self.reports.iter().map(|(id, report)| (*id, report.record.clone())).collect();
        Ok(())
    }

    fn why_silent(&self) -> String {
        let (site, brokers) =
            (&self.home.site.charter.name, self.home.site.charter.brokers.iter().enumerate());
        if self.brokers.values().any(Option::is_none) {
            let help = self
                .unreadable
                .as_ref()
                .map_or("start `covey agent` on a gateway, and look at its log".into(), |why| {
                    format!("a message was skipped, because {why}; use the gateways' version of covey")
                });
            return format!("no gateway of site {site} answers\n  help: {help}");
        }
        let trouble = |index| {
            self.brokers.get(&index).cloned().flatten().unwrap_or_else(|| "it does not answer".into())
        };
        let troubles: Vec<_> =
            brokers.map(|(index, broker)| format!("{broker}: {}", trouble(index))).collect();
        let help = match &self.home.site.charter.brokers[..] {
            [Broker::BuiltIn { host, .. }] if host == "127.0.0.1" => {
                "its agent is not running; start it with `covey agent` or `covey up`"
            }
            _ => "check the network, and that the broker, or the agent that hosts it, is running",
        };
        format!("cannot reach a broker of site {site}: {}\n  help: {help}", troubles.join("; "))
    }

    /// Asks for the papers of a project, if a gateway has newer ones. True if it asked.
    pub fn catch_up(&mut self, project: &ProjectName) -> bool {
        let papers = self.papers.get(project).cloned().unwrap_or_default();
        let ahead: Vec<_> = self
            .statuses(project)
            .filter(|(_, status)| papers.lags_behind(status))
            .map(|(record, _)| record.id())
            .collect();
        let holder = (self.rng.next_u32() as usize).checked_rem(ahead.len()).and_then(|at| ahead.get(at));
        holder
            .inspect(|holder| {
                self.send_to(
                    **holder,
                    &Message::WantProject { project: project.clone(), have: papers.digests() },
                )
            })
            .is_some()
    }

    /// Gets the latest papers that the surveyed gateways hold of these projects.
    pub async fn read_papers(&mut self, projects: &BTreeSet<ProjectName>) -> Result<()> {
        let start = Instant::now();
        let lags = |this: &Self, project: &ProjectName| {
            this.statuses(project).any(|(_, status)| {
                this.papers.get(project).map_or(status.target.is_some(), |papers| papers.lags_behind(status))
            })
        };
        while let Some(project) = projects.iter().find(|project| lags(self, project)) {
            if start.elapsed() > PATIENCE * 2 {
                bail!(
                    "the gateways did not send a release of {project} that this covey can read\n  help: try again, with the gateways' version of covey"
                );
            }
            projects.iter().for_each(|project| _ = self.catch_up(project));
            let again = Instant::now() + ASK_AGAIN.max(start.elapsed());
            while projects.iter().any(|project| lags(self, project)) && self.listen(again).await {}
        }
        Ok(())
    }

    /// Returns their names.
    pub async fn read_all_papers(&mut self) -> Result<BTreeSet<ProjectName>> {
        let names = self.records.values().flat_map(|record| record.projects.keys()).cloned().collect();
        self.read_papers(&names).await.map(|()| names)
    }

    pub(super) fn reaches_a_built_in_broker(&self) -> bool {
        let mut brokers = self.home.site.charter.brokers.iter().enumerate();
        brokers.any(|(index, broker)| {
            matches!(broker, Broker::BuiltIn { .. }) && self.brokers.get(&index) == Some(&None)
        })
    }

    /// Surveys the site, and gives the papers of a project that must be there.
    pub async fn project(&mut self, project: &ProjectName) -> Result<Papers> {
        self.survey(&BTreeSet::new()).await?;
        self.read_papers(&[project.clone()].into()).await?;
        let site = &self.home.site.charter.name;
        self.papers.get(project).cloned().with_context(|| {
            format!("site {site} has no project {project}\n  help: `covey status` lists its projects")
        })
    }

    /// Removes the blobs that no release names, unless another command may be about to.
    pub fn clear_out_blobs(&self) {
        if self.using_blobs.try_lock().is_ok() {
            let releases = self.papers.values().flat_map(Papers::releases);
            let patches = self.papers.values().flat_map(Papers::patches).flat_map(|patch| patch.digests());
            let _ =
                self.store.retain(&releases.flat_map(|release| release.digests()).chain(patches).collect());
        }
    }

    /// Keeps what is known for the next command.
    pub fn put_away(&mut self) {
        self.papers.values_mut().for_each(|papers| papers.prune(|_| false));
        self.home.remember("projects", &self.papers);
        self.home.remember("records", &Records::of(self.records.values()));
        self.home.remember("roster", &self.roster);
        self.home.remember("orders", &self.orders);
    }

    /// Takes in one arrival. False if the deadline came first.
    pub async fn listen(&mut self, deadline: Instant) -> bool {
        let Ok(Some(arrival)) = timeout_at(deadline, self.arrivals.recv()).await else { return false };
        match arrival {
            Arrival::Broker { index, trouble, .. } => drop(self.brokers.insert(index, trouble)),
            Arrival::Message { from, message } => self.hear(from, message),
            Arrival::WantPiece { from, blob, offset, broker } if self.roster.get(&from).is_some() => {
                self.last_asked = Instant::now();
                tokio::spawn(pieces::answer(
                    self.link.clone(),
                    self.store.clone(),
                    from,
                    blob,
                    offset,
                    broker,
                ));
            }
            Arrival::WantPiece { .. } => {}
            Arrival::Unreadable(why) => self.unreadable = Some(why.to_string()),
        }
        true
    }

    fn hear(&mut self, from: PublicKey, message: Message) {
        let site = &self.home.site;
        let is_known = self.roster.get(&from).is_some() || site.is_operator(&from);
        match message {
            Message::Report(report) if report.nonce == self.nonce && report.record.id() == from => {
                self.roster.merge(site, &report.roster);
                if self.take_record(report.record.clone()) {
                    self.reports.insert(from, *report);
                }
            }
            Message::Record(record) | Message::Hello { record, .. } if record.id() == from => {
                self.take_record(*record);
            }
            Message::Project(dossier) if is_known => {
                self.take_dossier(*dossier);
            }
            Message::Progress { progress, .. } if is_known => drop(self.progress.insert(from, progress)),
            Message::Upkeep(upkeep::Message::Orders(orders)) => Orders::adopt(&mut self.orders, site, orders),
            Message::Job(message) if self.roster.get(&from).is_some() => {
                self.job_message = Some((from, message))
            }
            Message::Models(message) if is_known => self.of_models = Some((from, message)),
            Message::WantKey { project, locker } => {
                let key =
                    self.papers.get(&project).zip(self.records.get(&from)).and_then(|(papers, record)| {
                        let key =
                            papers.locker_for(locker, record)?.key(&self.home.identity, &BTreeMap::new())?;
                        self.roster.get(&from)?.enrolment.seal_key.wrap(&key, &mut self.rng)
                    });
                if let Some(key) = key {
                    self.send_to(from, &Message::Key { project, locker, key });
                }
            }
            _ => {}
        }
    }

    pub(super) fn take_dossier(&mut self, dossier: Dossier) {
        self.papers.entry(dossier.project.clone()).or_default().merge(&self.home.site, dossier);
        self.papers.retain(|_, papers| *papers != Papers::default());
    }

    /// False if its gateway is not a member.
    fn take_record(&mut self, record: Record) -> bool {
        if self.roster.admit(&self.home.site, &record.member).is_err() {
            return false;
        }
        if self.records.get(&record.id()).is_none_or(|known| known.version <= record.version) {
            self.records.retain(|id, known| record.lost.get(id).is_none_or(|last| known.version > *last));
            self.records.insert(record.id(), record);
        }
        true
    }
}
