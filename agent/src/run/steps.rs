//! Carries out a step, which may take the engine, the proxy, the state folder and a neighbour.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use covey_shared::gateway::Input;
use covey_shared::names::{ContainerId, ProjectName};
use covey_shared::pods::{Pod, Step, Subject};
use covey_shared::spec::{Class, Storage};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use tokio::task::spawn_blocking;

use super::engine_watch::Errand;
use super::{Drivers, neighbours};
use crate::engine::{Engine, Note, Provisions};
use crate::files::{Files, patches, volume_name};

/// How long a replica that has left the routes gets to finish what it has.
const DRAIN: Duration = Duration::from_secs(10);

pub async fn take(drivers: Arc<Drivers>, project: ProjectName, step: Step) {
    let (subject, what) = (step.subject(), describe(&step));
    tracing::debug!("{project}: {what}");
    let is_elastic = match &step {
        Step::Start { pod, .. } => pod.service.class == Class::Elastic,
        Step::Stop(container) => drivers.guests.caps.borrow().contains_key(container),
        _ => false,
    };
    let work = carry_out(&drivers, &project, step);
    let result = if is_elastic { drivers.guests.with_cpu(work).await } else { work.await };
    let result = result.map_err(|error| format!("{error:#}"));
    if let Err(error) = &result {
        tracing::warn!("{project}: cannot {what}: {error}");
    }
    let look_at =
        if let Subject::Container(id) = &subject { Note::Container(id.clone()) } else { Note::List };
    let _ = drivers.errands.send(Errand { look_at, then: Input::Done { project, subject, result } }).await;
}

fn describe(step: &Step) -> String {
    match step {
        Step::Create { pod, .. } => format!("create {}", pod.name()),
        Step::Start { pod, .. } => format!("start {}", pod.name()),
        Step::Stop(id) => format!("stop container {id:.12}"),
        Step::Remove(id) => format!("remove container {id:.12}"),
        Step::Limit(id, cpu) => format!("limit container {id:.12} to {cpu}"),
        Step::Swap(pod) => format!("swap the patchable files of {}", pod.key.service),
        Step::Signal { container, signal, .. } => format!("send {signal} to container {container:.12}"),
        Step::Rename { container, name } => format!("name container {container:.12} {name}"),
        Step::Copy { from, .. } => format!("copy data from {}", from.address),
        Step::Tidy(_) => "remove unused networks and secrets".into(),
    }
}

async fn carry_out(drivers: &Arc<Drivers>, project: &ProjectName, step: Step) -> Result<()> {
    let (engine, files) = (drivers.engine()?, drivers.files.clone());
    match step {
        Step::Create { pod, name, badge } => {
            let named = pod.service.storage.iter().filter_map(|(storage, _)| match storage {
                Storage::Volume(name) => Some(name.clone()),
                _ => None,
            });
            let anonymous =
                pod.service.container.anonymous_volumes.iter().map(|volume| volume_name(&pod, volume));
            for volume in named.chain(anonymous).collect::<Vec<_>>() {
                engine.ensure_volume(&volume, &pod).await?;
            }
            // Podman makes a folder of each source that it misses, and does so at creation.
            install(drivers, &pod, Files::install_missing).await?;
            let provisions = Provisions {
                binds: files.binds(&pod),
                resolvers: join_networks(drivers, &engine, &pod).await?,
            };
            engine.create(&pod, &name, &badge, &provisions).await
        }
        Step::Start { container, pod } => {
            install(drivers, &pod, Files::install).await?;
            let resolvers = join_networks(drivers, &engine, &pod).await?;
            if let Some(links) = patches::links(&pod)? {
                engine.unpack_into(&container, links).await?;
            }
            engine.start(&container, &pod, !resolvers.is_empty()).await?;
            if !resolvers.is_empty() {
                // Podman may only now have made the bridge. A query that came sooner waits for ARP.
                for (network, _) in &pod.service.container.networks {
                    attach(drivers, &engine, network).await;
                }
            }
            tracing::info!("{project}: started {}", pod.name());
            Ok(())
        }
        Step::Stop(container) => {
            drivers.proxy.drain(&container, DRAIN).await;
            engine.stop(&container).await
        }
        Step::Remove(container) => engine.remove(&container).await,
        Step::Limit(container, cpu) => engine.limit(&container, cpu).await,
        Step::Swap(pod) => {
            let service = pod.key.service.clone();
            spawn_blocking(move || files.swap(&pod)).await??;
            tracing::info!("{project}: swapped the files of {service}");
            Ok(())
        }
        Step::Signal { container, signal, .. } => send(drivers, &container, &signal),
        Step::Rename { container, name } => engine.rename(&container, &name).await,
        Step::Copy { pods, from, number } => {
            neighbours::copy_data(drivers, project, &pods, from, number).await
        }
        Step::Tidy(pods) => {
            // A release that failed may have changed files under a container that never stopped.
            for pod in pods.iter().filter(|pod| pod.release.spec.services.contains_key(&pod.key.service)) {
                install(drivers, pod, Files::install).await?;
            }
            engine.tidy_networks(project, &pods).await?;
            let project = project.clone();
            spawn_blocking(move || files.tidy(&project, &pods)).await?
        }
    }
}

/// Not through the engine, whose `kill` switches the container's restart policy off, whatever the signal.
fn send(drivers: &Drivers, container: &ContainerId, signal: &str) -> Result<()> {
    let signal = match signal {
        "SIGUSR1" => Signal::USR1,
        "SIGUSR2" => Signal::USR2,
        _ => Signal::HUP,
    };
    let pid =
        drivers.processes.borrow().get(container).and_then(|pid| Pid::from_raw((*pid).try_into().ok()?));
    match pid.map(|pid| kill_process(pid, signal)) {
        None | Some(Ok(()) | Err(Errno::SRCH)) => Ok(()),
        Some(Err(error)) => Err(error).context("an agent must be root to signal a container"),
    }
}

pub(super) async fn install(
    drivers: &Drivers,
    pod: &Pod,
    how: fn(&Files, &Pod) -> Result<Vec<String>>,
) -> Result<()> {
    let (files, installed, project) = (drivers.files.clone(), pod.clone(), pod.release.project.clone());
    let paths = spawn_blocking(move || how(&files, &installed)).await??;
    if !paths.is_empty() {
        tracing::warn!("{project}: kept what a container wrote in place of the release's {paths:?}");
        drivers.tell(Input::Conflicts { project, paths }).await;
    }
    Ok(())
}

/// Returns the agent's resolvers on the pod's networks, if the project needs them.
pub(super) async fn join_networks(drivers: &Drivers, engine: &Engine, pod: &Pod) -> Result<Vec<Ipv4Addr>> {
    engine.ensure_networks(pod).await?;
    let mut resolvers = Vec::new();
    if pod.release.spec.has_spread_services() {
        for (network, _) in &pod.service.container.networks {
            resolvers.extend(attach(drivers, engine, network).await);
        }
    }
    Ok(resolvers)
}

async fn attach(drivers: &Drivers, engine: &Engine, network: &str) -> Option<Ipv4Addr> {
    let attach = async {
        let Some(bridge) = engine.bridge(network).await? else { return Ok(None) };
        if engine.has_yet_to_make(&bridge) {
            return Ok(Some(covey_proxy::dns_address(bridge.subnet)?));
        }
        Ok(Some(drivers.proxy.attach(network, &bridge)?))
    };
    let warn = |error: &anyhow::Error| {
        tracing::warn!("names on network {network} reach only this gateway's containers: {error:#}")
    };
    attach.await.inspect_err(warn).ok().flatten()
}

/// Keeps the agent on the networks that exist already, as after a restart of its own or of the engine.
pub async fn answer_for_names(drivers: Arc<Drivers>) {
    let (mut wanted, mut engines) = (drivers.networks.subscribe(), drivers.engine.subscribe());
    let mut before = BTreeSet::<String>::new();
    loop {
        let (networks, engine) = (wanted.borrow_and_update().clone(), engines.borrow_and_update().clone());
        before.difference(&networks).for_each(|network| drivers.proxy.detach(network));
        if let Some(engine) = engine {
            for network in &networks {
                attach(&drivers, &engine, network).await;
            }
        }
        before = networks;
        tokio::select! {
            _ = wanted.changed() => {}
            _ = engines.changed() => {}
        }
    }
}
