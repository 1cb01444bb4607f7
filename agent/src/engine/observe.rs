//! Keeps a picture of the site's containers and the engine's images. Events say only what to look at again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::{Context, Result};
use bollard::models::{
    ContainerInspectResponse, ContainerStateStatusEnum as Status, EventMessageTypeEnum, HealthStatusEnum,
};
use bollard::query_parameters::{
    EventsOptionsBuilder, InspectImageOptions, ListContainersOptionsBuilder, ListImagesOptions,
};
use covey_shared::digest::Digest;
use covey_shared::names::ContainerId;
use covey_shared::pods::{Container, EngineView, Health, State};
use covey_shared::spec::TAG_PREFIX;
use futures_util::stream::{BoxStream, StreamExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{BADGE_LABEL, Engine, SITE_LABEL, found, plain};

const EVENTS: [&str; 14] = [
    "create",
    "start",
    "die",
    "destroy",
    "rename",
    "health_status",
    "pause",
    "unpause",
    "load",
    "pull",
    "untag",
    "delete",
    // Podman's filters know these two by its own names.
    "died",
    "remove",
];
const HEALTH_INTERVAL: Duration = Duration::from_secs(30);
const FIRST_PROBE: Duration = Duration::from_millis(10);
const SLOWEST_PROBE: Duration = Duration::from_secs(10);

/// What may have changed.
#[derive(Debug)]
pub enum Note {
    Container(ContainerId),
    /// Only which containers there are.
    List,
    Images,
    Everything,
}

pub struct Sighting {
    pub view: EngineView,
    /// A process of each running container.
    pub processes: BTreeMap<ContainerId, i64>,
}

struct Seen {
    container: Container,
    pid: Option<i64>,
    /// The container whose network it shares.
    guest_of: Option<String>,
    health_interval: Option<Duration>,
    /// Awaits an open port, or has the health checked.
    probe: Option<tokio::task::AbortHandle>,
}

impl Drop for Seen {
    fn drop(&mut self) {
        self.probe.iter().for_each(tokio::task::AbortHandle::abort);
    }
}

pub struct Observer {
    engine: Engine,
    events: BoxStream<'static, Result<Option<Note>>>,
    seen: BTreeMap<ContainerId, Seen>,
    /// Each image's diff IDs, by its id.
    images: BTreeMap<String, Vec<Digest>>,
    tags: BTreeSet<String>,
    probes: JoinSet<(ContainerId, u64)>,
}

impl Observer {
    pub fn new(engine: Engine) -> Self {
        let filters = HashMap::from([("type", vec!["container", "image"]), ("event", EVENTS.to_vec())]);
        let site = engine.site.clone();
        let events = engine.docker.events(Some(EventsOptionsBuilder::new().filters(&filters).build())).map(
            move |event| {
                let event = event.map_err(plain)?;
                let actor = event.actor.unwrap_or_default();
                let is_ours = actor.attributes.is_some_and(|labels| labels.get(SITE_LABEL) == Some(&site));
                Ok(match event.typ {
                    Some(EventMessageTypeEnum::IMAGE) => Some(Note::Images),
                    _ => actor.id.filter(|_| is_ours).and_then(|id| id.parse().ok()).map(Note::Container),
                })
            },
        );
        let (seen, images, tags, probes) = Default::default();
        Self { engine, events: events.boxed(), seen, images, tags, probes }
    }

    /// Waits for a change, and fails when the engine goes. `None` needs no new look. It can be cancelled.
    pub async fn change(&mut self) -> Result<Option<Note>> {
        loop {
            tokio::select! {
                event = self.events.next() => if let Some(note) = event.context("it has shut down")?? {
                    return Ok(Some(note));
                },
                Some(probed) = self.probes.join_next() => if let Ok((id, run)) = probed
                    && let Some(seen) = self.seen.get_mut(&id).filter(|seen| seen.container.run == run)
                {
                    seen.container.listening = true;
                    return Ok(None);
                },
            }
        }
    }

    pub async fn look(&mut self, notes: &[Note]) -> Result<Sighting> {
        if notes.iter().any(|note| matches!(note, Note::Images | Note::Everything)) {
            self.look_at_images().await?;
        }
        if notes.iter().any(|note| !matches!(note, Note::Images)) {
            self.look_at_containers(notes).await?;
        }
        let containers = self.seen.values().map(|seen| seen.container.clone()).collect();
        let view = EngineView {
            containers,
            tags: self.tags.clone(),
            layers: self.images.values().cloned().collect(),
        };
        Ok(Sighting {
            view,
            processes: self.seen.iter().filter_map(|(id, seen)| Some((id.clone(), seen.pid?))).collect(),
        })
    }

    async fn look_at_images(&mut self) -> Result<()> {
        let docker = &self.engine.docker;
        let mut listed = docker.list_images(None::<ListImagesOptions>).await.map_err(plain)?;
        // That store keeps a pulled layer under its packed digest, and hides an image that is loaded without it.
        if self.engine.info.has_containerd_store {
            listed.retain(|image| image.repo_tags.iter().any(|tag| tag.starts_with(TAG_PREFIX)));
        }
        self.images.retain(|id, _| listed.iter().any(|image| image.id == *id));
        for image in &listed {
            if !self.images.contains_key(&image.id) {
                let layers = found(docker.inspect_image(&image.id, None::<InspectImageOptions>).await)?
                    .and_then(|image| image.root_fs?.layers);
                self.images.insert(
                    image.id.clone(),
                    layers.iter().flatten().map_while(|layer| layer.parse().ok()).collect(),
                );
            }
        }
        self.tags = listed
            .into_iter()
            .flat_map(|image| image.repo_tags)
            .filter(|tag| tag.starts_with(TAG_PREFIX))
            .collect();
        Ok(())
    }

    async fn look_at_containers(&mut self, notes: &[Note]) -> Result<()> {
        let ours = HashMap::from([("label", vec![format!("{SITE_LABEL}={}", self.engine.site)])]);
        let listed = self
            .engine
            .docker
            .list_containers(Some(ListContainersOptionsBuilder::new().all(true).filters(&ours).build()));
        let ids: BTreeSet<ContainerId> =
            listed.await.map_err(plain)?.into_iter().filter_map(|it| it.id?.parse().ok()).collect();
        self.seen.retain(|id, _| ids.contains(id));
        // A gateway cannot reach containers through its own macvlan or ipvlan networks.
        let networks = self.engine.docker.list_networks(None).await.map_err(plain)?.into_iter();
        let unreachable =
            networks.filter(|it| it.driver.as_ref().is_some_and(|driver| driver.ends_with("vlan")));
        let unreachable = unreachable.filter_map(|network| network.name).collect();
        for id in ids {
            let is_noted = |note: &Note| {
                matches!(note, Note::Everything) || matches!(note, Note::Container(noted) if *noted == id)
            };
            if self.seen.contains_key(&id) && !notes.iter().any(is_noted) {
                continue;
            }
            let before = self.seen.remove(&id);
            let inspected = found(self.engine.docker.inspect_container(id.as_str(), None).await)?;
            let Some(inspected) = inspected else { continue };
            let last_words = self.engine.last_words(&inspected).await;
            let Some(mut now) = read(inspected, &unreachable) else { continue };
            now.container.last_words = last_words;
            if let Some(mut before) =
                before.filter(|before| before.container.run == now.container.run && now.pid.is_some())
            {
                (now.container.listening, now.probe) = (before.container.listening, before.probe.take());
            }
            self.seen.insert(id, now);
        }
        let addresses: BTreeMap<_, _> =
            self.seen.iter().map(|(id, seen)| (id.to_string(), seen.container.address)).collect();
        for seen in self.seen.values_mut() {
            let container = &mut seen.container;
            if let Some(host) = &seen.guest_of {
                container.address = addresses.get(host).copied().flatten();
            }
            if seen.pid.is_none() || seen.probe.is_some() {
                continue;
            }
            if container.health.is_some() {
                if self.engine.needs_health_timer() {
                    let interval = seen.health_interval.unwrap_or(HEALTH_INTERVAL);
                    let timer = self.engine.clone().time_health_checks(container.id.to_string(), interval);
                    seen.probe = Some(self.probes.spawn(timer));
                }
            } else if let Some(address) = container.address.filter(|_| !container.badge.probed.is_empty()) {
                let (proof, ports) = ((container.id.clone(), container.run), container.badge.probed.clone());
                seen.probe = Some(self.probes.spawn(async move {
                    await_open_port(address, ports).await;
                    proof
                }));
            }
        }
        Ok(())
    }
}

async fn await_open_port(address: IpAddr, ports: BTreeSet<u16>) {
    let mut pause = FIRST_PROBE;
    loop {
        for port in &ports {
            if let Ok(Ok(_)) = timeout(Duration::from_millis(500), TcpStream::connect((address, *port))).await
            {
                return;
            }
        }
        sleep(pause).await;
        pause = SLOWEST_PROBE.min(pause.mul_f32(1.1));
    }
}

/// `None` if it has no badge of ours.
fn read(inspected: ContainerInspectResponse, unreachable: &BTreeSet<String>) -> Option<Seen> {
    let config = inspected.config?;
    let nanos = config.healthcheck.and_then(|check| u64::try_from(check.interval?).ok());
    let health_interval = nanos.filter(|nanos| *nanos > 0).map(Duration::from_nanos);
    let badge = serde_json::from_str(config.labels?.get(BADGE_LABEL)?).ok()?;
    let (state, mode) = (inspected.state?, inspected.host_config?.network_mode.unwrap_or_default());
    let code = state.exit_code.unwrap_or_default();
    let status = match state.status? {
        Status::CREATED => State::Created,
        // Whoever paused it means it to stay as it is. One that Podman is stopping still holds its ports.
        Status::RUNNING | Status::PAUSED | Status::STOPPING => State::Running,
        Status::RESTARTING => State::Restarting(code),
        _ => State::Exited(code),
    };
    let networks = inspected.network_settings.and_then(|it| it.networks).into_iter().flatten();
    let networks: BTreeMap<_, _> = networks.filter(|(name, _)| !unreachable.contains(name)).collect();
    let candidates = networks.get(&mode).into_iter().chain(networks.values());
    let mut addresses = candidates.filter_map(|endpoint| endpoint.ip_address.as_ref()?.parse().ok());
    let address = if mode == "host" { Some(Ipv4Addr::LOCALHOST.into()) } else { addresses.next() };
    let container = Container {
        id: inspected.id?.parse().ok()?,
        name: inspected.name?.trim_start_matches('/').into(),
        badge,
        state: status,
        run: Digest::of(state.started_at.unwrap_or_default().as_bytes()).prefix(),
        health: match state.health.and_then(|health| health.status) {
            Some(HealthStatusEnum::STARTING) => Some(Health::Starting),
            Some(HealthStatusEnum::HEALTHY) => Some(Health::Healthy),
            Some(HealthStatusEnum::UNHEALTHY) => Some(Health::Unhealthy),
            _ => None,
        },
        address,
        listening: false,
        unlocked: false,
        last_words: String::new(),
    };
    let pid = state.pid.filter(|_| status == State::Running);
    let guest_of = mode.strip_prefix("container:").map(Into::into);
    Some(Seen { container, pid, guest_of, health_interval, probe: None })
}
