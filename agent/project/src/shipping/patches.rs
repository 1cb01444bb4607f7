//! Packs a patchable file or folder.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use covey_shared::digest::Hasher;
use covey_shared::spec::{Compression, Layer};
use covey_shared::units::Bytes;
use flate2::read::GzDecoder;
use tempfile::TempPath;
use walkdir::WalkDir;

use super::binds::{Entry, MOST_BYTES, MOST_ENTRIES};
use super::{bundle, store};

/// The name of the file or folder in its tar.
pub const ITEM: &str = "item";

/// A gzipped tar. The same files give the same bytes.
pub fn pack_patch(source: &Path) -> io::Result<(Layer, TempPath)> {
    let (root, mut entries, mut bytes) = (fs::canonicalize(source)?, Vec::new(), Bytes(0));
    for found in WalkDir::new(&root) {
        let source = found?.into_path();
        let metadata = fs::symlink_metadata(&source)?;
        if !(metadata.is_file() || metadata.is_dir() || metadata.is_symlink()) {
            return Err(io::Error::other(format!("{source:?} is a socket, pipe or device")));
        }
        bytes = bytes + Bytes(metadata.len());
        if entries.len() >= MOST_ENTRIES || bytes > MOST_BYTES {
            return Err(io::Error::other(format!("it has more than {MOST_ENTRIES} entries or {MOST_BYTES}")));
        }
        let name = Path::new(ITEM).iter().chain(source.strip_prefix(&root).unwrap_or(&source)).collect();
        entries.push(Entry { name, source, metadata });
    }
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    let (blob, path) = store(|file| bundle::write(&entries, file))?;
    let mut hasher = Hasher::default();
    io::copy(&mut GzDecoder::new(File::open(&path)?), &mut hasher)?;
    Ok((Layer { blob, compression: Compression::Gzip, diff_id: hasher.finish() }, path))
}
