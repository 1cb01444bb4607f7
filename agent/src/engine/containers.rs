//! Creating, starting, stopping and removing containers.

use anyhow::Result;
use bollard::models::{ContainerCreateBody, ContainerUpdateBody, NetworkConnectRequest};
use bollard::query_parameters::{
    CreateContainerOptionsBuilder, RenameContainerOptionsBuilder, UploadToContainerOptionsBuilder,
};
use covey_shared::names::ContainerId;
use covey_shared::pods::{Badge, Pod};
use covey_shared::units::Millicores;
use serde_json::{Value, json};

use super::request::endpoints;
use super::{Engine, Provisions, SLOW, found, parsed, plain, podman};

impl Engine {
    pub async fn create(&self, pod: &Pod, name: &str, badge: &Badge, provisions: &Provisions) -> Result<()> {
        let mut body = self.create_request(pod, badge, provisions)?;
        if self.info.is_podman {
            self.adapt_health_check(&mut body, &badge.image).await?;
            if let Some(gap) = podman::gap_in_names(pod, provisions) {
                tracing::warn!("{name}: Podman resolves the names of spread and remote services {gap}");
            }
        }
        let docker = self.with_body(&body);
        let options = CreateContainerOptionsBuilder::new().name(name).build();
        let created =
            docker.create_container(Some(options), ContainerCreateBody::default()).await.map_err(plain)?;
        created.warnings.iter().for_each(|warning| tracing::warn!("{name}: {warning}"));
        Ok(())
    }

    /// Older engines take one network at creation. Joining the rest here leaves no gap for a power cut.
    pub async fn start(&self, id: &ContainerId, pod: &Pod, agent_resolves: bool) -> Result<()> {
        let container = self.docker.inspect_container(id.as_str(), None).await.map_err(plain)?;
        let joined = container.network_settings.and_then(|settings| settings.networks).unwrap_or_default();
        for (network, endpoint) in
            endpoints(pod, agent_resolves).filter(|(network, _)| !joined.contains_key(*network))
        {
            let request = NetworkConnectRequest {
                container: id.to_string(),
                endpoint_config: Some(parsed(&endpoint)?),
            };
            self.docker.connect_network(network, request).await.map_err(plain)?;
        }
        let wanted = &pod.service.container.create["HostConfig"]["RestartPolicy"];
        let present = json!(container.host_config.and_then(|host| host.restart_policy));
        if !wanted.is_null() && wanted["Name"] != present["Name"] {
            self.set_restart_policy(id, wanted).await?;
        }
        let start =
            || async { self.docker.start_container(id.as_str(), None).await.map(drop).map_err(plain) };
        self.outwait(podman::PORT_IS_HELD, start).await
    }

    /// With `restart: always` the engine would bring it back at the next boot, beside its replacement.
    pub async fn stop(&self, id: &ContainerId) -> Result<()> {
        let policy = self.set_restart_policy(id, &json!({"Name": "no"})).await;
        let stopped = found(self.docker.clone().with_timeout(SLOW).stop_container(id.as_str(), None).await)?;
        // The engine refuses the change while the container is between two runs.
        match policy {
            Err(_) if stopped.is_some() => self.set_restart_policy(id, &json!({"Name": "no"})).await,
            _ => Ok(()),
        }
    }

    async fn set_restart_policy(&self, id: &ContainerId, policy: &Value) -> Result<()> {
        let update =
            ContainerUpdateBody { restart_policy: Some(parsed(policy)?), ..ContainerUpdateBody::default() };
        self.docker.update_container(id.as_str(), update).await.map_err(plain)
    }

    /// Into the container's own file system, in place of what is there.
    pub async fn unpack_into(&self, id: &ContainerId, tar: Vec<u8>) -> Result<()> {
        let options = UploadToContainerOptionsBuilder::new().path("/").build();
        self.docker
            .upload_to_container(id.as_str(), Some(options), bollard::body_full(tar.into()))
            .await
            .map_err(plain)
    }

    /// The engine refuses more cores than the machine has.
    pub async fn limit(&self, id: &ContainerId, cpu: Millicores) -> Result<()> {
        let millicores = i64::from(cpu.0).min(self.info.cores.map_or(i64::MAX, |cores| cores * 1000));
        let update = ContainerUpdateBody { nano_cpus: Some(millicores * 1_000_000), ..Default::default() };
        found(self.docker.update_container(id.as_str(), update).await).map(drop)
    }

    /// Its volumes stay.
    pub async fn remove(&self, id: &ContainerId) -> Result<()> {
        let remove = || async { found(self.docker.remove_container(id.as_str(), None).await).map(drop) };
        self.outwait(podman::HAS_GUESTS, remove).await
    }

    pub async fn rename(&self, id: &ContainerId, name: &str) -> Result<()> {
        self.docker
            .rename_container(id.as_str(), RenameContainerOptionsBuilder::new().name(name).build())
            .await
            .map_err(plain)
    }
}
