//! Keeping routes, listeners and networks as the core's table says.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use covey_shared::names::ContainerId;
use covey_shared::routes::{self, Port, RouteKey, Routes};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::balance::{Load, Loads, Route};
use crate::listener::{self, Listener};
use crate::names::{Bridge, Network};
use crate::neighbour::Neighbours;
use crate::stats::Stats;

const REBIND_PAUSE: Duration = Duration::from_secs(1);

type Unbound = BTreeMap<RouteKey, String>;

/// One listening socket.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Door {
    /// `None` is the gateway's own network.
    network: Option<String>,
    address: SocketAddr,
    key: RouteKey,
}

pub struct Table {
    this: Weak<Mutex<Table>>,
    neighbours: Arc<dyn Neighbours>,
    wanted: Routes,
    routes: BTreeMap<RouteKey, Arc<Route>>,
    loads: Loads,
    listeners: BTreeMap<Door, Listener>,
    networks: BTreeMap<String, Network>,
    unbound: watch::Sender<Unbound>,
    rebind: Option<AbortOnDropHandle<()>>,
}

impl Table {
    pub fn new(this: Weak<Mutex<Table>>, neighbours: Arc<dyn Neighbours>) -> Self {
        Self {
            this,
            neighbours,
            wanted: Routes::default(),
            routes: BTreeMap::new(),
            loads: Loads::default(),
            listeners: BTreeMap::new(),
            networks: BTreeMap::new(),
            unbound: watch::Sender::default(),
            rebind: None,
        }
    }

    pub fn update(&mut self, wanted: Routes) {
        // A route that has left is kept, empty, while it has clients: they find it again if it returns.
        self.routes.retain(|key, route| {
            let stays = wanted.routes.contains_key(key);
            if !stays {
                route.update(&routes::Route::default(), &mut self.loads);
            }
            stays || Arc::strong_count(route) > 1
        });
        for (key, route) in &wanted.routes {
            let new = || Arc::new(Route::new(key.clone(), self.neighbours.clone()));
            self.routes.entry(key.clone()).or_insert_with(new).update(route, &mut self.loads);
        }
        self.wanted = wanted;
        self.listen();
    }

    pub fn attach(&mut self, name: &str, bridge: &Bridge) -> io::Result<Ipv4Addr> {
        if let Some(network) = self.networks.get(name).filter(|network| network.is_joined_to(bridge)) {
            return Ok(network.dns_address());
        }
        self.detach(name);
        let network = Network::join(name, bridge).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot join network {name} on {}: {error}", bridge.interface),
            )
        })?;
        let address = network.dns_address();
        self.networks.insert(name.to_owned(), network);
        self.listen();
        Ok(address)
    }

    pub fn detach(&mut self, name: &str) {
        if self.networks.remove(name).is_some() {
            self.listen();
        }
    }

    pub fn route(&self, key: &RouteKey) -> Option<Arc<Route>> {
        self.routes.get(key).cloned()
    }

    pub fn load_of(&self, container: &ContainerId) -> Option<Arc<Load>> {
        self.loads.get(container)
    }

    pub fn unbound(&self) -> watch::Receiver<Unbound> {
        self.unbound.subscribe()
    }

    pub fn stats(&self) -> BTreeMap<RouteKey, Stats> {
        let timed = self.routes.iter().filter(|(_, route)| route.is_http());
        timed.map(|(key, route)| (key.clone(), route.stats.lock().clone())).collect()
    }

    fn listen(&mut self) {
        let mut unbound = Unbound::new();
        let mut doors = self.named_doors(&mut unbound);
        doors.extend(self.published_doors());
        // Closing comes first, since a port may pass from one route to another.
        self.listeners.retain(|door, _| doors.contains(door));
        for door in doors {
            let Some(route) = self.route(&door.key) else { continue };
            let Entry::Vacant(vacant) = self.listeners.entry(door.clone()) else { continue };
            let bind = || listener::bind(door.address, listener::protocol(door.key.port));
            let socket = match door.network.as_ref().and_then(|name| self.networks.get(name)) {
                Some(network) => network.within(bind),
                None => bind(),
            };
            match socket.and_then(|socket| Listener::for_route(socket, route)) {
                Ok(listener) => _ = vacant.insert(listener),
                Err(error) => {
                    _ = unbound.insert(door.key, format!("cannot listen on {}: {error}", door.address))
                }
            }
        }
        self.report(unbound);
    }

    fn published_doors(&self) -> impl Iterator<Item = Door> {
        self.wanted.routes.iter().flat_map(|(key, route)| {
            let everywhere =
                |port| route.listen.iter().any(|at| at.port() == port && at.ip().is_unspecified());
            route.listen.iter().map(move |&address| {
                let port = address.port();
                let address = if everywhere(port) { (Ipv6Addr::UNSPECIFIED, port).into() } else { address };
                Door { network: None, address, key: key.clone() }
            })
        })
    }

    /// Gives each network's callees their addresses, and lists the ports on them.
    fn named_doors(&mut self, unbound: &mut Unbound) -> BTreeSet<Door> {
        let mut doors = BTreeSet::new();
        for (name, network) in &mut self.networks {
            let callees = self.wanted.networks.get(name).map_or(&[][..], Vec::as_slice);
            for (callee, address) in network.host(callees, self.wanted.elsewhere.get(name)) {
                for key in callee.routes.iter().filter(|key| self.wanted.routes.contains_key(key)) {
                    let Port::Inner(port, _) = key.port else { continue };
                    let (network, key) = (Some(name.clone()), key.clone());
                    match &address {
                        Ok(address) => {
                            _ = doors.insert(Door { network, address: (*address, port).into(), key })
                        }
                        Err(error) => {
                            _ = unbound.insert(key, format!("no address on network {name}: {error}"))
                        }
                    }
                }
            }
        }
        doors
    }

    fn report(&mut self, unbound: Unbound) {
        self.rebind = (!unbound.is_empty()).then(|| {
            let this = self.this.clone();
            AbortOnDropHandle::new(tokio::spawn(async move {
                tokio::time::sleep(REBIND_PAUSE).await;
                if let Some(table) = this.upgrade() {
                    table.lock().listen();
                }
            }))
        });
        self.unbound.send_if_modified(|known| {
            for (key, reason) in unbound.iter().filter(|(key, _)| !known.contains_key(key)) {
                tracing::warn!("{}: {reason}; it will be tried again", key.project);
            }
            std::mem::replace(known, unbound) != *known
        });
    }
}
