//! Runs the gateway's upgrade commands, so that they outlive the agent and their end is known to the next one.
//!
//! A shell runs the command and then writes down its exit code. That shell alone holds a locked file, so the lock
//! tells whether it still runs, with no process id to mistake after a reboot.

use std::fs::{self, File, TryLockError};
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::process::Stdio;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use covey_shared::digest::Digest;
use covey_shared::gateway;
use covey_shared::upkeep::{Action, Ending, Equipment, Input, Since, Task};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::time::{Instant, sleep};

use super::Drivers;
use crate::cli::printable;
use crate::disk;
use crate::settings::Text;

const TIMEOUT: Duration = Duration::from_secs(60 * 60);
const SETTLE: Duration = Duration::from_secs(15);
const LOOK_AGAIN: Duration = Duration::from_millis(100);
/// Between SIGTERM and SIGKILL. It is also how long a shutdown that has ended a command gets to end the agent.
const LAST_CHANCE: Duration = Duration::from_secs(5);
const LARGEST_OUTPUT: u64 = 8 << 20;
const LAST_WORDS: u64 = 400;
/// What a shell reports of a command that SIGHUP, SIGKILL or SIGTERM has ended.
const KILLED: [i32; 3] = [129, 137, 143];
/// The trap makes it wait for a command that is told to end.
const WATCHER: &str = r#"trap : TERM; echo $$ >"$1/group"; /bin/sh -c "$2" </dev/null; echo $? >"$1/code""#;

#[derive(Clone, Debug, Default, clap::Args, serde::Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as [upgrade] with hook = \"COMMAND\"")]
pub struct Hooks {
    /// The shell command with which `covey upgrade` upgrades this gateway [default: none, so it is left out]
    #[arg(long = "upgrade-hook", env = "COVEY_UPGRADE_HOOK", value_name = "COMMAND")]
    hook: Option<String>,
    /// Reboots it after the hook, such as "systemctl reboot" [default: no reboot]
    #[arg(long = "upgrade-reboot", env = "COVEY_UPGRADE_REBOOT", value_name = "COMMAND")]
    reboot: Option<String>,
    /// Exits with 0 if that reboot is needed, and with 1 if not [default: it always is]
    #[arg(long = "upgrade-reboot-if", env = "COVEY_UPGRADE_REBOOT_IF", value_name = "COMMAND")]
    reboot_if: Option<String>,
    /// Must succeed once it is healthy again, or the upgrade halts
    #[arg(long = "upgrade-check", env = "COVEY_UPGRADE_CHECK", value_name = "COMMAND")]
    check: Option<String>,
    /// How long each of these commands may take [default: 1h]
    #[arg(
        id = "upgrade_timeout",
        long = "upgrade-timeout",
        env = "COVEY_UPGRADE_TIMEOUT",
        value_name = "TIME"
    )]
    timeout: Option<Text<Span>>,
    /// How long it must stay healthy before the check [default: 15s]
    #[arg(long = "upgrade-settle", env = "COVEY_UPGRADE_SETTLE", value_name = "TIME")]
    settle: Option<Text<Span>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = anyhow::Error;
    fn from_str(text: &str) -> Result<Self> {
        let allowed = Duration::from_secs(1)..=Duration::from_secs(7 * 24 * 60 * 60);
        let span = humantime::parse_duration(text).ok().filter(|span| allowed.contains(span));
        span.map(Self).with_context(|| format!("{text:?} is not a time from 1s to 7d, such as 30m"))
    }
}

impl Hooks {
    pub fn or(self, file: Self) -> Self {
        Self {
            hook: self.hook.or(file.hook),
            reboot: self.reboot.or(file.reboot),
            reboot_if: self.reboot_if.or(file.reboot_if),
            check: self.check.or(file.check),
            timeout: self.timeout.or(file.timeout),
            settle: self.settle.or(file.settle),
        }
    }

    fn command(&self, task: Task) -> Option<&str> {
        let command = match task {
            Task::Hook => &self.hook,
            Task::RebootIf => &self.reboot_if,
            Task::Reboot => &self.reboot,
            Task::Check => &self.check,
        };
        command.as_deref().filter(|command| !command.trim().is_empty())
    }
}

pub(super) async fn start(drivers: Arc<Drivers>) {
    let hooks = &drivers.settings.upgrade;
    let has = |task| hooks.command(task).is_some();
    if has(Task::RebootIf) && !has(Task::Reboot) {
        tracing::warn!("the `[upgrade]` settings have `reboot_if` and no `reboot`, so it is never asked");
    }
    let settle = hooks.settle.as_deref().map_or(SETTLE, |settle| settle.0);
    let equipment = Equipment { hook: has(Task::Hook), reboot: has(Task::Reboot), settle };
    drivers.tell(gateway::Input::Upkeep(Input::Equipped(equipment))).await;
}

pub(super) async fn perform(drivers: Arc<Drivers>, action: Action) {
    let (run, task) = match action {
        Action::Tell(news) => return tracing::info!("{}", printable(&news)),
        Action::Run { run, task } => (run, task),
    };
    let hooks = &drivers.settings.upgrade;
    let timeout = hooks.timeout.as_deref().map_or(TIMEOUT, |timeout| timeout.0);
    let outcome = async {
        let folder = drivers.settings.state_dir()?.join("upgrade").join(task.to_string());
        Command { folder }.see_through(run, hooks.command(task), timeout).await
    };
    let (ending, since) = outcome
        .await
        .unwrap_or_else(|error| (Ending::Failed(format!("could not run: {error:#}")), Since::Nothing));
    drivers.tell(gateway::Input::Upkeep(Input::Ended { run, ending, since })).await;
}

/// Differs after a reboot. Where the system is a container, only the start of its first process does.
fn boot() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let first = read("/proc/1/stat");
    let started = first.rsplit(')').next().and_then(|fields| fields.split_whitespace().nth(19));
    format!("{} {}", read("/proc/sys/kernel/random/boot_id").trim(), started.unwrap_or_default())
}

/// The latest run of one of the commands.
struct Command {
    folder: PathBuf,
}

impl Command {
    /// Starts it unless that has been done, and waits for its end.
    async fn see_through(
        &self,
        run: Digest,
        text: Option<&str>,
        timeout: Duration,
    ) -> Result<(Ending, Since)> {
        let earlier: Option<(Digest, String)> = disk::load(&self.folder.join("run")).unwrap_or_default();
        let since = match (earlier.filter(|(earlier, _)| *earlier == run), text) {
            (Some((_, booted)), _) if booted != boot() => Since::Rebooted,
            (Some(_), _) if self.is_running() || self.number("group").is_some() => Since::AgentRestarted,
            (_, Some(text)) => self.start(run, text).map(|()| Since::Nothing)?,
            (_, None) => return Ok((Ending::Succeeded, Since::Nothing)),
        };
        if !self.ends_within(timeout).await {
            self.kill().await;
            let limit = humantime::format_duration(timeout);
            return Ok((Ending::Failed(self.explain(format!("did not end within {limit}"))), since));
        }
        let ending = match self.number("code") {
            Some(0) => Ending::Succeeded,
            Some(code) if !KILLED.contains(&code) => {
                Ending::Exited(code, self.explain(format!("exited with code {code}")))
            }
            _ => {
                sleep(if since == Since::Nothing { LAST_CHANCE } else { Duration::ZERO }).await;
                Ending::CutShort(self.explain("was cut short again and again".into()))
            }
        };
        Ok((ending, since))
    }

    fn start(&self, run: Digest, text: &str) -> Result<()> {
        disk::private_folder(&self.folder)?;
        let lock = File::create(self.folder.join("lock"))?;
        ensure!(lock.try_lock().is_ok(), "its last run has not ended");
        for name in ["code", "group", "output"] {
            File::create(self.folder.join(name))?.sync_all()?;
        }
        disk::save(&self.folder.join("run"), &(run, boot()))?;
        // A pipe would break when the agent ends.
        let output = File::options().append(true).open(self.folder.join("output"))?;
        let mut shell = tokio::process::Command::new("/bin/sh");
        shell.args(["-c", WATCHER, "covey-upgrade"]).arg(&self.folder).arg(text);
        shell.current_dir("/").env_remove("COVEY_JOIN").process_group(0);
        shell.stdin(Stdio::from(lock)).stdout(output.try_clone()?).stderr(output);
        let mut child = shell.spawn().context("cannot start /bin/sh")?;
        tokio::spawn(async move { child.wait().await });
        Ok(())
    }

    fn is_running(&self) -> bool {
        let lock = File::open(self.folder.join("lock"));
        lock.is_ok_and(|lock| matches!(lock.try_lock(), Err(TryLockError::WouldBlock)))
    }

    async fn ends_within(&self, limit: Duration) -> bool {
        let (start, output) = (Instant::now(), self.folder.join("output"));
        while self.is_running() && start.elapsed() < limit {
            if fs::metadata(&output).is_ok_and(|file| file.len() > LARGEST_OUTPUT) {
                let _ = File::create(&output);
            }
            sleep(LOOK_AGAIN).await;
        }
        !self.is_running()
    }

    /// Only for a command that still runs, whose process group is therefore its own.
    async fn kill(&self) {
        let Some(group) = self.number("group").filter(|group| *group > 1).and_then(Pid::from_raw) else {
            return;
        };
        for signal in [Signal::TERM, Signal::KILL] {
            let _ = kill_process_group(group, signal);
            let start = Instant::now();
            while test_kill_process_group(group).is_ok() && start.elapsed() < LAST_CHANCE {
                sleep(LOOK_AGAIN).await;
            }
        }
    }

    fn number(&self, name: &str) -> Option<i32> {
        fs::read_to_string(self.folder.join(name)).ok()?.trim().parse().ok()
    }

    /// Adds the end of its output.
    fn explain(&self, failure: String) -> String {
        let mut end = Vec::new();
        let _ = File::open(self.folder.join("output")).and_then(|mut file| {
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LAST_WORDS)))?;
            file.take(LAST_WORDS).read_to_end(&mut end)
        });
        match String::from_utf8_lossy(&end).trim() {
            "" => failure,
            words => format!("{failure}: {words:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn run(folder: &tempfile::TempDir, run: &str, text: &str, timeout: Duration) -> Ending {
        let command = Command { folder: folder.path().join("hook") };
        command.see_through(Digest::of(run.as_bytes()), Some(text), timeout).await.unwrap().0
    }

    #[tokio::test]
    async fn a_run_starts_once_and_a_later_agent_learns_how_it_ended() {
        let folder = tempfile::tempdir().unwrap();
        let count = folder.path().join("count");
        let text = format!("echo x >>{count:?}; sleep 0.3; echo 'no \"space\"' >&2; exit 3");
        let failure = Ending::Exited(3, r#"exited with code 3: "no \"space\"""#.into());
        // The first agent ends while the command runs.
        let _ = tokio::time::timeout(LOOK_AGAIN, run(&folder, "first", &text, TIMEOUT)).await;
        assert_eq!(run(&folder, "first", &text, TIMEOUT).await, failure);
        assert_eq!(fs::read_to_string(&count).unwrap(), "x\n");
        assert_eq!(run(&folder, "second", &text, TIMEOUT).await, failure);
        assert_eq!(fs::read_to_string(&count).unwrap(), "x\nx\n");
    }

    #[tokio::test]
    async fn a_command_that_takes_too_long_is_ended() {
        let folder = tempfile::tempdir().unwrap();
        let ending = run(&folder, "first", "sleep 60", Duration::from_secs(1)).await;
        assert!(
            matches!(&ending, Ending::Failed(how) if how.starts_with("did not end within 1s")),
            "{ending:?}"
        );
        assert_eq!(run(&folder, "second", "true", TIMEOUT).await, Ending::Succeeded);
    }
}
