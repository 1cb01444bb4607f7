//! The data plane: published ports that answer on every gateway, and service names that work across them.
//!
//! The core decides what goes where and hands over a table. This crate only carries traffic by it.

mod balance;
mod http;
mod listener;
mod names;
mod neighbour;
mod relay;
mod stats;
mod table;
mod tcp;
mod udp;

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use covey_shared::names::ContainerId;
use covey_shared::routes::{RouteKey, Routes};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

pub use crate::names::{Bridge, dns_address, remove_bridge, reserved_addresses};
use crate::neighbour::{Carriage, Greeting};
pub use crate::neighbour::{Io, Neighbours};
pub use crate::stats::{LATENCY_BOUNDS, Stats};
use crate::table::Table;

/// Its methods must be called within a tokio runtime. Dropping the last clone closes every listener.
#[derive(Clone)]
pub struct Proxy {
    table: Arc<Mutex<Table>>,
}

impl Proxy {
    pub fn new(neighbours: impl Neighbours) -> Self {
        Self { table: Arc::new_cyclic(|table| Mutex::new(Table::new(table.clone(), Arc::new(neighbours)))) }
    }

    /// Takes effect before it returns. Listeners and connections of routes that stay are kept.
    pub fn update(&self, routes: Routes) {
        self.table.lock().update(routes);
    }

    /// The routes that cannot listen, and why. They are tried again until they can.
    pub fn unbound(&self) -> watch::Receiver<BTreeMap<RouteKey, String>> {
        self.table.lock().unbound()
    }

    /// Waits until nothing is in flight to a container that has left the table, or for `limit`.
    pub async fn drain(&self, container: &ContainerId, limit: Duration) {
        let Some(load) = self.table.lock().load_of(container) else { return };
        if timeout(limit, load.ended()).await.is_err() {
            tracing::debug!(%container, open = load.in_flight(), "connections outlasted the drain");
        }
    }

    /// Serves a stream from [`Neighbours::dial`] on another gateway, from this gateway's own replicas only.
    pub async fn serve_neighbour(&self, mut stream: Box<dyn Io>) {
        let Ok(Greeting { carriage, key }) = Greeting::read(&mut stream).await else { return };
        let Some(route) = self.table.lock().route(&key) else { return neighbour::refuse(stream).await };
        match carriage {
            Carriage::Stream => tcp::serve_neighbour(route, stream).await,
            Carriage::Requests => Box::pin(http::serve_neighbour(route, stream)).await,
            Carriage::Datagrams => Box::pin(udp::serve_neighbour(route, stream)).await,
        }
    }

    /// Joins an engine's network, to answer its containers' look-ups and calls. Returns [`dns_address`].
    ///
    /// Does nothing if it is joined already, unless the bridge has been made anew.
    pub fn attach(&self, network: &str, bridge: &Bridge) -> io::Result<Ipv4Addr> {
        self.table.lock().attach(network, bridge)
    }

    pub fn detach(&self, network: &str) {
        self.table.lock().detach(network);
    }

    /// The totals of every `http` route in the table.
    pub fn stats(&self) -> BTreeMap<RouteKey, Stats> {
        self.table.lock().stats()
    }
}
