//! Giving images to the engine, and taking them back.

use std::io;

use anyhow::Result;
use bollard::query_parameters::{ImportImageOptions, RemoveImageOptions};
use futures_util::TryStreamExt;
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;

use super::{Engine, SLOW, found, plain};

impl Engine {
    pub async fn load(&self, archive: impl AsyncRead + Send + 'static) -> Result<()> {
        let docker = self.docker.clone().with_timeout(SLOW);
        let options = ImportImageOptions { quiet: true, ..ImportImageOptions::default() };
        let chunks = ReaderStream::with_capacity(archive, 256 << 10);
        docker
            .import_image_stream::<_, io::Error>(options, chunks, None)
            .try_for_each(async |_| Ok(()))
            .await
            .map_err(plain)?;
        // The engine does not sync what it unpacks, and a power cut would leave it a broken image.
        Ok(tokio::task::spawn_blocking(rustix::fs::sync).await?)
    }

    pub async fn unload(&self, tag: &str) -> Result<()> {
        found(self.docker.remove_image(tag, None::<RemoveImageOptions>, None).await).map(drop)
    }
}
