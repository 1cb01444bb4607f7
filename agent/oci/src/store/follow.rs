//! Reading a blob, also while it is still arriving.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use covey_shared::digest::Digest;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::watch;

use super::{Progress, Store};
use crate::layer::CHUNK;
use crate::{Error, Result};

/// A neighbour may ask a moment before this gateway starts its own download.
const HEAD_START: Duration = Duration::from_secs(3);

impl Store {
    /// The blob from `offset` on. The stream ends cleanly only once the whole blob has been verified, and
    /// with an error if its receiver gives up.
    pub async fn read(&self, digest: Digest, offset: u64) -> Result<BoxStream<'static, io::Result<Bytes>>> {
        let find = || {
            // In this order, since a blob gets its name before its arrival ends.
            let arriving = self.arrivals().get(&digest).cloned();
            arriving.map(Ok).or_else(|| {
                let path = self.path(&digest)?;
                Some(Progress::complete(&path).map(|all| watch::channel(all).1).map_err(Error::at(&path)))
            })
        };
        let progress = self.wait_for(HEAD_START, find).await.ok_or(Error::MissingBlob(digest))??;
        Ok(stream::try_unfold(Follower { digest, progress, offset }, Follower::next).boxed())
    }
}

impl Progress {
    pub(super) fn complete(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        Ok(Self { file: Some(Arc::new(file)), written: size, size, verified: true })
    }
}

struct Follower {
    digest: Digest,
    progress: watch::Receiver<Progress>,
    offset: u64,
}

impl Follower {
    async fn next(mut self) -> io::Result<Option<(Bytes, Self)>> {
        let (digest, offset) = (self.digest, self.offset);
        let ready =
            self.progress.wait_for(|now| now.written > offset || now.verified).await.map(|now| now.clone());
        let Ok(Progress { file: Some(file), written, .. }) = ready else {
            return Err(io::Error::other(format!("blob {digest} stopped arriving")));
        };
        let past_the_end = || io::Error::other(format!("blob {digest} has only {written} bytes"));
        let length = written.checked_sub(offset).ok_or_else(past_the_end)?.min(CHUNK as u64);
        if length == 0 {
            return Ok(None);
        }
        let read = move || {
            let mut chunk = vec![0; length as usize];
            file.read_exact_at(&mut chunk, offset).map(|()| chunk)
        };
        let chunk = tokio::task::spawn_blocking(read).await??;
        self.offset += length;
        Ok(Some((chunk.into(), self)))
    }
}
