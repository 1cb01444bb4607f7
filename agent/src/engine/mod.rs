//! The container engine. bollard's types go no further than this folder.

mod containers;
mod images;
mod jobs;
mod last_words;
mod networks;
mod observe;
mod podman;
mod request;
mod volumes;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bollard::Docker;
use bollard::errors::Error;
use bollard::query_parameters::{ListContainersOptionsBuilder, ListVolumesOptions};
use covey_shared::names::ProjectName;
use covey_shared::placement::Fact;
use covey_shared::spec::{Platform, Protocol};
use covey_shared::trust::PublicKey;
use serde_json::{Value, json};

pub use self::observe::{Note, Observer, Sighting};
pub use self::request::Provisions;

const SITE_LABEL: &str = "covey.site";
const PROJECT_LABEL: &str = "covey.project";
const BADGE_LABEL: &str = "covey.pod";
const GREETING: Duration = Duration::from_secs(10);
/// For loading an image and stopping a container, which answer only when they are done.
const SLOW: Duration = Duration::from_secs(6 * 3600);

/// Cheap to clone.
#[derive(Clone)]
pub struct Engine {
    docker: Docker,
    site: String,
    pub info: Arc<Info>,
    /// Older engines would make two networks of one name.
    networking: Arc<tokio::sync::Mutex<()>>,
}

pub struct Info {
    pub version: String,
    pub platform: Platform,
    pub insecure_registries: Vec<String>,
    pub limits_memory: bool,
    cores: Option<i64>,
    has_systemd_cgroups: bool,
    is_podman: bool,
    has_containerd_store: bool,
    log_driver: String,
    /// The minor part of the API version that was agreed on.
    api: usize,
}

impl Engine {
    pub async fn connect(host: &str) -> Result<Self> {
        let greet = async {
            let docker = Docker::connect_with_host(host)?.negotiate_version().await?;
            tokio::try_join!(docker.info(), docker.version()).map(|about| (docker, about))
        };
        let greeted = tokio::time::timeout(GREETING, greet).await.unwrap_or(Err(Error::RequestTimeoutError));
        let (docker, (info, version)) = greeted.map_err(|error| {
            let help = "start Docker, check DOCKER_HOST, and run as root or in the docker group";
            anyhow!("cannot reach the container engine at {host}: {}\n  help: {help}", plain(error))
        })?;
        let registries = info.registry_config.unwrap_or_default();
        let named =
            registries.index_configs.into_iter().flatten().filter(|(_, index)| index.secure == Some(false));
        let is_podman = version.components.iter().flatten().any(|part| part.name == podman::COMPONENT);
        let info = Info {
            version: info.server_version.unwrap_or_default(),
            platform: covey_oci::parse_platform(&info.architecture.unwrap_or_default())?,
            insecure_registries: named
                .map(|(name, _)| name)
                .chain(registries.insecure_registry_cidrs.into_iter().flatten())
                .collect(),
            limits_memory: info.memory_limit.unwrap_or(false),
            cores: info.ncpu,
            has_systemd_cgroups: info.cgroup_driver
                == Some(bollard::models::SystemInfoCgroupDriverEnum::SYSTEMD),
            is_podman,
            has_containerd_store: info
                .driver_status
                .iter()
                .flatten()
                .flatten()
                .any(|word| word.starts_with("io.containerd.snapshotter")),
            // Podman does not tell its default, which without journald is a file with no bound.
            log_driver: if is_podman { "json-file".into() } else { info.logging_driver.unwrap_or_default() },
            api: docker.client_version().minor_version,
        };
        Ok(Self { docker, site: String::new(), info: Arc::new(info), networking: Arc::default() })
    }

    /// It then sees and touches only what has this site's label.
    pub fn for_site(self, site: PublicKey) -> Self {
        Self { site: site.to_string(), ..self }
    }

    fn label(&self, body: &mut Value, project: &ProjectName) {
        body["Labels"][SITE_LABEL] = json!(self.site);
        body["Labels"][PROJECT_LABEL] = json!(project);
    }

    /// Sends `body` in place of bollard's own, whose types drop the fields of other API versions.
    fn with_body(&self, body: &Value) -> Docker {
        let body = bytes::Bytes::from(body.to_string());
        self.docker
            .clone()
            .with_request_modifier(move |request| request.map(|_| bollard::body_full(body.clone())))
    }

    /// Every network, volume, container name, published port and Compose project.
    pub async fn facts(&self) -> Result<BTreeSet<Fact>> {
        let all = Some(ListContainersOptionsBuilder::new().all(true).build());
        let volumes = self.docker.list_volumes(None::<ListVolumesOptions>);
        let (networks, volumes, containers) =
            tokio::try_join!(self.docker.list_networks(None), volumes, self.docker.list_containers(all))
                .map_err(plain)?;
        let mut facts: BTreeSet<_> =
            networks.into_iter().filter_map(|network| network.name).map(Fact::Network).collect();
        facts.extend(volumes.volumes.into_iter().flatten().map(|volume| Fact::Volume(volume.name)));
        for container in containers {
            facts.extend(
                container
                    .labels
                    .and_then(|mut labels| labels.remove("com.docker.compose.project"))
                    .map(Fact::ComposeProject),
            );
            facts.extend(
                container
                    .names
                    .iter()
                    .flatten()
                    .map(|name| Fact::NameTaken(name.trim_start_matches('/').into())),
            );
            facts.extend(container.ports.into_iter().flatten().filter_map(|port| {
                let protocol: Protocol = serde_json::from_value(json!(port.typ?)).ok()?;
                Some(Fact::PortTaken(port.public_port?, protocol))
            }));
        }
        Ok(facts)
    }
}

/// The engine's own words, or the root cause.
fn plain(error: Error) -> anyhow::Error {
    match error {
        Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
            anyhow!("{}", message.trim())
        }
        other => anyhow!("{}", anyhow!(other).root_cause()),
    }
}

/// `None` for "no such thing".
fn found<T>(answer: Result<T, Error>) -> Result<Option<T>> {
    match answer {
        Err(Error::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        answer => answer.map(Some).map_err(plain),
    }
}

fn parsed<T: serde::de::DeserializeOwned>(value: &Value) -> Result<T> {
    serde_json::from_value(value.clone())
        .context("the release holds a request that the engine would not understand")
}
