//! A project's networks.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bollard::models::NetworkCreateRequest;
use bollard::query_parameters::ListNetworksOptionsBuilder;
use covey_proxy::Bridge;
use covey_shared::digest::Digest;
use covey_shared::names::ProjectName;
use covey_shared::pods::Pod;
use covey_shared::spec::Resource;
use serde_json::json;

use super::{Engine, PROJECT_LABEL, SITE_LABEL, found, plain};

const HASH_LABEL: &str = "covey.hash";

impl Engine {
    /// One that covey did not make for this project, such as Compose's own, is used as it is.
    pub async fn ensure_networks(&self, pod: &Pod) -> Result<()> {
        let _alone = self.networking.lock().await;
        for (name, _) in &pod.service.container.networks {
            let Some(Resource::Create(body)) = pod.release.spec.networks.get(name) else { continue };
            let hash = Digest::of_json(body).short();
            if let Some(network) = found(self.docker.inspect_network(name, None).await)?
                .filter(|it| it.name.as_ref() == Some(name))
            {
                let labels = network.labels.unwrap_or_default();
                let is = |label, value: &str| labels.get(label).is_some_and(|has| has == value);
                if is(HASH_LABEL, &hash)
                    || !is(SITE_LABEL, &self.site)
                    || !is(PROJECT_LABEL, pod.release.project.as_str())
                {
                    continue;
                }
                self.remove_network(name).await.with_context(|| format!("cannot change network {name}"))?;
            }
            let mut body = body.clone();
            self.label(&mut body, &pod.release.project);
            body["Labels"][HASH_LABEL] = json!(hash);
            let created = self.with_body(&body).create_network(NetworkCreateRequest::default()).await;
            created.map_err(plain).with_context(|| format!("cannot create network {name}"))?;
        }
        Ok(())
    }

    /// The engine refuses to remove one that somebody else's container is on.
    pub async fn tidy_networks(&self, project: &ProjectName, pods: &[Pod]) -> Result<()> {
        let _alone = self.networking.lock().await;
        let labels = vec![format!("{SITE_LABEL}={}", self.site), format!("{PROJECT_LABEL}={project}")];
        let ours = ListNetworksOptionsBuilder::new().filters(&HashMap::from([("label", labels)])).build();
        for name in self
            .docker
            .list_networks(Some(ours))
            .await
            .map_err(plain)?
            .into_iter()
            .filter_map(|network| network.name)
        {
            // Another project may name it as external, so it stays for as long as this one declares it.
            if !pods.iter().any(|pod| pod.release.spec.networks.contains_key(&name)) {
                let _ = self.remove_network(&name).await;
            }
        }
        Ok(())
    }

    async fn remove_network(&self, name: &str) -> Result<()> {
        let bridge = if self.info.is_podman { self.podman_bridge(name).await? } else { None };
        self.docker.remove_network(name).await.map_err(plain)?;
        // Podman removes a bridge with its last container, unless the agent is on it. The subnet would stay taken.
        // One with any other name is the user's, and may have been there before the network.
        if let Some(bridge) = bridge.filter(|bridge| bridge.starts_with("podman")) {
            covey_proxy::remove_bridge(&bridge);
        }
        Ok(())
    }

    /// Podman makes a network's bridge when the first container starts on it.
    pub fn has_yet_to_make(&self, bridge: &Bridge) -> bool {
        self.info.is_podman && !Path::new("/sys/class/net").join(&bridge.interface).exists()
    }

    /// `None` if there is no such network yet.
    pub async fn bridge(&self, name: &str) -> Result<Option<Bridge>> {
        let Some(network) = found(self.docker.inspect_network(name, None).await)? else { return Ok(None) };
        ensure!(network.driver.as_deref() == Some("bridge"), "it is not a bridge");
        let named = network.options.and_then(|mut options| options.remove("com.docker.network.bridge.name"));
        let interface = match named {
            _ if self.info.is_podman => self.podman_bridge(name).await?.context("it has no bridge")?,
            Some(named) => named,
            None => format!("br-{:.12}", network.id.unwrap_or_default()),
        };
        let mut pools = network.ipam.and_then(|ipam| ipam.config).into_iter().flatten();
        let (subnet, pool) = pools
            .find_map(|pool| Some((pool.subnet.as_ref()?.parse().ok()?, pool)))
            .context("it has no IPv4 subnet")?;
        let taken = pool.auxiliary_addresses.into_iter().flat_map(HashMap::into_values).chain(pool.gateway);
        let mut taken: Vec<_> = taken.filter_map(|address| address.parse().ok()).collect();
        taken.sort();
        Ok(Some(Bridge { interface, subnet, taken }))
    }
}
