//! Images from the store into the engine, and out again.

use std::sync::Arc;

use covey_shared::gateway::Input;
use covey_shared::images::Setback;
use covey_shared::spec::Image;
use tokio::task::spawn_blocking;
use tokio_util::io::SyncIoBridge;

use super::Drivers;
use super::engine_watch::Errand;
use crate::engine::Note;

pub async fn load(drivers: Arc<Drivers>, image: Arc<Image>, present: usize, afresh: bool) {
    if afresh {
        unload(drivers.clone(), image.tag()).await;
    }
    let (reader, writer) = tokio::io::duplex(256 << 10);
    let (store, packed, writer) = (drivers.store.clone(), image.clone(), SyncIoBridge::new(writer));
    let writing = spawn_blocking(move || covey_oci::write_archive(&store, &packed, present, writer));
    let loaded = async { drivers.engine()?.load(reader).await }.await;
    let damaged = writing.await.ok().and_then(Result::err).and_then(|error| Some((error.bad_blob()?, error)));
    let result = match damaged {
        Some((blob, error)) => {
            let _ = drivers.store.remove(&blob);
            drivers.tell(Input::Blobs(drivers.store.sizes())).await;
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
