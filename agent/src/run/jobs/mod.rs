//! Carries out what the core decides about jobs.

mod container;
mod devices;
mod folder;
mod spool;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use covey_shared::digest::Digest;
use covey_shared::gateway;
use covey_shared::jobs::{Action, Doors, Input, Message, Parcel, RunId};
use covey_shared::trust::PublicKey;
use covey_shared::wire::{self, Audience};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::spawn_blocking;

pub(super) use self::devices::serve;
pub(super) use self::folder::Folder;
use self::spool::Spool;
use super::Drivers;

/// Heartbeats wait behind output.
const PIECE: usize = 32 << 10;
/// The operator asks again after as long.
const READ_PATIENCE: Duration = Duration::from_secs(10);
/// Time enough for the core to hear of a new blob.
const PINNED: Duration = Duration::from_secs(60);

pub(super) struct Jobs {
    folder: Folder,
    /// It changes with every write to a spool.
    runs: watch::Sender<BTreeMap<RunId, Arc<Live>>>,
    /// Runs that were under way when the engine went.
    interrupted: Mutex<BTreeSet<RunId>>,
    pins: Mutex<Vec<(Instant, Digest)>>,
    doors: watch::Sender<Doors>,
    door: crate::mqtt::door::Door,
    /// For replies through each outside broker.
    outboxes: Mutex<BTreeMap<usize, mpsc::Sender<crate::mqtt::requests::Publication>>>,
}

/// A run that a task is following.
struct Live {
    spool: Mutex<Spool>,
    stop: Notify,
}

impl Jobs {
    pub fn new(folder: Folder) -> Self {
        let (runs, interrupted, pins, doors, door, outboxes) = Default::default();
        Self { folder, runs, interrupted, pins, doors, door, outboxes }
    }

    /// Outputs that the core may not know of yet, and so cannot have asked to keep.
    pub fn pinned(&self) -> BTreeSet<Digest> {
        let mut pins = self.pins.lock();
        pins.retain(|(since, _)| since.elapsed() < PINNED);
        pins.iter().map(|(_, blob)| *blob).collect()
    }
}

impl Drivers {
    async fn tell_of_job(&self, input: Input) {
        self.tell(gateway::Input::Job(input)).await;
    }

    async fn unpack(&self, parcel: &Parcel) -> Result<BoxStream<'static, Result<bytes::Bytes>>> {
        Ok(match parcel {
            Parcel::Inline(bytes) => stream::iter([Ok(bytes.clone().into())]).boxed(),
            Parcel::Stored(blob) => self.store.read(blob.digest, 0).await?.err_into().boxed(),
        })
    }
}

/// What must not be overtaken is done before this returns.
pub(super) fn perform(drivers: Arc<Drivers>, action: Action) {
    let jobs = &drivers.jobs;
    match action {
        Action::Forget(keys) => keys.into_iter().for_each(|key| jobs.folder.forget(key)),
        Action::Open(doors) => drop(jobs.doors.send_replace(doors)),
        Action::Stop(run) => jobs.runs.borrow().get(&run).into_iter().for_each(|live| live.stop.notify_one()),
        Action::Run { run, pod, input, max_output } => {
            let spool = Mutex::new(Spool::new(jobs.folder.path(), max_output));
            let live = Arc::new(Live { spool, stop: Notify::new() });
            jobs.runs.send_modify(|runs| _ = runs.insert(run, live.clone()));
            tokio::spawn(container::Follower { drivers, run, live, input }.see_through(pod, max_output));
        }
        Action::Save(entry) => drop(tokio::spawn(async move {
            let (key, stamp, folder) = (entry.job.key(), entry.state.stamp(), drivers.jobs.folder.clone());
            let saved =
                spawn_blocking(move || folder.save(&entry)).await.is_ok_and(|saved| warn(saved).is_some());
            drivers.tell_of_job(Input::Saved { key, stamp: saved.then_some(stamp) }).await;
        })),
        Action::Store(payload) => drop(tokio::spawn(async move {
            let store = drivers.store.clone();
            let _ = spawn_blocking(move || warn(store.insert(&payload[..]).map_err(Into::into))).await;
            drivers.tell(gateway::Input::Blobs(drivers.store.sizes())).await;
        })),
        Action::Discard(id) => drop(tokio::spawn(async move {
            drivers.jobs.folder.unmark(&id);
            if let Err(error) = async { drivers.engine()?.discard(&id).await }.await {
                tracing::debug!("container {id:.12} stays for now: {error:#}");
            }
        })),
        Action::Read { reader, run, offsets } => drop(tokio::spawn(read(drivers, reader, run, offsets))),
        Action::Answer { address, via, result, reply } => {
            tokio::spawn(async move { warn(devices::answer(&drivers, (address, via), result, reply).await) });
        }
    }
}

fn warn<T>(outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| tracing::warn!("jobs: {error:#}")).ok()
}

async fn read(drivers: Arc<Drivers>, reader: PublicKey, run: RunId, offsets: [u64; 2]) {
    let mut runs = drivers.jobs.runs.subscribe();
    let has_more =
        runs.wait_for(|runs| runs.get(&run).is_some_and(|live| live.spool.lock().has_more(offsets)));
    let live = tokio::time::timeout(READ_PATIENCE, has_more)
        .await
        .ok()
        .and_then(|runs| runs.ok()?.get(&run).cloned());
    let Some(Ok([stdout, stderr])) = live.map(|live| live.spool.lock().read(offsets, PIECE)) else { return };
    let output = Message::Output { run, offsets, stdout, stderr };
    drivers.link.send(Audience::One(reader), &wire::Message::Job(output));
}
