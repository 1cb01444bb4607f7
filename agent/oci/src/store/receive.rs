//! Writing a blob as it arrives, across failed attempts and reboots.

use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::mem;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use covey_shared::digest::Hasher;
use covey_shared::spec::Blob;
use covey_shared::units::Bytes;
use tokio::sync::watch;

use super::{PARTIAL, Progress, Store, private_file, remove_file};
use crate::error::blocking;
use crate::layer::CHUNK;
use crate::{Error, Result};

/// Left free, so that the agent and the engine can still save their state.
const RESERVE: Bytes = Bytes::mib(32);
/// How long a dropped receiver's last write gets to reach the disk.
const HANDOVER: Duration = Duration::from_secs(1);

/// The one writer of a blob. Dropping it keeps what has arrived for the next attempt.
pub struct Receiver(Arc<Arrival>);

/// Disk work holds on to this, so a cancelled write never overlaps the next receiver's.
struct Arrival {
    store: Store,
    blob: Blob,
    path: PathBuf,
    progress: watch::Sender<Progress>,
    /// Its lock also orders the writes.
    hasher: Mutex<Hasher>,
}

impl Store {
    /// Starts or resumes a blob. If the store has it already, the receiver's offset is its size.
    pub async fn receive(&self, blob: Blob) -> Result<Receiver> {
        let arrival = self.wait_for(HANDOVER, || self.claim(blob)).await.ok_or(Error::Busy(blob.digest))?;
        let receiver = Receiver(Arc::new(arrival));
        receiver.on_disk(Arrival::open).await?;
        Ok(receiver)
    }

    fn claim(&self, blob: Blob) -> Option<Arrival> {
        let mut arrivals = self.arrivals();
        let Entry::Vacant(place) = arrivals.entry(blob.digest) else { return None };
        let progress = watch::Sender::new(Progress::default());
        place.insert(progress.subscribe());
        self.0.changed.notify_waiters();
        let path = self.file(&blob.digest, PARTIAL);
        Some(Arrival { store: self.clone(), blob, path, progress, hasher: Mutex::default() })
    }

    /// Counts what the open receivers have yet to write, too.
    pub(super) fn check_space(&self, more: Bytes) -> Result<()> {
        let disk = rustix::fs::statvfs(self.dir()).map_err(|error| Error::at(self.dir())(error.into()))?;
        let free = Bytes(disk.f_bavail.saturating_mul(disk.f_frsize));
        let left = |progress: &Progress| Bytes(progress.size) - Bytes(progress.written);
        let promised: Bytes = self.arrivals().values().map(|progress| left(&progress.borrow())).sum();
        let needed = more + promised + RESERVE;
        if needed > free { Err(Error::NoSpace { dir: self.dir().into(), needed, free }) } else { Ok(()) }
    }
}

impl Receiver {
    /// How many bytes are here, and so where the source should start.
    pub fn offset(&self) -> u64 {
        self.0.progress.borrow().written
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let bytes = bytes.to_vec();
        self.on_disk(move |arrival, hasher| arrival.append(hasher, &bytes)).await
    }

    /// Verifies the blob and makes it durable. Wrong bytes are deleted; too few are kept for another attempt.
    pub async fn finish(self) -> Result<()> {
        self.on_disk(Arrival::finish).await
    }

    async fn on_disk(
        &self,
        work: impl FnOnce(&Arrival, &mut Hasher) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let arrival = self.0.clone();
        let work = move || work(&arrival, &mut arrival.hasher.lock().unwrap_or_else(PoisonError::into_inner));
        blocking(&self.0.path, work).await
    }
}

impl Arrival {
    fn open(&self, hasher: &mut Hasher) -> Result<()> {
        let size = self.blob.size.0;
        if self.store.holds(self.blob) {
            let path = self.store.file(&self.blob.digest, "");
            self.progress.send_replace(Progress::complete(&path).map_err(Error::at(&path))?);
            return Ok(());
        }
        let mut kept = fs::metadata(&self.path).map_or(0, |file| file.len());
        if kept > size {
            remove_file(&self.path)?;
            kept = 0;
        }
        self.store.check_space(Bytes(size - kept))?;
        let file = private_file(&self.path).map_err(Error::at(&self.path))?;
        let written =
            io::copy(&mut BufReader::with_capacity(CHUNK, &file), hasher).map_err(Error::at(&self.path))?;
        self.progress.send_replace(Progress { file: Some(Arc::new(file)), written, size, verified: false });
        Ok(())
    }

    fn append(&self, hasher: &mut Hasher, bytes: &[u8]) -> Result<()> {
        let Progress { written, size, .. } = *self.progress.borrow();
        let end = written.saturating_add(bytes.len() as u64);
        if end > size {
            return Err(Error::TooLong { digest: self.blob.digest, size });
        }
        self.with_file(|file| file.write_all_at(bytes, written))?;
        hasher.update(bytes);
        self.progress.send_modify(|progress| progress.written = end);
        Ok(())
    }

    fn finish(&self, hasher: &mut Hasher) -> Result<()> {
        let Progress { written, size, verified, .. } = *self.progress.borrow();
        let expected = self.blob.digest;
        if verified {
            return Ok(());
        }
        if written < size {
            return Err(Error::Incomplete { digest: expected, received: written, size });
        }
        let actual = mem::take(hasher).finish();
        if actual != expected {
            remove_file(&self.path)?;
            return Err(Error::Mismatch { expected, actual });
        }
        // Followers need not wait for this disk's sync.
        self.progress.send_modify(|progress| progress.verified = true);
        self.with_file(|file| self.store.publish(file, &self.path, &expected))
    }

    fn with_file(&self, work: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        let file = self.progress.borrow().file.clone();
        file.ok_or(io::ErrorKind::NotFound.into()).and_then(|file| work(&file)).map_err(Error::at(&self.path))
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        self.store.arrivals().remove(&self.blob.digest);
        self.store.0.changed.notify_waiters();
    }
}
