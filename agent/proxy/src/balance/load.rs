//! What is in flight to each container, over all of its ports.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use covey_shared::names::ContainerId;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Load {
    in_flight: AtomicUsize,
    awaited: AtomicBool,
    ended: Notify,
}

impl Load {
    pub fn in_flight(&self) -> usize {
        self.in_flight.load(SeqCst)
    }

    pub(super) fn begin(&self) {
        self.in_flight.fetch_add(1, SeqCst);
    }

    pub(super) fn end(&self) {
        if self.in_flight.fetch_sub(1, SeqCst) == 1 && self.awaited.swap(false, SeqCst) {
            self.ended.notify_waiters();
        }
    }

    pub async fn ended(&self) {
        loop {
            let ended = self.ended.notified();
            self.awaited.store(true, SeqCst);
            if self.in_flight() == 0 {
                return;
            }
            ended.await;
        }
    }
}

/// Remembers a container while it is in the table or in use.
#[derive(Default)]
pub struct Loads(BTreeMap<ContainerId, Weak<Load>>);

impl Loads {
    pub fn get(&self, container: &ContainerId) -> Option<Arc<Load>> {
        self.0.get(container)?.upgrade()
    }

    pub(super) fn get_or_add(&mut self, container: &ContainerId) -> Arc<Load> {
        self.get(container).unwrap_or_else(|| {
            let load = Arc::default();
            self.0.retain(|_, load| load.strong_count() > 0);
            self.0.insert(container.clone(), Arc::downgrade(&load));
            load
        })
    }
}
