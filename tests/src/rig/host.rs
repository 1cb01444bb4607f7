//! One machine of the rig: network, mount, pid and uts namespaces, held by a process 1 that only waits.

use std::ffi::OsStr;
use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::command::{CommandExt, system_command};
use super::lifetime::Lifetime;
use super::lock;
use super::process::{Process, only_child};

/// bash also reaps the orphans that it inherits, such as the engine's shims.
const INIT: &str = r#"echo "$0" >/proc/sys/kernel/hostname && ip link set lo up && echo ready && read -r _"#;
/// A command that hangs is killed (status 137), so that it fails one test instead of blocking all.
const COMMAND_LIMIT: &str = "300s";

pub struct Host {
    name: String,
    address: Ipv4Addr,
    pub(super) lifetime: Arc<Lifetime>,
    namespaces: Mutex<Option<Namespaces>>,
}

struct Namespaces {
    unshare: Child,
    init: Pid,
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        // The kernel ends every process of a pid namespace with its process 1.
        if let Ok(None) = self.unshare.try_wait() {
            let _ = kill_process(self.init, Signal::KILL);
            let _ = self.unshare.wait();
        }
    }
}

impl Host {
    /// A host that is still off.
    pub(super) fn new(lifetime: &Arc<Lifetime>, name: &str, address: Ipv4Addr) -> Self {
        Self { name: name.to_owned(), address, lifetime: lifetime.clone(), namespaces: Mutex::new(None) }
    }

    pub(super) fn switch_on(&self) -> Result<()> {
        let unshare = self
            .lifetime
            .tied_command("unshare")?
            .args(["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"])
            .args(["bash", "-c", INIT, &self.name])
            .stderr(File::create(self.log_path("init"))?)
            .spawn_until_ready()
            .with_context(|| std::fs::read_to_string(self.log_path("init")).unwrap_or_default())?;
        *lock(&self.namespaces) = Some(Namespaces { init: only_child(&unshare)?, unshare });
        Ok(())
    }

    pub(super) fn switch_off(&self) {
        *lock(&self.namespaces) = None;
    }

    pub(super) fn init(&self) -> Result<String> {
        let init = lock(&self.namespaces).as_ref().map(|namespaces| namespaces.init.as_raw_pid().to_string());
        init.with_context(|| format!("{} has no power", self.name))
    }

    fn log_path(&self, program: &str) -> std::path::PathBuf {
        self.lifetime.folder().join(format!("{}-{program}.log", self.name))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    pub fn is_on(&self) -> bool {
        lock(&self.namespaces).is_some()
    }

    /// `http://ADDRESS:PORT/`
    pub fn url(&self, port: u16) -> String {
        format!("http://{}:{port}/", self.address)
    }

    /// A command that runs on this host, with an empty environment, and dies with it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = system_command("nsenter");
        command.args(["--target", &self.init()?, "--net", "--mount", "--uts", "--pid", "--"]).arg(program);
        Ok(command)
    }

    /// Like `command`, in a folder and with a time limit. Entering a host undoes `Command::current_dir`.
    pub fn command_in(&self, folder: &Path, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = self.command("env")?;
        command.arg("-C").arg(folder);
        command.args(["timeout", "--foreground", "--signal=KILL", COMMAND_LIMIT]).arg(program);
        Ok(command)
    }

    /// Runs a program with its arguments to a successful end, and gives its standard output.
    pub fn run(&self, words: &[&str]) -> Result<String> {
        let (program, args) = words.split_first().context("no program to run")?;
        let output = self.command_in(self.lifetime.folder(), program)?.args(args).run();
        output.with_context(|| format!("on {}", self.name))
    }

    /// Starts one of this host's commands. It appends to the rig's log `HOST-NAME.log`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        Process::spawn(command, self.log_path(name))
    }

    /// Runs `work` on a thread whose sockets, and those of the threads it starts, belong to this host.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let enter = self.network_entrance()?;
        let result = thread::scope(|scope| scope.spawn(|| enter().and_then(|()| work())).join());
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Like `inside`, without waiting.
    pub fn spawn_inside<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<JoinHandle<Result<T>>> {
        let enter = self.network_entrance()?;
        Ok(thread::spawn(|| enter().and_then(|()| work())))
    }

    fn network_entrance(&self) -> Result<impl FnOnce() -> Result<()> + Send + use<>> {
        let network = File::open(format!("/proc/{}/ns/net", self.init()?))?;
        Ok(move || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))
                .map_err(|error| anyhow!("cannot enter a host's network: {error}"))
        })
    }
}
