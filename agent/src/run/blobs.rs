//! Brings blobs into the store, and images from the store into the engine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use covey_oci::{Credential, Registries};
use covey_shared::digest::Digest;
use covey_shared::gateway::{Input, Supplier};
use covey_shared::images::Setback;
use covey_shared::spec::{Blob, Image};
use covey_shared::units;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::Drivers;
use super::engine_watch::Errand;
use crate::engine::Note;
use crate::mqtt::pieces;
use crate::peers::Purpose;

/// Longer than a registry is waited for, since a neighbour may be passing on a download.
const STALL: Duration = Duration::from_secs(90);
const REPORT: Duration = Duration::from_millis(250);
const CHUNK: usize = 256 << 10;

#[derive(Default)]
pub struct Fetches {
    /// Dropping one ends its fetch.
    running: BTreeMap<Digest, oneshot::Sender<()>>,
    /// Keeps connections and tokens while downloads run, with the insecure registries that it was made for.
    registries: Option<(Vec<String>, Registries)>,
}

impl Fetches {
    pub fn start(&mut self, drivers: Arc<Drivers>, blob: Blob, supplier: Supplier) {
        let mut insecure = drivers.settings.insecure_registries();
        insecure.extend(drivers.engine().iter().flat_map(|engine| engine.info.insecure_registries.clone()));
        let known = self.registries.take().filter(|(listed, _)| *listed == insecure);
        let (_, registries) = self
            .registries
            .insert(known.unwrap_or_else(|| (insecure.clone(), Registries::new(insecure))))
            .clone();
        let (keep, cancelled) = oneshot::channel();
        self.running.retain(|_, fetch| !fetch.is_closed());
        self.running.insert(blob.digest, keep);
        tokio::spawn(async move {
            let result = tokio::select! {
                result = fetch(&drivers, &registries, blob, &supplier) => result,
                _ = cancelled => Err(anyhow!("its source has gone")),
            };
            let result = result.map_err(|error| {
                let lasting = error.downcast_ref().is_some_and(covey_oci::Error::is_permanent);
                let setback = Setback {
                    lasting: lasting && matches!(supplier, Supplier::Registry { .. }),
                    reason: match supplier {
                        Supplier::Registry { .. } => format!("{error:#}"),
                        Supplier::Neighbour(from) => {
                            format!("cannot get {} from {}: {error:#}", blob.digest.short(), from.address)
                        }
                        Supplier::Broker(_) => format!(
                            "cannot get {}, which only `covey deploy` may have: {error:#}",
                            blob.digest.short()
                        ),
                    },
                };
                tracing::debug!("{}", setback.reason);
                setback
            });
            drivers.tell(Input::Fetched { blob: blob.digest, result }).await;
        });
    }

    pub fn cancel(&mut self, blob: Digest) {
        self.running.remove(&blob);
    }
}

async fn fetch(drivers: &Drivers, registries: &Registries, blob: Blob, supplier: &Supplier) -> Result<()> {
    let mut receiver = drivers.store.receive(blob).await?;
    let offset = receiver.offset();
    let chunks: BoxStream<Result<Bytes>> = match supplier {
        _ if offset == blob.size.0 => futures_util::stream::empty().boxed(),
        Supplier::Neighbour(from) => {
            let stream = drivers.peers.open(*from, &Purpose::Blob { digest: blob.digest, offset }).await?;
            ReaderStream::with_capacity(stream, CHUNK).err_into().boxed()
        }
        Supplier::Broker(holder) => pieces::pull(drivers.link.clone(), *holder, blob, offset),
        Supplier::Registry { host, repository, credential } => {
            let credential: Option<Credential> =
                credential.clone().map(serde_json::from_value).transpose()?;
            registries.blob(host, repository, blob, offset, credential.as_ref()).await?.err_into().boxed()
        }
    };
    // Whatever has piled up during a write goes into the next, since each is a trip to another thread.
    let (mut chunks, mut reported) = (chunks.ready_chunks(32), Instant::now());
    while let Some(ready) =
        timeout(STALL, chunks.next()).await.ok().context("nothing has come for a long time")?
    {
        let mut bytes = Vec::new();
        let read = ready.into_iter().try_for_each(|chunk| chunk.map(|chunk| bytes.extend_from_slice(&chunk)));
        receiver.write(&bytes).await?;
        if read.is_err() || reported.elapsed() >= REPORT {
            reported = Instant::now();
            drivers.tell(Input::Advanced { blob: blob.digest, have: units::Bytes(receiver.offset()) }).await;
        }
        read?;
    }
    Ok(receiver.finish().await?)
}

pub async fn load(drivers: Arc<Drivers>, image: Arc<Image>, present: usize) {
    let (reader, writer) = tokio::io::duplex(CHUNK);
    let (store, packed, writer) = (drivers.store.clone(), image.clone(), SyncIoBridge::new(writer));
    let writing = spawn_blocking(move || covey_oci::write_archive(&store, &packed, present, writer));
    let loaded = async { drivers.engine()?.load(reader).await }.await;
    if loaded.is_err() {
        // An engine with the containerd store keeps the tag of an image that it could not unpack.
        unload(drivers.clone(), image.tag()).await;
    }
    let damaged = writing.await.ok().and_then(Result::err).and_then(|error| Some((error.bad_blob()?, error)));
    let result = match damaged {
        Some((blob, error)) => {
            let _ = drivers.store.remove(&blob);
            drivers.tell(Input::Blobs(drivers.store.blobs())).await;
            Err(error.into())
        }
        None => loaded,
    };
    let result = result.map_err(|error| {
        let reason = format!("cannot load {}: {error:#}", image.name);
        tracing::warn!("{reason}");
        Setback { reason, lasting: drivers.engine().is_ok() }
    });
    let _ = drivers
        .errands
        .send(Errand { look_at: Note::Images, then: Input::Loaded { tag: image.tag(), result } })
        .await;
}

pub async fn unload(drivers: Arc<Drivers>, tag: String) {
    if let Err(error) = async { drivers.engine()?.unload(&tag).await }.await {
        tracing::debug!("image {tag} stays: {error:#}");
    }
}

/// Not on another thread, where the fetches of a later release could overtake it.
pub fn retain(drivers: &Drivers, keep: &BTreeSet<Digest>) {
    if let Err(error) = drivers.store.retain(keep) {
        tracing::warn!("{error}");
    }
}
