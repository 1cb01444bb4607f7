//! Whoever holds a site's keys and runs `covey` on it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Status, covey_binary, insecure_registries};
use crate::rig::{CommandExt, Outcome, Registry, Rig};

/// Works in the cloud: next to the registry, and across the uplink from the gateways.
pub struct Operator<'a> {
    rig: &'a Rig,
    home: PathBuf,
}

impl<'a> Operator<'a> {
    /// Operators with different names share no keys and no files.
    pub fn new(rig: &'a Rig, name: &str) -> Self {
        Self { rig, home: rig.folder().join("operators").join(name) }
    }

    /// Its `COVEY_HOME`.
    pub fn covey_home(&self) -> PathBuf {
        self.home.join("covey")
    }

    /// `covey`, for a caller that needs its own folder, variables or terminal.
    pub fn command(&self, folder: &Path) -> Result<Command> {
        fs::create_dir_all(&self.home)?;
        let mut command = self.rig.cloud().command_in(folder, covey_binary()?)?;
        command.env("HOME", &self.home).env("COVEY_HOME", self.covey_home());
        command.env("COVEY_INSECURE_REGISTRIES", insecure_registries());
        Ok(command)
    }

    /// Runs `covey ARGS`, whatever its exit status.
    pub fn covey(&self, args: &[&str]) -> Result<Outcome> {
        self.command(&self.home)?.args(args).outcome()
    }

    pub fn token(&self) -> Result<String> {
        Ok(self.covey(&["token"])?.success().context("`covey token` failed")?.trim().to_owned())
    }

    pub fn status(&self) -> Result<Status> {
        let json = self.covey(&["status", "--json"])?.success().context("`covey status` failed")?;
        serde_json::from_str(&json).with_context(|| format!("`covey status --json` printed {json}"))
    }

    /// Writes `compose.yaml` and the `(path, content)` of side files into the project's folder.
    pub fn write_project(&self, project: &str, compose: &str, files: &[(&str, &str)]) -> Result<PathBuf> {
        let folder = self.home.join(project);
        for (path, content) in [("compose.yaml", compose)].iter().chain(files) {
            let path = folder.join(path);
            fs::create_dir_all(path.parent().unwrap_or(&folder))?;
            fs::write(path, content)?;
        }
        Ok(folder)
    }

    /// Runs `covey deploy` on a Compose text, whatever its exit status.
    pub fn deploy(&self, project: &str, compose: &str) -> Result<Outcome> {
        self.deploy_with(project, compose, &[], &[])
    }

    /// Like `deploy`, with side files and further arguments.
    pub fn deploy_with(
        &self,
        project: &str,
        compose: &str,
        files: &[(&str, &str)],
        args: &[&str],
    ) -> Result<Outcome> {
        self.command(&self.write_project(project, compose, files)?)?.arg("deploy").args(args).outcome()
    }

    /// Leaves in its Docker config what `docker login` to these registries would.
    pub fn log_in(&self, registries: &[&Registry]) -> Result<()> {
        let entry = |registry: &&Registry| (registry.address(), serde_json::json!({"auth": registry.auth()}));
        let auths: BTreeMap<_, _> = registries.iter().map(entry).collect();
        let folder = self.home.join(".docker");
        fs::create_dir_all(&folder)?;
        Ok(fs::write(folder.join("config.json"), serde_json::json!({"auths": auths}).to_string())?)
    }
}
