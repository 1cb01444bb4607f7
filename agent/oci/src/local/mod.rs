//! Images on the operator's own engine.
//!
//! They are reached through the `docker` CLI, which knows `DOCKER_HOST`, contexts, BuildKit and `.dockerignore`.

mod build;
mod export;

use std::process::{Output, Stdio};

use covey_shared::digest::Digest;
use covey_shared::spec::Platform;
use serde::Deserialize;
use tokio::process::Command;

pub use build::{build, build_arguments};
pub use export::{export, read_archive};

use crate::platform::Target;
use crate::reference::Reference;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalImage {
    pub id: Digest,
    pub platform: Platform,
    /// The engine has pulled it from, or pushed it to, the repository in its name. Docker's containerd
    /// store says so of every image.
    pub from_registry: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Inspection {
    id: Digest,
    repo_digests: Option<Vec<String>>,
    #[serde(flatten)]
    target: Target,
}

/// The image that the operator's engine holds under a name, if any.
pub async fn inspect(name: &str) -> Result<Option<LocalImage>> {
    let wanted = Reference::parse(name)?;
    let Some(found) = inspection(name).await? else { return Ok(None) };
    let mut sources = found.repo_digests.iter().flatten().filter_map(|source| Reference::parse(source).ok());
    let from_registry =
        sources.any(|source| source.host == wanted.host && source.repository == wanted.repository);
    let platform = found.target.platform().map_err(|error| Error::bad_image(name, error))?;
    Ok(Some(LocalImage { id: found.id, platform, from_registry }))
}

async fn inspection(name_or_id: &str) -> Result<Option<Inspection>> {
    let command = "image inspect";
    let output = docker(command).args(["--", name_or_id]).output().await.map_err(Error::NoDocker)?;
    let said = String::from_utf8_lossy(&output.stderr).to_lowercase();
    if said.contains("no such image") || said.contains("image not known") {
        return Ok(None);
    }
    let found: Vec<Inspection> = serde_json::from_slice(&succeeded(command, output)?)
        .map_err(|error| Error::Docker { command, why: format!("its output is malformed ({error})") })?;
    Ok(found.into_iter().next())
}

fn docker(command: &str) -> Command {
    let mut docker = Command::new("docker");
    docker.args(command.split(' ')).stdin(Stdio::null()).kill_on_drop(true);
    docker
}

/// What the command printed.
fn succeeded(command: &'static str, output: Output) -> Result<Vec<u8>> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
    Err(Error::Docker { command, why: if said.is_empty() { output.status.to_string() } else { said } })
}
