//! Running programs, with errors that say which one failed and how.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

/// A command that inherits no proxy, engine or covey setting from whoever runs the rig.
pub fn system_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/sbin:/usr/local/bin");
    command
}

/// How a command ended and what it printed.
#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Standard output, or an error with all that was printed if the command failed.
    pub fn success(self) -> Result<String> {
        ensure!(self.status.success(), "{}\n{}{}", self.status, self.stdout, self.stderr);
        Ok(self.stdout)
    }
}

pub trait CommandExt {
    /// Runs to the end, whatever the exit status.
    fn outcome(&mut self) -> Result<Outcome>;
    /// Runs to a successful end and gives standard output.
    fn run(&mut self) -> Result<String>;
    /// Starts a program out of Ctrl-C's reach, and waits until it prints `ready`.
    fn spawn_until_ready(&mut self) -> Result<Child>;
}

impl CommandExt for Command {
    fn outcome(&mut self) -> Result<Outcome> {
        let output = self.output().with_context(|| format!("cannot run `{}`", describe(self)))?;
        Ok(Outcome {
            status: output.status,
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    fn run(&mut self) -> Result<String> {
        self.outcome()?.success().with_context(|| format!("`{}` failed", describe(self)))
    }

    fn spawn_until_ready(&mut self) -> Result<Child> {
        let spawned = self.process_group(0).stdout(Stdio::piped()).spawn();
        let mut child = spawned.with_context(|| format!("cannot run `{}`", describe(self)))?;
        let mut line = String::new();
        BufReader::new(child.stdout.take().context("no standard output")?).read_line(&mut line)?;
        ensure!(line == "ready\n", "`{}` failed: {}", describe(self), child.wait()?);
        Ok(child)
    }
}

fn describe(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args()).map(OsStr::to_string_lossy);
    words.map(|word| if word.contains('\n') { "SCRIPT".into() } else { word }).collect::<Vec<_>>().join(" ")
}
