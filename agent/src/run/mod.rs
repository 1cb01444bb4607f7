//! The agent: it feeds the core what the drivers see, and has the drivers do what the core decides.

mod blobs;
mod dispatch;
mod engine_watch;
mod guests;
mod jobs;
mod journal;
mod learning;
mod loads;
mod neighbours;
mod network;
mod pace;
mod sensors;
pub mod state;
mod steps;
pub mod upkeep;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use covey_oci::{Registries, Store};
use covey_proxy::Proxy;
use covey_shared::gateway::{Action, Gateway, Input, Setup, Stored};
use covey_shared::models::Advisor;
use covey_shared::names::{ContainerId, ProjectName};
use covey_shared::pods::Pod;
use covey_shared::trust::{GatewayId, Member, Token};
use covey_shared::units::{Bytes, Resources, Time};
use covey_shared::wire::Profile;
use rustix::process::{Resource, Rlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use self::dispatch::Dispatcher;
use self::engine_watch::Errand;
use self::state::{Enrolled, State};
use crate::engine::Engine;
use crate::files::Files;
use crate::mqtt::Link;
use crate::peers::Peers;
use crate::settings::Settings;
use crate::{random, resources};

/// Inputs that are waiting are taken together, so that a burst costs one round of decisions.
const BATCH: usize = 64;

/// What reaches the main loop.
enum Signal {
    Inputs(Vec<Input>),
    /// A neighbour asks for the data of a move.
    Cargo {
        project: ProjectName,
        number: u64,
        asker: GatewayId,
        answer: oneshot::Sender<Option<Vec<Pod>>>,
    },
}

/// What the agent's tasks share.
struct Drivers {
    settings: Settings,
    link: Link,
    store: Store,
    registries: Registries,
    files: Files,
    peers: Peers,
    proxy: Proxy,
    guests: guests::Guests,
    jobs: jobs::Jobs,
    /// Locked, so that its files are written in order.
    learning: parking_lot::Mutex<learning::Learning>,
    pace: Option<pace::Pace>,
    signals: mpsc::Sender<Signal>,
    errands: mpsc::Sender<Errand>,
    engine: watch::Sender<Option<Engine>>,
    members: watch::Sender<BTreeSet<GatewayId>>,
    processes: watch::Sender<BTreeMap<ContainerId, i64>>,
    /// The containers whose locks to hold, and the networks on which to answer for names.
    locks: watch::Sender<BTreeSet<ContainerId>>,
    networks: watch::Sender<BTreeSet<String>>,
    /// Rung when a broker connects, since the gateway's address may be new.
    reconnected: tokio::sync::Notify,
}

impl Drivers {
    async fn tell(&self, input: Input) {
        let _ = self.signals.send(Signal::Inputs(vec![input])).await;
    }

    fn engine(&self) -> Result<Engine> {
        self.engine.borrow().clone().context("the engine cannot be reached")
    }
}

/// Runs until SIGTERM or Ctrl-C. Containers keep running.
pub async fn run(settings: Settings, state: State, token: Option<Token>) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        ended = serve(settings, state, token) => ended,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

/// The site holds a cloud agent to its word, so it stays one without the flag.
fn is_cloud(settings: &Settings, stored: &Stored, me: GatewayId) -> Result<bool> {
    let mut applied = stored.projects.values().filter_map(|ledger| ledger.applied.as_ref());
    if settings.cloud && applied.any(|applied| !applied.duties.is_empty()) {
        bail!(
            "this gateway runs services, and a cloud agent runs none\n  help: join with an empty state folder"
        );
    }
    Ok(settings.cloud || stored.roster.get(&me).is_some_and(|member| member.cloud))
}

async fn serve(settings: Settings, state: State, token: Option<Token>) -> Result<()> {
    let name = settings.name()?;
    let Enrolled { site, identity, enrolment, platform } = state.enrol(token, &settings).await?;
    let stored = state.load()?;
    let cloud = is_cloud(&settings, &stored, identity.public())?;
    // Each proxied connection takes two.
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    tracing::info!("gateway {name} of site {} has key {}", site.charter.name, identity.public());

    let (signals, mut inbox) = mpsc::channel(256);
    let (errands, errand_box) = mpsc::channel(256);
    let (link, mut arrivals) = Link::open(&site, &identity, None)?;
    link.connect(&site, settings.heartbeat())?;
    let (store, peers) = (Store::open(state.folder().join("blobs"))?, Peers::new(&identity)?);
    let job_folder = jobs::Folder::of(state.folder(), site.id());
    let drivers = Arc::new(Drivers {
        settings: settings.clone(),
        link,
        files: Files::new(state.folder(), store.clone()),
        store,
        registries: Registries::new(settings.insecure_registries()),
        proxy: Proxy::new(peers.clone()),
        guests: guests::Guests::default(),
        jobs: jobs::Jobs::new(job_folder.clone()),
        learning: learning::Learning::new(state.folder()).into(),
        pace: settings.uplink_rate.as_ref().map(|rate| pace::Pace::new(rate.0)),
        peers,
        signals,
        errands,
        engine: watch::Sender::default(),
        members: watch::Sender::default(),
        processes: watch::Sender::default(),
        locks: watch::Sender::default(),
        networks: watch::Sender::default(),
        reconnected: tokio::sync::Notify::new(),
    });
    tokio::spawn(engine_watch::run(drivers.clone(), site.id(), errand_box));
    tokio::spawn(steps::answer_for_names(drivers.clone()));
    let host = resources::Host::new(state.folder())?;
    let store_limit = settings
        .store_limit
        .as_ref()
        .map_or(Bytes(host.disk().map_or(u64::MAX, |(_, total)| total.0 / 10)), |limit| limit.0);
    tokio::spawn(sensors::run(drivers.clone(), host));

    tokio::spawn(guests::run(drivers.clone()));
    tokio::spawn(upkeep::start(drivers.clone()));
    // A cloud agent opens no port, and all that it says and hears goes through the brokers.
    if !cloud {
        network::start(&drivers, &site, name.clone());
        tokio::spawn(jobs::serve(drivers.clone(), site.clone(), identity.public()));
    }

    let machine = resources::capacity()?;
    let capacity = Resources {
        cpu: settings.cpus.as_ref().map_or(machine.cpu, |cpus| cpus.0),
        memory: settings.memory.as_ref().map_or(machine.memory, |memory| memory.0),
    };
    let mut dispatcher = Dispatcher::new(drivers.clone(), state, &site, stored.projects.is_empty());
    let setup = Setup {
        member: Member { enrolment, name, platform, cloud },
        profile: Profile { address: None, capacity, labels: settings.labels() },
        heartbeat: settings.heartbeat(),
        monthly_budget: settings.monthly_budget.as_ref().map(|budget| budget.0),
        uplink_rate: settings.uplink_rate.as_ref().map(|rate| rate.0),
        store_limit,
        speed: settings.speed.as_ref().map(|speed| speed.0),
        jobs: job_folder.load(),
        seed: random::seed()?,
        site,
        identity,
    };
    let mut gateway = Gateway::new(setup, stored, Advisor::new(covey_inference::Models::default()));

    let (start, mut deadline) = (Instant::now(), None);
    let mut inputs = vec![Input::Blobs(drivers.store.sizes()), sensors::calendar(&settings)];
    inputs.extend(drivers.learning.lock().editions().into_iter().map(Input::Edition));
    // The site hears nothing before the containers have been looked at, or it would think them gone.
    let mut has_looked = false;
    let mut signals = VecDeque::new();
    loop {
        while inputs.len() + signals.len() < BATCH
            && let Ok(signal) = inbox.try_recv()
        {
            signals.push_back(signal);
        }
        for signal in signals.drain(..) {
            match signal {
                Signal::Inputs(more) => inputs.extend(more),
                Signal::Cargo { project, number, asker, answer } => {
                    drop(answer.send(gateway.cargo(&project, number, asker)))
                }
            }
        }
        has_looked |= inputs.iter().any(|input| matches!(input, Input::Engine(_)));
        while has_looked
            && inputs.len() < BATCH
            && let Ok(arrival) = arrivals.try_recv()
        {
            inputs.extend(dispatcher.receive(arrival));
        }
        if !inputs.is_empty() {
            let (actions, next) = gateway.handle(Time(start.elapsed()), inputs.drain(..));
            deadline = next.map(|next| start + next.0);
            if actions.iter().any(|action| matches!(action, Action::Persist(_))) {
                drivers.members.send_replace(gateway.roster().ids().collect());
            }
            dispatcher.take(actions)?;
        }
        tokio::select! {
            biased;
            saved = dispatcher.saved() => saved?,
            signal = inbox.recv() => signals.extend(signal),
            arrival = arrivals.recv(), if has_looked => match arrival {
                Some(arrival) => inputs.extend(dispatcher.receive(arrival)),
                None => bail!("the site has no broker"),
            },
            () = sleep_until(deadline.unwrap_or(start)), if deadline.is_some() => inputs.push(Input::Tick),
        }
    }
}
