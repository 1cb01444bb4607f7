//! Layers whose bytes depend only on the files in them.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use tar::{EntryType, Header};

use super::{Blob, digest};
use crate::rig::{CommandExt, system_command};

/// The content of a layer, by absolute path. Folders above an entry are made as needed.
#[derive(Clone, Default)]
pub struct Files(BTreeMap<PathBuf, Entry>);

#[derive(Clone)]
enum Entry {
    File { mode: u32, content: Vec<u8> },
    Folder { mode: u32 },
    Symlink { target: PathBuf },
}

#[derive(Clone)]
pub struct Layer {
    pub(super) blob: Blob,
    pub(super) diff_id: String,
}

impl Files {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn file(self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.with(path, Entry::File { mode: 0o644, content: content.into() })
    }

    pub fn executable(self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.with(path, Entry::File { mode: 0o755, content: content.into() })
    }

    pub fn folder(self, path: &str, mode: u32) -> Self {
        self.with(path, Entry::Folder { mode })
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.with(path, Entry::Symlink { target: target.into() })
    }

    /// A dynamically linked program of this machine with its shared libraries, at the same paths.
    pub fn program(self, path: &str) -> Result<Self> {
        let libraries = system_command("ldd").arg(path).run()?;
        let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
        libraries.chain([path]).try_fold(self, |files, path| {
            Ok(files.executable(path, fs::read(path).with_context(|| format!("cannot read {path}"))?))
        })
    }

    fn with(mut self, path: &str, entry: Entry) -> Self {
        let path = Path::new(path.trim_start_matches('/'));
        for folder in path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
            self.0.entry(folder.into()).or_insert(Entry::Folder { mode: 0o755 });
        }
        self.0.insert(path.into(), entry);
        self
    }

    pub fn pack(&self) -> Result<Layer> {
        // Level 1 would grow incompressible data by a twentieth, as it only has fixed codes.
        self.pack_at(Compression::new(2))
    }

    /// Docker pushes at the default level.
    pub fn pack_at(&self, level: Compression) -> Result<Layer> {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, entry) in &self.0 {
            match entry {
                Entry::File { mode, content } => {
                    let mut header = header(EntryType::Regular, *mode, content.len());
                    archive.append_data(&mut header, path, content.as_slice())?;
                }
                Entry::Folder { mode } => {
                    archive.append_data(
                        &mut header(EntryType::Directory, *mode, 0),
                        path,
                        std::io::empty(),
                    )?;
                }
                Entry::Symlink { target } => {
                    archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?;
                }
            }
        }
        let archive = archive.into_inner()?;
        let mut gzip = GzEncoder::new(Vec::new(), level);
        gzip.write_all(&archive)?;
        let blob = Blob::new("application/vnd.oci.image.layer.v1.tar+gzip", gzip.finish()?);
        Ok(Layer { blob, diff_id: digest(&archive) })
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

/// Incompressible bytes, the same for the same seed.
pub fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

impl Layer {
    /// One file, `/noise`, of `size` incompressible bytes.
    pub fn incompressible(seed: u64, size: usize) -> Result<Self> {
        Files::new().file("/noise", noise(seed, size)).pack()
    }

    /// Its size in a registry.
    pub fn compressed_size(&self) -> usize {
        self.blob.bytes.len()
    }

    pub fn digest(&self) -> &str {
        &self.blob.digest
    }

    pub fn diff_id(&self) -> &str {
        &self.diff_id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_depends_on_its_files_and_not_on_their_order() -> Result<()> {
        let layer = Files::new().file("/a/b", "1").file("/c", "2").pack()?;
        assert_eq!(layer.digest(), Files::new().file("/c", "2").file("/a/b", "1").pack()?.digest());
        assert_ne!(layer.digest(), Files::new().file("/a/b", "1").file("/c", "3").pack()?.digest());
        Ok(())
    }

    #[test]
    fn noise_keeps_its_size_when_compressed() -> Result<()> {
        let size = Layer::incompressible(1, 1_000_000)?.compressed_size();
        assert!((1_000_000..1_002_000).contains(&size), "{size}");
        Ok(())
    }
}
