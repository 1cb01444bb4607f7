//! Brings blobs into the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use covey_oci::{Credential, Receiver, Store};
use covey_shared::digest::Digest;
use covey_shared::gateway::{Input, Supplier};
use covey_shared::images::Setback;
use covey_shared::spec::{Blob, Delta};
use covey_shared::units;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::{Drivers, Signal};
use crate::deltas;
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
}

impl Fetches {
    pub fn start(&mut self, drivers: Arc<Drivers>, blob: Blob, supplier: Supplier) {
        drivers
            .engine()
            .iter()
            .for_each(|engine| drivers.registries.allow_insecure(&engine.info.insecure_registries));
        let (keep, cancelled) = oneshot::channel();
        self.running.retain(|_, fetch| !fetch.is_closed());
        self.running.insert(blob.digest, keep);
        tokio::spawn(async move {
            let result = tokio::select! {
                result = fetch(&drivers, blob, &supplier) => result,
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
                        Supplier::Delta(_) => {
                            format!("cannot apply the delta for {}: {error:#}", blob.digest.short())
                        }
                        Supplier::Broker(_) => format!(
                            "cannot get {}, which only `covey deploy` may have: {error:#}",
                            blob.digest.short()
                        ),
                    },
                };
                match error.downcast_ref() {
                    Some(covey_oci::Error::Mismatch { .. }) => tracing::warn!("{}", setback.reason),
                    _ => tracing::debug!("{}", setback.reason),
                }
                setback
            });
            drivers.tell(Input::Fetched { blob: blob.digest, result }).await;
        });
    }

    pub fn cancel(&mut self, blob: Digest) {
        self.running.remove(&blob);
    }
}

async fn fetch(drivers: &Drivers, blob: Blob, supplier: &Supplier) -> Result<()> {
    let mut receiver = drivers.store.receive(blob).await?;
    while receiver.offset() < blob.size.0 {
        let before = receiver.offset();
        fetch_more(drivers, blob, supplier, &mut receiver).await?;
        ensure!(receiver.offset() > before, "it has no more than {before} of {} bytes", blob.size.0);
    }
    Ok(receiver.finish().await?)
}

async fn fetch_more(
    drivers: &Drivers,
    blob: Blob,
    supplier: &Supplier,
    receiver: &mut Receiver,
) -> Result<()> {
    let offset = receiver.offset();
    let chunks: BoxStream<Result<Bytes>> = match supplier {
        Supplier::Neighbour(from) => {
            let stream = drivers.peers.open(*from, &Purpose::Blob { digest: blob.digest, offset }).await?;
            ReaderStream::with_capacity(stream, CHUNK).err_into().boxed()
        }
        Supplier::Delta(delta) => rebuilt(drivers.store.clone(), delta.clone(), offset),
        Supplier::Broker(holder) => pieces::pull(drivers.link.clone(), *holder, blob, offset),
        Supplier::Registry { host, repository, credential } => {
            let credential: Option<Credential> =
                credential.clone().map(serde_json::from_value).transpose()?;
            let end = drivers.pace.as_ref().map_or(u64::MAX, |pace| offset.saturating_add(pace.slice()));
            drivers
                .registries
                .slice(host, repository, blob, offset..end, credential.as_ref())
                .await?
                .err_into()
                .boxed()
        }
    };
    // Whatever has piled up during a write goes into the next, since each is a trip to another thread.
    let pace =
        drivers.pace.as_ref().filter(|_| matches!(supplier, Supplier::Registry { .. } | Supplier::Broker(_)));
    let (mut chunks, mut reported) = (chunks.ready_chunks(if pace.is_some() { 1 } else { 16 }), None);
    // Unpacking a delta's bases can take long on a slow card, and always ends.
    let patience = if matches!(supplier, Supplier::Delta(_)) { Duration::MAX } else { STALL };
    while let Some(ready) =
        timeout(patience, chunks.next()).await.ok().context("nothing has come for a long time")?
    {
        let mut bytes = Vec::new();
        let read = ready.into_iter().try_for_each(|chunk| chunk.map(|chunk| bytes.extend_from_slice(&chunk)));
        receiver.write(&bytes).await?;
        if read.is_err() || reported.is_none_or(|then: Instant| then.elapsed() >= REPORT) {
            reported = Some(Instant::now());
            drivers.tell(Input::Advanced { blob: blob.digest, have: units::Bytes(receiver.offset()) }).await;
        }
        read?;
        if let Some(pace) = pace {
            pace.pay_for(bytes.len()).await;
        }
    }
    Ok(())
}

/// The tar, as it is rebuilt on another thread. That thread ends when the stream is dropped.
fn rebuilt(store: Store, delta: Delta, offset: u64) -> BoxStream<'static, Result<Bytes>> {
    let (reader, writer) = tokio::io::duplex(CHUNK);
    let writer = SyncIoBridge::new(writer);
    let rebuilding = spawn_blocking(move || deltas::rebuild(&store, &delta, offset, writer));
    let end = futures_util::stream::once(async { rebuilding.await?.map(|()| Bytes::new()) });
    ReaderStream::with_capacity(reader, CHUNK).err_into().chain(end).boxed()
}

/// Not on another thread, where the fetches of a later release could overtake it.
pub fn retain(drivers: &Drivers, keep: &BTreeSet<Digest>) {
    if let Err(error) = drivers.store.retain(&(keep | &drivers.jobs.pinned())) {
        tracing::warn!("{error}");
    }
    // `covey import` may have added some.
    let _ = drivers.signals.try_send(Signal::Inputs(vec![Input::Blobs(drivers.store.sizes())]));
}
