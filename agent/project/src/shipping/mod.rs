//! The operator's files that travel with a release.

mod attachments;
mod binds;
mod bundle;
mod patches;

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use covey_compose::Error;
use covey_shared::digest::Hasher;
use covey_shared::spec::{Blob, Layer};
use covey_shared::units::Bytes;
use tempfile::{NamedTempFile, TempPath};

use crate::model::Key;

pub use attachments::{Attachment, Kind};
pub use patches::{ITEM, pack_patch};

/// Binds are only surveyed as they are added, so that every limit is checked before any is packed.
#[derive(Default)]
pub struct Shipment {
    /// Keyed by the path below the project's folder on the gateway.
    binds: BTreeMap<String, binds::Survey>,
    bind_entries: usize,
    bind_bytes: Bytes,
    /// Keyed by the name in the Compose file.
    sources: BTreeMap<(Kind, String), attachments::Source>,
    secret_bytes: Bytes,
    secret_files: Vec<PathBuf>,
    blobs: BTreeMap<Blob, TempPath>,
}

type Bundles = BTreeMap<String, Blob>;

impl Shipment {
    /// Returns the bundle of each bind that has content, and the files of all blobs.
    pub fn pack(mut self, root: &Key) -> Result<(Bundles, Vec<(Blob, TempPath)>), Error> {
        self.check_binds(root)?;
        let mut bundles = Bundles::new();
        for (path, survey) in std::mem::take(&mut self.binds) {
            let blob = self.store(|file| bundle::write(&survey.entries, file));
            let failed =
                |error| Error { message: format!("{}: {error}", survey.failure.message), ..survey.failure };
            bundles.insert(path, blob.map_err(failed)?);
        }
        Ok((bundles, self.blobs.into_iter().collect()))
    }

    fn store(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Blob> {
        let (blob, path) = store(write)?;
        self.blobs.insert(blob, path);
        Ok(blob)
    }

    pub fn add_patchable(&mut self, key: &Key, source: &Path) -> Result<Layer, Error> {
        let (layer, path) = pack_patch(source).map_err(|error| {
            key.refuse(
                format_args!("binds {source:?}, which cannot be packed: {error}"),
                "a patchable path needs a first version",
            )
        })?;
        self.blobs.insert(layer.blob, path);
        Ok(layer)
    }
}

fn store(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<(Blob, TempPath)> {
    let mut writer = BufWriter::new(NamedTempFile::with_prefix("covey-")?);
    write(&mut writer)?;
    let mut file = writer.into_inner()?;
    file.rewind()?;
    let mut hasher = Hasher::default();
    let size = Bytes(io::copy(&mut file, &mut hasher)?);
    Ok((Blob { digest: hasher.finish(), size }, file.into_temp_path()))
}

/// Reads the regular file that `key` names.
pub fn read_file(key: &Key, path: &Path, limit: Bytes) -> Result<(Vec<u8>, Metadata), Error> {
    let unreadable = |error: io::Error| {
        key.refuse(
            format_args!("names {path:?}, which cannot be read: {error}"),
            "create the file or correct the path",
        )
    };
    // Opening a pipe would wait for ever.
    let metadata = fs::metadata(path).map_err(unreadable)?;
    if !metadata.is_file() {
        let help = "name a regular file, or bind the path in `volumes`";
        return Err(key.refuse(format_args!("names {path:?}, which is not a file"), help));
    }
    let mut bytes = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(limit.0 + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    if bytes.len() as u64 > limit.0 {
        let problem = format_args!("names {path:?}, which is larger than the limit of {limit}");
        return Err(key.refuse(problem, "make it smaller; a large file can travel as a relative bind"));
    }
    Ok((bytes, metadata))
}
