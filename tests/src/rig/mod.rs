//! A site on one machine: gateways with their own engines, on a shaped LAN behind a shaped uplink.
//!
//! ```text
//! cloud 10.78.0.2 --20 Mbit/s-- router --100 Mbit/s-- gwN    10.77.0.(10+N)
//!   registry :5000                     '-100 Mbit/s-- client 10.77.0.5
//! ```
//!
//! No host has a path out of the rig, and the machine's own links and firewall are not touched.

mod command;
mod engine;
mod gateway;
mod host;
mod lifetime;
mod load;
mod network;
mod process;
pub mod registry;
mod wait;

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fs, panic, thread};

use anyhow::{Result, ensure};
pub use rustix::process::Signal;

pub use self::command::{CommandExt, Outcome, system_command};
pub use self::engine::Engine;
pub use self::gateway::{Container, Gateway};
pub use self::host::Host;
use self::lifetime::Lifetime;
pub use self::lifetime::clean_up_before_exit;
pub(crate) use self::load::http_client;
pub use self::load::{Failure, Load, LoadReport};
use self::network::Network;
pub use self::network::Traffic;
pub use self::process::Process;
pub use self::registry::Registry;
pub use self::wait::{wait_for, wait_until};

const MOST_GATEWAYS: usize = 200;
const LOG_TAIL_LINES: usize = 60;

#[derive(Clone, Copy, Debug)]
pub struct Links {
    pub uplink_mbit: u32,
    pub lan_mbit: u32,
}

impl Default for Links {
    fn default() -> Self {
        Self { uplink_mbit: 20, lan_mbit: 100 }
    }
}

/// On drop it prints the end of each log, which the test harness shows only for a test that failed.
pub struct Rig {
    gateways: Vec<Gateway>,
    registry: Registry,
    registries: AtomicUsize,
    client: Host,
    cloud: Arc<Host>,
    network: Arc<Network>,
    lifetime: Arc<Lifetime>,
    print_logs: AtomicBool,
}

impl Rig {
    pub fn up(gateways: u8) -> Result<Self> {
        Self::with_links(gateways, Links::default())
    }

    pub fn with_links(gateways: u8, links: Links) -> Result<Self> {
        Self::start(&vec![Engine::Docker; gateways.into()], links)
    }

    /// A gateway for each of these engines.
    pub fn with_engines(engines: &[Engine]) -> Result<Self> {
        Self::start(engines, Links::default())
    }

    fn start(engines: &[Engine], links: Links) -> Result<Self> {
        ensure!(engines.len() <= MOST_GATEWAYS, "a rig has at most {MOST_GATEWAYS} gateways");
        let lifetime = Arc::new(Lifetime::begin()?);
        let network = Arc::new(Network::new(&lifetime, links.lan_mbit)?);
        let cloud = Arc::new(Host::new(&lifetime, "cloud", network::CLOUD));
        cloud.switch_on()?;
        network.plug_into_uplink(&cloud, links.uplink_mbit)?;
        let client = Host::new(&lifetime, "client", network::on_lan(5));
        client.switch_on()?;
        network.plug_into_lan(&client)?;
        let rig = Self {
            gateways: (1..)
                .zip(engines)
                .map(|(number, &engine)| Gateway::new(&lifetime, &network, number, engine))
                .collect(),
            registry: Registry::start(&cloud, 0, None)?,
            registries: AtomicUsize::new(1),
            client,
            cloud,
            network,
            lifetime,
            print_logs: AtomicBool::new(true),
        };
        rig.on_every_gateway(Gateway::power_on)?;
        Ok(rig)
    }

    /// Removed with the rig. Every host sees it at this path.
    pub fn folder(&self) -> &Path {
        self.lifetime.folder()
    }

    pub fn cloud(&self) -> &Host {
        &self.cloud
    }

    pub fn client(&self) -> &Host {
        &self.client
    }

    /// Gateways count from 1, like their names.
    pub fn gateway(&self, number: u8) -> &Gateway {
        &self.gateways[usize::from(number) - 1]
    }

    pub fn gateways(&self) -> &[Gateway] {
        &self.gateways
    }

    /// Does the same on all gateways at once.
    pub fn on_every_gateway<T: Send>(&self, work: impl Fn(&Gateway) -> Result<T> + Sync) -> Result<Vec<T>> {
        thread::scope(|scope| {
            let threads: Vec<_> = self.gateways.iter().map(|gateway| scope.spawn(|| work(gateway))).collect();
            threads
                .into_iter()
                .map(|t| t.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
                .collect()
        })
    }

    /// The registry that needs no login.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn private_registry(&self, user: &str, password: &str) -> Result<Registry> {
        Registry::start(&self.cloud, self.registries.fetch_add(1, Ordering::Relaxed), Some((user, password)))
    }

    /// Bytes on the uplink so far. Subtract two readings.
    pub fn uplink(&self) -> Result<Traffic> {
        self.network.counters(&self.cloud).map(|(down, up)| Traffic { down, up })
    }

    /// Drops everything between the LAN and the cloud, in silence.
    pub fn cut_uplink(&self) -> Result<()> {
        // With br_netfilter loaded this chain also sees the LAN's own traffic, so it names the link.
        self.network.firewall(
            "add rule inet faults uplink iifname cloud drop; add rule inet faults uplink oifname cloud drop",
        )
    }

    /// Drops everything between two sets of gateways. Both still reach the client and the cloud.
    pub fn partition(&self, these: &[u8], those: &[u8]) -> Result<()> {
        let pairs =
            these.iter().flat_map(|a| those.iter().map(move |b| format!("gw{a} . gw{b}, gw{b} . gw{a}")));
        let pairs = pairs.collect::<Vec<_>>().join(", ");
        self.network.firewall(&format!("add element bridge faults apart {{ {pairs} }}"))
    }

    /// Undoes every cut and partition.
    pub fn heal(&self) -> Result<()> {
        self.network.firewall(
            "flush set bridge faults cut; flush set bridge faults apart; flush chain inet faults uplink",
        )
    }

    /// For a program that went well, and has no test harness to hide the logs.
    pub fn discard_logs(&self) {
        self.print_logs.store(false, Ordering::Relaxed);
    }

    fn print_log_tails(&self) -> Result<()> {
        let mut paths =
            fs::read_dir(self.folder())?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
        paths.sort();
        for path in paths.iter().filter(|path| path.extension().is_some_and(|extension| extension == "log")) {
            let log = fs::read(path)?;
            let log = String::from_utf8_lossy(&log);
            let lines: Vec<_> = log.lines().collect();
            if !lines.is_empty() {
                let tail = &lines[lines.len().saturating_sub(LOG_TAIL_LINES)..];
                eprintln!("---- {}\n{}", path.display(), tail.join("\n"));
            }
        }
        Ok(())
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        lifetime::yield_to_exit();
        if *self.print_logs.get_mut() {
            let _ = self.print_log_tails();
        }
    }
}

/// A test that panicked must not fail the others, or keep its rig from being removed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
