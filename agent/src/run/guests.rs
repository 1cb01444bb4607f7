//! Keeps elastic containers within their caps, and out of everyone else's way.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use covey_shared::names::ContainerId;
use covey_shared::slack::Cap;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::Drivers;
use crate::resources::caps;

/// systemd resets a cgroup whenever it reloads.
const AGAIN: Duration = Duration::from_secs(10);
const STARVED: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Guests {
    pub caps: watch::Sender<BTreeMap<ContainerId, Cap>>,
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
        let _until_dropped = Starved(&self.starved);
        step.await
    }
}

struct Starved<'a>(&'a watch::Sender<u32>);

impl Drop for Starved<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

pub async fn run(drivers: Arc<Drivers>) {
    let (mut caps, mut starved) = (drivers.guests.caps.subscribe(), drivers.guests.starved.subscribe());
    let (mut processes, mut has_warned) = (drivers.processes.subscribe(), false);
    let (mut weighed, mut again) = (None, interval(AGAIN));
    again.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let running = processes.borrow_and_update().clone();
        let wanted = caps.borrow_and_update().clone().into_iter();
        let wanted: Vec<_> = wanted.filter_map(|(id, most)| Some((*running.get(&id)?, id, most))).collect();
        let (is_idle, has_guests) = (*starved.borrow_and_update() == 0, !caps.borrow().is_empty());
        let is_unweighed = (has_guests || !is_idle) && weighed.replace(is_idle) != Some(is_idle);
        let apply = move || {
            let capped = wanted.iter().map(|(pid, id, most)| caps::cap(id, *pid, *most));
            capped.fold(if is_unweighed { caps::set_idle(is_idle) } else { Ok(()) }, Result::and)
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(apply).await
            && !std::mem::replace(&mut has_warned, true)
        {
            tracing::warn!("elastic pods are evicted but not capped: {error:#}");
        }
        tokio::select! {
            _ = caps.changed() => {}
            _ = starved.changed() => {}
            _ = processes.changed(), if has_guests => {}
            _ = again.tick(), if has_guests => weighed = None,
        }
    }
}
