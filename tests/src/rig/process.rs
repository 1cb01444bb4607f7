//! A program that runs in the background on one of the rig's hosts.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

use super::wait_for;

/// Killed on drop.
pub struct Process {
    /// `nsenter`, which forks the program and ends as it does.
    parent: Child,
    log: PathBuf,
}

impl Process {
    pub(super) fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::options().create(true).append(true).open(&log)?;
        command.process_group(0).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        Ok(Self { parent: command.spawn().context("cannot run nsenter")?, log })
    }

    /// All that it and earlier processes of the same name have printed.
    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.log)?).into_owned())
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.parent.try_wait()?)
    }

    /// Its id as this machine sees it, or `None` if it has ended.
    pub fn pid(&mut self) -> Result<Option<Pid>> {
        wait_for("the program to start", Duration::from_secs(10), || match self.parent.try_wait()? {
            Some(_) => Ok(None),
            None => only_child(&self.parent).map(Some),
        })
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        match self.pid()?.map(|pid| kill_process(pid, signal)) {
            None | Some(Err(rustix::io::Errno::SRCH)) => Ok(()),
            Some(sent) => Ok(sent?),
        }
    }

    pub fn wait(&mut self, timeout: Duration) -> Result<ExitStatus> {
        let what = format!("the program that writes {} to end", self.log.display());
        wait_for(&what, timeout, || self.exit_status()?.context("it still runs"))
    }

    /// Sends SIGTERM and waits for the end.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.wait(Duration::from_secs(30))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.signal(Signal::KILL);
        if let Ok(None) = self.parent.try_wait() {
            // nsenter stops when its child does, and would never notice the end.
            let _ = kill_process(Pid::from_child(&self.parent), Signal::CONT);
            let _ = self.parent.wait();
        }
    }
}

pub(super) fn only_child(parent: &Child) -> Result<Pid> {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", parent.id()))?;
    children.trim().parse().ok().and_then(Pid::from_raw).context("it has not forked")
}
