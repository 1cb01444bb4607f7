//! A host with its own container engine, and a disk that outlasts power cuts.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::host::Host;
use super::lifetime::Lifetime;
use super::network::{Network, ROUTER, Traffic, on_lan};
use super::process::Process;
use super::{lock, registry, wait_for, wait_until};

const ENGINE_START: Duration = Duration::from_secs(120);

pub struct Gateway {
    host: Host,
    network: Arc<Network>,
    number: u8,
    disk: PathBuf,
    containerd: Mutex<Option<Process>>,
    dockerd: Mutex<Option<Process>>,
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
    pub(super) fn new(lifetime: &Arc<Lifetime>, network: &Arc<Network>, number: u8) -> Self {
        let name = format!("gw{number}");
        Self {
            host: Host::new(lifetime, &name, on_lan(10 + number)),
            network: network.clone(),
            number,
            disk: lifetime.folder().join(name),
            containerd: Mutex::new(None),
            dockerd: Mutex::new(None),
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
        let disk = self.disk.to_string_lossy();
        self.run(&["bash", "-c", include_str!("boot.sh"), "boot", &disk, &ROUTER.to_string()])?;
        self.start_containerd()?;
        self.start_engine()
    }

    /// Ends every process at once. The cable goes first, so that no neighbour sees a socket close.
    pub fn power_cut(&self) -> Result<()> {
        self.network.unplug(self)?;
        self.switch_off();
        Ok(())
    }

    fn start_containerd(&self) -> Result<()> {
        let config = self.disk.join("containerd.toml");
        let settings = format!(
            "version = 2\nroot = {:?}\nstate = '/run/containerd'\n\
             disabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']\n",
            self.disk.join("containerd")
        );
        fs::write(&config, settings)?;
        let mut command = self.command("containerd")?;
        command.args(["--log-level", "error", "--config"]).arg(config);
        *lock(&self.containerd) = Some(self.spawn("containerd", &mut command)?);
        let socket = PathBuf::from(format!("/proc/{}/root/run/containerd/containerd.sock", self.init()?));
        wait_until(&format!("containerd on {}", self.name()), ENGINE_START, || Ok(socket.exists()))
    }

    /// Starts dockerd after `stop_engine`, and waits for it.
    pub fn start_engine(&self) -> Result<()> {
        let rig = self.lifetime.folder().file_name().context("the rig's folder has no name")?;
        let mut command = self.command("dockerd")?;
        command
            .args(["--host", &self.docker_host(), "--log-level", "error"])
            .args(["--containerd", "/run/containerd/containerd.sock"])
            .args(["--exec-opt", "native.cgroupdriver=cgroupfs"])
            .arg(format!("--cgroup-parent=/{}/{}", rig.display(), self.name()))
            .arg(format!("--data-root={}/docker", self.disk.display()))
            .arg(format!("--bip=172.30.{}.1/24", self.number))
            .args(registry::addresses().map(|address| format!("--insecure-registry={address}")));
        let mut dockerd = self.spawn("dockerd", &mut command)?;
        let exit = wait_for(&format!("the engine on {}", self.name()), ENGINE_START, || {
            match dockerd.exit_status()? {
                None => self.docker(&["version"]).map(|_| None),
                exit => Ok(exit),
            }
        })?;
        ensure!(exit.is_none(), "the engine on {} did not start:\n{}", self.name(), dockerd.log()?);
        *lock(&self.dockerd) = Some(dockerd);
        Ok(())
    }

    /// Stops dockerd as a service manager would. It stops its containers first.
    pub fn stop_engine(&self) -> Result<()> {
        lock(&self.dockerd).take().context("the engine is not running")?.stop().map(drop)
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
