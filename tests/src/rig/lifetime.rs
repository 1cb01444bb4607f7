//! Ties a rig to the process that owns it. Every host, and a janitor, reads one pipe and ends when it
//! closes. Drop, a panic, Ctrl-C and SIGKILL all close it, so there is one way down.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io::{self, PipeReader, PipeWriter};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Condvar, Mutex, PoisonError};
use std::{env, process, thread};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::command::{CommandExt, system_command};
use super::lock;

/// More engines than this starve each other on a small machine.
const MOST_RIGS: usize = 2;

static JANITORS: Mutex<BTreeMap<PathBuf, Janitor>> = Mutex::new(BTreeMap::new());
static RIG_ENDED: Condvar = Condvar::new();

struct Janitor {
    lifeline: PipeWriter,
    process: Child,
}

impl Janitor {
    fn clean_up(mut self) {
        drop(self.lifeline);
        let _ = self.process.wait();
    }
}

pub(super) struct Lifetime {
    folder: PathBuf,
    lifeline: PipeReader,
}

impl Lifetime {
    /// Waits for its turn if this process already has `MOST_RIGS` rigs.
    pub fn begin() -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "the rig makes network namespaces, which needs root");
        let mut janitors = RIG_ENDED
            .wait_while(lock(&JANITORS), |janitors| janitors.len() >= MOST_RIGS)
            .unwrap_or_else(PoisonError::into_inner);
        // Not /tmp, which is often memory.
        let parent = env::var_os("COVEY_RIG_DIR").map_or("/var/tmp".into(), PathBuf::from);
        let folder = tempfile::Builder::new()
            .prefix("covey-rig-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&parent)
            .with_context(|| format!("cannot make the rig's folder in {}", parent.display()))?;
        let (reader, writer) = io::pipe()?;
        let process = system_command("bash")
            .args(["-c", include_str!("janitor.sh"), "janitor"])
            .arg(folder.path())
            .stdin(reader.try_clone()?)
            .spawn_until_ready()?;
        let folder = folder.keep();
        janitors.insert(folder.clone(), Janitor { lifeline: writer, process });
        Ok(Self { folder, lifeline: reader })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A program that must end when its standard input closes. The janitor waits for it.
    pub fn tied_command(&self, program: &str) -> Result<Command> {
        let mut command = system_command("flock");
        command.args(["--shared", "--no-fork"]).arg(self.folder.join("lock")).arg(program);
        command.stdin(self.lifeline.try_clone()?);
        Ok(command)
    }
}

impl Drop for Lifetime {
    fn drop(&mut self) {
        if let Some(janitor) = lock(&JANITORS).remove(&self.folder) {
            janitor.clean_up();
        }
        RIG_ENDED.notify_one();
    }
}

/// Makes Ctrl-C wait until the rigs are gone. Without this they go a moment after the process.
pub fn clean_up_before_exit() -> Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    thread::spawn(move || {
        let Some(signal) = signals.forever().next() else { return };
        let mut janitors = lock(&JANITORS);
        std::mem::take(&mut *janitors).into_values().for_each(Janitor::clean_up);
        process::exit(128 + signal);
    });
    Ok(())
}

/// Never returns once a signal is being handled: the failures that it causes are not worth reporting.
pub(super) fn yield_to_exit() {
    drop(lock(&JANITORS));
}
