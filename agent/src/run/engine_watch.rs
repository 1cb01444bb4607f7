//! Tells the core what the engine holds, whenever that changes, and holds applications' locks.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use covey_shared::gateway::{Asker, Input};
use covey_shared::names::ContainerId;
use covey_shared::placement::Fact;
use covey_shared::pods::EngineView;
use covey_shared::trust::PublicKey;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Drivers, Signal};
use crate::engine::{Engine, Note, Observer, Sighting};
use crate::resources;

const RECONNECT: Duration = Duration::from_secs(1);
/// In case an event was missed.
const FULL_LOOK: Duration = Duration::from_secs(60);
const LOCK_AGAIN: Duration = Duration::from_millis(250);
/// For the ports of containers that were running already.
const FIRST_PROBES: Duration = Duration::from_millis(50);

/// An outcome that the core must hear only after it has seen the effect.
pub struct Errand {
    pub look_at: Note,
    pub then: Input,
}

pub async fn run(drivers: Arc<Drivers>, site: PublicKey, mut errands: mpsc::Receiver<Errand>) {
    let (mut outcomes, mut is_away) = (Vec::new(), false);
    loop {
        let error = match Engine::connect(drivers.settings.docker_host()).await {
            Ok(engine) => {
                if std::mem::take(&mut is_away) {
                    tracing::info!("the engine is back");
                }
                let Err(error) = watch(&drivers, engine.for_site(site), &mut errands, &mut outcomes).await;
                error.context("lost the container engine")
            }
            Err(error) => error,
        };
        if !std::mem::replace(&mut is_away, true) {
            tracing::warn!("{error:#}");
            drivers.engine.send_replace(None);
            drivers.tell(Input::Engine(None)).await;
        }
        sleep(RECONNECT).await;
    }
}

async fn watch(
    drivers: &Drivers,
    engine: Engine,
    errands: &mut mpsc::Receiver<Errand>,
    outcomes: &mut Vec<Input>,
) -> Result<Infallible> {
    let mut observer = Observer::new(engine.clone());
    let (mut wanted_locks, mut held) = (drivers.locks.subscribe(), BTreeMap::new());
    observer.look(&[Note::Everything]).await?;
    // This also opens the stream of events. The second look covers what came before that.
    let patience = Instant::now() + FIRST_PROBES;
    while let Ok(change) = timeout(patience - Instant::now(), observer.change()).await {
        change?;
    }
    drivers.engine.send_replace(Some(engine));
    let (mut notes, mut told, mut full_look) = (vec![Note::Everything], None, Instant::now() + FULL_LOOK);
    loop {
        while let Ok(Errand { look_at, then }) = errands.try_recv() {
            notes.push(look_at);
            outcomes.push(then);
        }
        let Sighting { mut view, processes } = observer.look(&std::mem::take(&mut notes)).await?;
        drivers.processes.send_replace(processes);
        let is_shut_out = hold_locks(drivers, &wanted_locks.borrow_and_update(), &mut held, &mut view);
        let is_news = told.replace(view.clone()).is_none_or(|told| told != view);
        let inputs: Vec<_> =
            is_news.then_some(Input::Engine(Some(view))).into_iter().chain(outcomes.drain(..)).collect();
        if !inputs.is_empty() {
            drivers.signals.send(Signal::Inputs(inputs)).await.ok();
        }
        tokio::select! {
            change = observer.change() => notes.extend(change?),
            Some(Errand { look_at, then }) = errands.recv() => {
                notes.push(look_at);
                outcomes.push(then);
            }
            _ = wanted_locks.changed() => {}
            () = sleep(LOCK_AGAIN), if is_shut_out => {}
            () = sleep_until(full_look) => {
                notes.push(Note::Everything);
                full_look = Instant::now() + FULL_LOOK;
            }
        }
    }
}

/// True if an application holds one of them.
fn hold_locks(
    drivers: &Drivers,
    wanted: &BTreeSet<ContainerId>,
    held: &mut BTreeMap<ContainerId, File>,
    view: &mut EngineView,
) -> bool {
    held.retain(|id, _| wanted.contains(id));
    let mut is_shut_out = false;
    for container in view.containers.iter_mut().filter(|container| wanted.contains(&container.id)) {
        let (id, badge) = (&container.id, &container.badge);
        container.unlocked = held.contains_key(id)
            || match File::open(drivers.files.lock(&badge.project, &badge.pod, badge.hash)) {
                Ok(lock) => lock.try_lock().is_ok() && held.insert(id.clone(), lock).is_none(),
                Err(_) => true,
            };
        is_shut_out |= !container.unlocked;
    }
    is_shut_out
}

pub async fn probe(drivers: Arc<Drivers>, asker: Asker, mut facts: BTreeSet<Fact>) {
    let mut known = BTreeSet::new();
    while !facts.is_empty() {
        match (async { drivers.engine()?.facts().await }.await, asker) {
            (Ok(of_engine), _) => known = of_engine,
            // Missing data must not read as a free port or a missing volume.
            (Err(_), Asker::Own { .. }) => {
                sleep(RECONNECT).await;
                continue;
            }
            // The report says that the engine is down.
            (Err(_), Asker::Operator { .. }) => {}
        }
        break;
    }
    if facts.iter().any(|fact| matches!(fact, Fact::PortTaken(..))) {
        known.extend(
            resources::taken_ports().into_iter().map(|(port, protocol)| Fact::PortTaken(port, protocol)),
        );
    }
    facts.retain(|fact| {
        known.contains(fact) || matches!(fact, Fact::Device(path) if Path::new(path).exists())
    });
    drivers.tell(Input::Facts { asker, holding: facts }).await;
}
