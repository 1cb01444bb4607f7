//! The container engines that a gateway can run, and how each is started.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};

use super::{Gateway, Process, registry, wait_until};

pub(super) const ENGINE_START: Duration = Duration::from_secs(120);

/// Nothing here has systemd. Podman's own limits on files and processes are more than some machines may give.
const PODMAN_SETTINGS: &str = "[containers]
cgroups = 'no-conmon'
default_ulimits = ['nofile=4096:4096', 'nproc=4096:4096']
[engine]
cgroup_manager = 'cgroupfs'
runtime = 'runc' # crun refuses a machine with both versions of cgroups
";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// The machine's own, with the classic image store.
    Docker,
    /// Debian 13's, with the containerd image store.
    DockerOnContainerd,
    /// Debian 13's, through its Docker-compatible API.
    Podman,
}

impl Engine {
    /// Gives a gateway that is booting the `/usr` and `/etc` that have this engine.
    pub(super) fn mount_system(self, gateway: &Gateway) -> Result<()> {
        if self == Self::Docker {
            return Ok(());
        }
        let (system, disk) = (trixie()?, gateway.disk().to_string_lossy());
        let script = include_str!("system.sh");
        gateway.run(&["bash", "-c", script, "system", &system.to_string_lossy(), &disk]).map(drop)
    }

    /// Starts what must run before the engine, and outlives it.
    pub(super) fn start_runtime(self, gateway: &Gateway) -> Result<Option<Process>> {
        if self == Self::Podman {
            return Ok(None);
        }
        let config = gateway.disk().join("containerd.toml");
        let settings = format!(
            "version = 2\nroot = {:?}\nstate = '/run/containerd'\n\
             disabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']\n",
            gateway.disk().join("containerd")
        );
        fs::write(&config, settings)?;
        let mut command = gateway.command("containerd")?;
        command.args(["--log-level", "error", "--config"]).arg(config);
        let containerd = gateway.spawn("containerd", &mut command)?;
        let socket = PathBuf::from(format!("/proc/{}/root/run/containerd/containerd.sock", gateway.init()?));
        wait_until(&format!("containerd on {}", gateway.name()), ENGINE_START, || Ok(socket.exists()))?;
        Ok(Some(containerd))
    }

    /// Starts the program that answers at the gateway's `docker_host`, and does not wait for it.
    pub(super) fn spawn(self, gateway: &Gateway) -> Result<Process> {
        if self == Self::DockerOnContainerd {
            let settings = r#"{"features": {"containerd-snapshotter": true}}"#;
            fs::write(gateway.disk().join("etc-docker/daemon.json"), settings)?;
        }
        match self {
            Self::Docker | Self::DockerOnContainerd => gateway.spawn("dockerd", &mut dockerd(gateway)?),
            Self::Podman => gateway.spawn("podman", &mut podman(gateway)?),
        }
    }
}

fn dockerd(gateway: &Gateway) -> Result<Command> {
    let rig = gateway.lifetime.folder().file_name().context("the rig's folder has no name")?;
    let mut command = gateway.command("dockerd")?;
    command
        .args(["--host", &gateway.docker_host(), "--log-level", "error"])
        .args(["--containerd", "/run/containerd/containerd.sock"])
        .args(["--exec-opt", "native.cgroupdriver=cgroupfs"])
        .arg(format!("--cgroup-parent=/{}/{}", rig.display(), gateway.name()))
        .arg(format!("--data-root={}/docker", gateway.disk().display()))
        .arg(format!("--bip=172.30.{}.1/24", gateway.number))
        .args(registry::addresses().map(|address| format!("--insecure-registry={address}")));
    Ok(command)
}

/// The settings are in files, so that `podman` run by a test or by conmon finds them too.
fn podman(gateway: &Gateway) -> Result<Command> {
    let etc = PathBuf::from(format!("/proc/{}/root/etc/containers", gateway.init()?));
    let insecure = |address| format!("[[registry]]\nlocation = '{address}'\ninsecure = true\n");
    fs::write(etc.join("containers.conf"), PODMAN_SETTINGS)?;
    fs::write(etc.join("registries.conf"), registry::addresses().map(insecure).collect::<String>())?;
    let mut command = gateway.command("podman")?;
    command.args(["system", "service", "--time=0", &gateway.docker_host()]);
    Ok(command)
}

fn trixie() -> Result<PathBuf> {
    let in_target = || {
        // Tests and examples are in TARGET/PROFILE/FOLDER.
        let program = env::current_exe().ok()?;
        program.ancestors().nth(3).map(|target| target.join("trixie"))
    };
    let folder = env::var_os("COVEY_TEST_TRIXIE").map(PathBuf::from).or_else(in_target).unwrap_or_default();
    Path::canonicalize(&folder)
        .with_context(|| format!("no Debian 13 at {}; scripts/test installs it", folder.display()))
}
