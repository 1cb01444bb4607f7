//! A folder of blobs, each named by its digest.
//!
//! `HEX` is a verified blob, `HEX.partial` is one that has not all arrived, and `HEX.alias` names the blob
//! that was made from something else with that digest.

mod follow;
mod receive;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use covey_shared::digest::Digest;
use covey_shared::spec::{Blob, Compression, Layer};
use covey_shared::units::Bytes;
use tempfile::TempDir;
use tokio::sync::{Notify, watch};

pub use receive::Receiver;

use crate::layer::{CHUNK, measure, unpack};
use crate::{Error, Result};

const PARTIAL: &str = ".partial";
const ALIAS: &str = ".alias";
const SCRATCH: &str = "scratch-";
/// A scratch folder this old was left by a process that died.
const SCRATCH_LIFE: Duration = Duration::from_secs(24 * 3600);

/// Cheap to clone.
#[derive(Clone)]
pub struct Store(Arc<Folder>);

struct Folder {
    dir: PathBuf,
    arrivals: Mutex<Arrivals>,
    /// Woken when an arrival begins or ends, or a blob is inserted.
    changed: Notify,
}

type Arrivals = BTreeMap<Digest, watch::Receiver<Progress>>;

/// How much of a blob can be read.
#[derive(Clone, Default)]
struct Progress {
    /// It stays readable when it is renamed or deleted.
    file: Option<Arc<File>>,
    written: u64,
    size: u64,
    verified: bool,
}

impl Store {
    pub fn open(dir: impl Into<PathBuf>) -> Result<Self> {
        let dir = dir.into();
        DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(Error::at(&dir))?;
        fs::set_permissions(&dir, Permissions::from_mode(0o700)).map_err(Error::at(&dir))?;
        Ok(Self(Arc::new(Folder { dir, arrivals: Mutex::default(), changed: Notify::new() })))
    }

    /// The complete blobs. A folder that cannot be read has none.
    pub fn blobs(&self) -> BTreeSet<Digest> {
        self.names().unwrap_or_default().iter().filter_map(|name| digest_named(name, "")).collect()
    }

    /// The complete blobs, with their sizes.
    pub fn sizes(&self) -> BTreeMap<Digest, Bytes> {
        let size = |digest: Digest| Some((digest, Bytes(fs::metadata(self.file(&digest, "")).ok()?.len())));
        self.blobs().into_iter().filter_map(size).collect()
    }

    /// A layer is held as it was pushed, or as the tar that a delta gave.
    pub(crate) fn name_of(&self, layer: &Layer) -> Digest {
        if self.path(&layer.diff_id).is_some() { layer.diff_id } else { layer.blob.digest }
    }

    /// A layer's tar, to be read in any order. A packed one is unpacked to a file with no name. It blocks.
    pub fn tar(&self, layer: &Layer) -> Result<File> {
        let digest = self.name_of(layer);
        let path = self.path(&digest).ok_or(Error::MissingBlob(digest))?;
        let open = || match unpack(&path)? {
            (Compression::None, _) => File::open(&path),
            (_, mut tar) => {
                let mut file = tempfile::tempfile_in(self.dir())?;
                io::copy(&mut BufReader::with_capacity(CHUNK, &mut tar), &mut file)?;
                file.rewind().map(|()| file)
            }
        };
        // Tars are seldom over four times their packed size.
        self.check_space(if digest == layer.diff_id {
            Bytes(0)
        } else {
            Bytes(layer.blob.size.0.saturating_mul(4))
        })?;
        open().map_err(Error::at(&path))
    }

    /// The file of a complete blob.
    pub fn path(&self, digest: &Digest) -> Option<PathBuf> {
        Some(self.file(digest, "")).filter(|path| path.is_file())
    }

    /// Stores all that `reader` gives. It blocks.
    pub fn insert(&self, reader: impl Read) -> Result<Blob> {
        let scratch = self.scratch()?;
        let path = scratch.path().join("blob");
        let write = || {
            let mut file = private_file(&path)?;
            io::copy(&mut BufReader::with_capacity(CHUNK, reader), &mut file)?;
            file.rewind()?;
            let blob = measure(&file)?;
            self.publish(&file, &path, &blob.digest)?;
            Ok(blob)
        };
        write().map_err(Error::at(self.dir()))
    }

    /// Removes every other blob, whole or partial, unless it is being received. It blocks.
    pub fn retain(&self, keep: &BTreeSet<Digest>) -> Result<()> {
        for name in self.names().map_err(Error::at(self.dir()))? {
            let path = self.dir().join(&name);
            if let Some(digest) = digest_named(&name, "").or_else(|| digest_named(&name, PARTIAL)) {
                if !keep.contains(&digest) {
                    self.remove(&digest)?;
                }
            } else if let Some(key) = digest_named(&name, ALIAS) {
                if self.recall(&key).is_none_or(|blob| !keep.contains(&blob.digest)) {
                    remove_file(&path)?;
                }
            } else if name.starts_with(SCRATCH) && age(&path).is_some_and(|age| age > SCRATCH_LIFE) {
                fs::remove_dir_all(&path).map_err(Error::at(&path))?;
            }
        }
        Ok(())
    }

    /// Removes a blob, and any partial copy that is not being received.
    pub fn remove(&self, digest: &Digest) -> Result<()> {
        remove_file(&self.file(digest, ""))?;
        let arrivals = self.arrivals();
        if arrivals.contains_key(digest) { Ok(()) } else { remove_file(&self.file(digest, PARTIAL)) }
    }

    /// Notes that `blob` was made from `key`. A torn note reads as none, so it needs no sync.
    pub(crate) fn remember(&self, key: &Digest, blob: Blob) -> Result<()> {
        let path = self.file(key, ALIAS);
        let write = |file: File| file.set_len(0).and_then(|()| Ok(serde_json::to_writer(&file, &blob)?));
        private_file(&path).and_then(write).map_err(Error::at(&path))
    }

    /// The blob made from `key`, if it is still here.
    pub(crate) fn recall(&self, key: &Digest) -> Option<Blob> {
        let blob: Blob = serde_json::from_slice(&fs::read(self.file(key, ALIAS)).ok()?).ok()?;
        self.holds(blob).then_some(blob)
    }

    /// A temporary folder on the store's disk.
    pub(crate) fn scratch(&self) -> Result<TempDir> {
        tempfile::Builder::new().prefix(SCRATCH).tempdir_in(self.dir()).map_err(Error::at(self.dir()))
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.0.dir
    }

    fn holds(&self, blob: Blob) -> bool {
        fs::metadata(self.file(&blob.digest, "")).is_ok_and(|file| file.len() == blob.size.0)
    }

    /// Names a verified file, in an order that survives a power cut.
    fn publish(&self, file: &File, path: &Path, digest: &Digest) -> io::Result<()> {
        file.sync_all()?;
        fs::rename(path, self.file(digest, ""))?;
        self.0.changed.notify_waiters();
        File::open(self.dir())?.sync_all()
    }

    fn file(&self, digest: &Digest, suffix: &str) -> PathBuf {
        self.dir().join(digest.hex() + suffix)
    }

    fn names(&self) -> io::Result<Vec<String>> {
        fs::read_dir(self.dir())?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn arrivals(&self) -> MutexGuard<'_, Arrivals> {
        self.0.arrivals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tries `attempt` after each change, until it gives something or `patience` runs out.
    async fn wait_for<T>(&self, patience: Duration, attempt: impl Fn() -> Option<T>) -> Option<T> {
        let watch = async {
            loop {
                let changed = self.0.changed.notified();
                match attempt() {
                    Some(found) => return found,
                    None => changed.await,
                }
            }
        };
        tokio::time::timeout(patience, watch).await.ok()
    }
}

fn digest_named(name: &str, suffix: &str) -> Option<Digest> {
    format!("sha256:{}", name.strip_suffix(suffix)?).parse().ok()
}

fn private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn remove_file(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::at(path)(error)),
        _ => Ok(()),
    }
}

fn age(path: &Path) -> Option<Duration> {
    fs::metadata(path).ok()?.modified().ok()?.elapsed().ok()
}
