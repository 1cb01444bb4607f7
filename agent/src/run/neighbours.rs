//! What gateways do for each other over their own port.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use covey_shared::names::ProjectName;
use covey_shared::pods::Pod;
use covey_shared::routes::Neighbour;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{Drivers, Signal};
use crate::files::{Place, cargo};
use crate::peers::Purpose;

pub async fn serve(drivers: Arc<Drivers>, listener: TcpListener) {
    loop {
        let Ok((socket, from)) = listener.accept().await else {
            // Out of file descriptors.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let drivers = drivers.clone();
        tokio::spawn(async move {
            if let Err(error) = answer(&drivers, socket).await {
                tracing::debug!("a call from {from} failed: {error:#}");
            }
        });
    }
}

/// Only a whole answer is closed in good order, so the caller can tell when one was cut short.
async fn answer(drivers: &Drivers, socket: TcpStream) -> Result<()> {
    let accepted = drivers.peers.accept(socket, |caller| drivers.members.borrow().contains(caller));
    let (asker, purpose, mut stream) = Box::pin(accepted).await?;
    match purpose {
        Purpose::Proxy => {
            drivers.proxy.serve_neighbour(Box::new(stream)).await;
            return Ok(());
        }
        Purpose::Blob { digest, offset } => {
            let mut blob = StreamReader::new(drivers.store.read(digest, offset).await?);
            tokio::io::copy_buf(&mut blob, &mut stream).await?;
        }
        Purpose::Data { project, number, place } => {
            let (answer, pods) = oneshot::channel();
            drivers
                .signals
                .send(Signal::Cargo { project: project.clone(), number, asker, answer })
                .await
                .ok();
            pods.await?
                .filter(|pods| cargo::places(pods).contains(&place))
                .context("no move gives it that data")?;
            let (source, mut out) = (folder(drivers, &project, &place).await?, SyncIoBridge::new(stream));
            let packed =
                spawn_blocking(move || cargo::pack(source.as_deref(), &mut out).map(|()| out.into_inner()));
            stream = packed
                .await?
                .inspect_err(|error| tracing::warn!("{project}: cannot hand over {place:?}: {error:#}"))?;
        }
    }
    Ok(stream.shutdown().await?)
}

async fn folder(drivers: &Drivers, project: &ProjectName, place: &Place) -> Result<Option<PathBuf>> {
    match place {
        Place::Volume(name) => drivers.engine()?.volume_folder(name).await,
        Place::Shipped(path) => drivers.files.shipped_within(project, path).map(Some),
    }
}

pub async fn copy_data(
    drivers: &Drivers,
    project: &ProjectName,
    pods: &[Pod],
    from: Neighbour,
    number: u64,
) -> Result<()> {
    for place in cargo::places(pods) {
        if let (Place::Volume(name), Some(pod)) = (&place, pods.first()) {
            drivers.engine()?.ensure_volume(name, pod).await?;
        }
        let Some(target) = folder(drivers, project, &place).await? else { continue };
        let stream =
            drivers.peers.open(from, &Purpose::Data { project: project.clone(), number, place }).await?;
        let archive = SyncIoBridge::new(stream);
        spawn_blocking(move || cargo::unpack(archive, &target, number)).await??;
    }
    Ok(())
}
