//! A host with its own container engine, and a disk that outlasts power cuts.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::engine::{ENGINE_START, Engine};
use super::host::Host;
use super::lifetime::Lifetime;
use super::network::{Network, ROUTER, Traffic, on_lan};
use super::process::Process;
use super::{lock, wait_for};

pub struct Gateway {
    host: Host,
    network: Arc<Network>,
    pub(super) number: u8,
    engine: Engine,
    disk: PathBuf,
    runtime: Mutex<Option<Process>>,
    daemon: Mutex<Option<Process>>,
}

/// A container as its engine reports it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Container {
    pub id: String,
    pub name: String,
    pub image: String,
    /// `running`, `exited` and so on.
    pub state: String,
    /// Changes with every restart.
    pub started_at: String,
    pub labels: BTreeMap<String, String>,
}

const CONTAINER_AS_JSON: &str = r#"{"id": {{json .Id}}, "name": {{json (slice .Name 1)}},
    "image": {{json .Config.Image}}, "state": {{json .State.Status}}, "started_at": {{json .State.StartedAt}},
    "labels": {{if .Config.Labels}}{{json .Config.Labels}}{{else}}{}{{end}} }"#;

impl Deref for Gateway {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl Gateway {
    pub(super) fn new(lifetime: &Arc<Lifetime>, network: &Arc<Network>, number: u8, engine: Engine) -> Self {
        let name = format!("gw{number}");
        Self {
            host: Host::new(lifetime, &name, on_lan(10 + number)),
            network: network.clone(),
            number,
            engine,
            disk: lifetime.folder().join(name),
            runtime: Mutex::new(None),
            daemon: Mutex::new(None),
        }
    }

    /// A folder of this gateway's alone. Its `srv` is the gateway's `/srv`.
    pub fn disk(&self) -> &Path {
        &self.disk
    }

    /// The engine's `DOCKER_HOST`, good both inside the gateway and outside the rig.
    pub fn docker_host(&self) -> String {
        format!("unix://{}/docker.sock", self.disk.display())
    }

    /// Boots, and waits for the engine.
    pub fn power_on(&self) -> Result<()> {
        ensure!(!self.is_on(), "{} is already on", self.name());
        self.switch_on()?;
        self.network.plug_into_lan(self)?;
        self.engine.mount_system(self)?;
        let disk = self.disk.to_string_lossy();
        self.run(&["bash", "-c", include_str!("boot.sh"), "boot", &disk, &ROUTER.to_string()])?;
        *lock(&self.runtime) = self.engine.start_runtime(self)?;
        self.start_engine()
    }

    /// Ends every process at once. The cable goes first, so that no neighbour sees a socket close.
    pub fn power_cut(&self) -> Result<()> {
        self.network.unplug(self)?;
        self.switch_off();
        Ok(())
    }

    /// Starts the engine after `stop_engine`, and waits for it.
    pub fn start_engine(&self) -> Result<()> {
        let mut daemon = self.engine.spawn(self)?;
        let exit = wait_for(&format!("the engine on {}", self.name()), ENGINE_START, || {
            match daemon.exit_status()? {
                None => self.docker(&["version"]).map(|_| None),
                exit => Ok(exit),
            }
        })?;
        ensure!(exit.is_none(), "the engine on {} did not start:\n{}", self.name(), daemon.log()?);
        *lock(&self.daemon) = Some(daemon);
        Ok(())
    }

    /// Stops the engine as a service manager would. Docker stops its containers first; Podman leaves them running.
    pub fn stop_engine(&self) -> Result<()> {
        lock(&self.daemon).take().context("the engine is not running")?.stop().map(drop)
    }

    /// Runs the docker CLI against this gateway's engine, and gives its standard output.
    pub fn docker(&self, args: &[&str]) -> Result<String> {
        let config = format!("--config={}/docker-cli", self.disk.display());
        self.run(&[&["docker", &config, "--host", &self.docker_host()], args].concat())
    }

    /// Every container, running or not, by name.
    pub fn containers(&self) -> Result<Vec<Container>> {
        // One may be removed between the two commands.
        let json = wait_for("a steady list of containers", Duration::from_secs(10), || {
            let ids = self.docker(&["ps", "--all", "--quiet"])?;
            if ids.is_empty() {
                return Ok(ids);
            }
            let inspect = ["container", "inspect", "--format", CONTAINER_AS_JSON];
            self.docker(&inspect.into_iter().chain(ids.lines()).collect::<Vec<_>>())
        })?;
        let mut containers: Vec<Container> =
            serde_json::Deserializer::from_str(&json).into_iter().collect::<Result<_, _>>()?;
        containers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(containers)
    }

    /// Gives this gateway alone a device `/dev/NAME`, which reads as zeros. It stays through power cuts.
    pub fn add_device(&self, name: &str) -> Result<()> {
        for folder in [&self.disk.join("dev"), Path::new("/dev")] {
            self.run(&["cp", "-a", "/dev/zero", &folder.join(name).to_string_lossy()])?;
        }
        Ok(())
    }

    /// Drops all of its packets in silence, both ways.
    pub fn cut(&self) -> Result<()> {
        self.network.firewall(&format!("add element bridge faults cut {{ {} }}", self.name()))
    }

    /// Undoes `cut`.
    pub fn heal(&self) -> Result<()> {
        self.network.firewall(&format!("delete element bridge faults cut {{ {} }}", self.name()))
    }

    /// Bytes on its own cable since it was powered on.
    pub fn traffic(&self) -> Result<Traffic> {
        self.network.counters(self).map(|(up, down)| Traffic { down, up })
    }
}
