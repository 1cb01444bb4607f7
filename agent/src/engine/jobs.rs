//! The containers of jobs. Their output is read from the engine's log, which outlasts a restart of the agent.

use std::pin::Pin;

use anyhow::{Context, Result};
use bollard::container::LogOutput;
use bollard::models::{ContainerCreateBody, ContainerStateStatusEnum as Status};
use bollard::query_parameters::{
    AttachContainerOptionsBuilder, CreateContainerOptionsBuilder, LogsOptionsBuilder,
    RemoveContainerOptionsBuilder, WaitContainerOptions,
};
use bytes::Bytes;
use covey_shared::jobs::RunId;
use covey_shared::names::ContainerId;
use covey_shared::pods::Pod;
use covey_shared::units;
use futures_util::{Stream, StreamExt};
use serde_json::json;
use tokio::io::AsyncWrite;

use super::{Engine, Provisions, SLOW, found, plain};

/// An empty line takes 29 bytes of the log, so a log that has rolled over holds more than the job's limit.
const LOG_PER_BYTE: u64 = 40;

pub struct JobContainer {
    pub id: ContainerId,
    pub is_running: bool,
    /// `None` until it has run and ended.
    pub exit_code: Option<i64>,
    pub is_out_of_memory: bool,
}

impl Engine {
    fn job_name(&self, run: RunId) -> String {
        format!("covey-job-{:.6}-{:.16}-{}", self.site, run.key, run.attempt)
    }

    pub async fn job(&self, run: RunId) -> Result<Option<JobContainer>> {
        let Some(container) = found(self.docker.inspect_container(&self.job_name(run), None).await)? else {
            return Ok(None);
        };
        let state = container.state.context("the engine does not tell the container's state")?;
        let is_running = matches!(state.status, Some(Status::RUNNING | Status::PAUSED | Status::STOPPING));
        Ok(Some(JobContainer {
            id: container.id.unwrap_or_default().parse()?,
            is_running,
            exit_code: state.exit_code.filter(|_| !is_running && state.status != Some(Status::CREATED)),
            is_out_of_memory: state.oom_killed == Some(true),
        }))
    }

    pub async fn create_job(
        &self,
        (run, pod): (RunId, &Pod),
        provisions: &Provisions,
        has_input: bool,
        max_output: units::Bytes,
    ) -> Result<ContainerId> {
        let mut body = self.create_request(pod, &run.badge(pod), provisions)?;
        for setting in ["OpenStdin", "StdinOnce", "AttachStdin"] {
            body[setting] = json!(has_input);
        }
        let size = (max_output.0.saturating_mul(LOG_PER_BYTE) + (1 << 20)).to_string();
        // Docker's JSON log replaces bytes that are not UTF-8.
        body["HostConfig"]["LogConfig"] = match self.info.is_podman {
            true => json!({"Type": "k8s-file", "Config": {"max-size": size}}),
            false => {
                json!({"Type": "local", "Config": {"max-size": size, "max-file": "2", "compress": "false"}})
            }
        };
        let (docker, options) = (self.with_body(&body), CreateContainerOptionsBuilder::new());
        let options = options.name(&self.job_name(run)).build();
        let created = docker.create_container(Some(options), ContainerCreateBody::default()).await;
        Ok(created.map_err(plain)?.id.parse()?)
    }

    /// The container's standard input ends when this is shut down or dropped.
    pub async fn input(&self, id: &ContainerId) -> Result<Pin<Box<dyn AsyncWrite + Send>>> {
        let options = AttachContainerOptionsBuilder::new().stdin(true).stream(true).build();
        Ok(self.docker.attach_container(id.as_str(), Some(options)).await.map_err(plain)?.input)
    }

    /// From the start. Standard output is stream 0, and standard error 1.
    pub fn output(
        &self,
        id: &ContainerId,
        follow: bool,
    ) -> impl Stream<Item = Result<(usize, Bytes)>> + use<> {
        let options = LogsOptionsBuilder::new().stdout(true).stderr(true).follow(follow).build();
        self.docker.clone().with_timeout(SLOW).logs(id.as_str(), Some(options)).map(|piece| {
            let piece = piece.map_err(plain)?;
            Ok((usize::from(matches!(piece, LogOutput::StdErr { .. })), piece.into_bytes()))
        })
    }

    /// It also returns if the engine goes away.
    pub async fn wait(&self, id: &ContainerId) {
        let docker = self.docker.clone().with_timeout(SLOW);
        docker.wait_container(id.as_str(), None::<WaitContainerOptions>).next().await;
    }

    pub async fn stop_job(&self, id: &ContainerId) -> Result<()> {
        found(self.docker.clone().with_timeout(SLOW).stop_container(id.as_str(), None).await).map(drop)
    }

    /// With the volumes that its image declares.
    pub async fn discard(&self, id: &ContainerId) -> Result<()> {
        let options = RemoveContainerOptionsBuilder::new().force(true).v(true).build();
        found(self.docker.remove_container(id.as_str(), Some(options)).await).map(drop)
    }
}
