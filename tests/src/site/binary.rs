//! Finding the covey under test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};

use crate::rig::CommandExt;

/// `COVEY_BIN`, or else a dev build of this checkout, made once per process.
pub fn covey_binary() -> Result<&'static Path> {
    static BINARY: OnceLock<Result<PathBuf>> = OnceLock::new();
    let binary = BINARY.get_or_init(|| match env::var_os("COVEY_BIN") {
        Some(path) => std::fs::canonicalize(&path).with_context(|| format!("COVEY_BIN is {path:?}")),
        None => build(),
    });
    binary.as_deref().map_err(|error| anyhow!("{error:#}"))
}

fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "-p", "covey", "--message-format=json-render-diagnostics"]);
    // Build scripts watch the variables that cargo sets for a test, and would run again for each.
    let set_by_cargo = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| set_by_cargo(&name.to_string_lossy())) {
        cargo.env_remove(name);
    }
    let messages = cargo.env_remove("OUT_DIR").current_dir(env!("CARGO_MANIFEST_DIR")).run()?;
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    };
    messages.lines().rev().find_map(executable).context("cargo built no executable")
}
