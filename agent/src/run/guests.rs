//! Keeps elastic containers within their caps, and out of everyone else's way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use covey_shared::names::ContainerId;
use covey_shared::units::Resources;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Drivers;
use crate::resources::caps;

/// systemd resets a cgroup whenever it reloads.
const AGAIN: Duration = Duration::from_secs(10);
const STARVED: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Guests {
    pub caps: watch::Sender<BTreeMap<ContainerId, Resources>>,
    /// Starts and stops that are taking long.
    starved: watch::Sender<u32>,
}

impl Guests {
    /// On a busy gateway an elastic container gets no CPU to start or end with, and the engine waits for it.
    pub async fn with_cpu<T>(&self, step: impl Future<Output = T>) -> T {
        let mut step = pin!(step);
        if let Ok(done) = timeout(STARVED, &mut step).await {
            return done;
        }
        self.starved.send_modify(|count| *count += 1);
        let done = step.await;
        self.starved.send_modify(|count| *count -= 1);
        done
    }
}

pub async fn run(drivers: Arc<Drivers>) {
    let (mut caps, mut starved) = (drivers.guests.caps.subscribe(), drivers.guests.starved.subscribe());
    let (mut processes, mut parents, mut has_warned) =
        (drivers.processes.subscribe(), BTreeSet::new(), false);
    loop {
        let (wanted, running) = (caps.borrow_and_update().clone(), processes.borrow_and_update().clone());
        let (is_idle, is_busy) = (*starved.borrow_and_update() == 0, !wanted.is_empty());
        let apply = move || {
            let applied = apply(&wanted, &running, &mut parents, is_idle);
            (parents, applied)
        };
        let Ok((known, applied)) = tokio::task::spawn_blocking(apply).await else { return };
        parents = known;
        if let Err(error) = applied
            && !std::mem::replace(&mut has_warned, true)
        {
            tracing::warn!("elastic pods are evicted but not capped: {error:#}");
        }
        tokio::select! {
            _ = caps.changed() => {}
            _ = starved.changed() => {}
            _ = processes.changed(), if is_busy => {}
            () = sleep(AGAIN), if is_busy => {}
        }
    }
}

fn apply(
    wanted: &BTreeMap<ContainerId, Resources>,
    running: &BTreeMap<ContainerId, i64>,
    parents: &mut BTreeSet<PathBuf>,
    is_idle: bool,
) -> Result<()> {
    let mut outcome = Ok(());
    for (id, most, pid) in wanted.iter().filter_map(|(id, most)| Some((id, *most, *running.get(id)?))) {
        outcome = outcome.and(caps::cap(id, pid, most).map(|parent| parents.extend(parent)));
    }
    parents.iter().try_for_each(|parent| caps::set_idle(parent, is_idle)).and(outcome)
}
