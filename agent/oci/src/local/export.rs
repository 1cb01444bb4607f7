//! From `docker save` to gzip blobs in the store.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use covey_shared::digest::Digest;
use covey_shared::spec::{Compression, Image, Layer, Origin};
use flate2::read::GzEncoder;
use serde::Deserialize;
use tokio_util::io::SyncIoBridge;

use super::{docker, succeeded};
use crate::config::{Config, DOCUMENT_LIMIT};
use crate::error::blocking;
use crate::layer::{CHUNK, blob_of, measure, unpack};
use crate::{Error, Resolved, Result, Store};

/// Puts the config and layers of the engine's image `id` in the store. What is there already is not saved
/// or compressed again.
pub async fn export(store: &Store, id: &Digest, name: &str) -> Result<Resolved> {
    if let Some(resolved) = recall(store, id, name) {
        return Ok(resolved);
    }
    let mut command = docker("save");
    command.arg(id.to_string()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(Error::NoDocker)?;
    let archive = child.stdout.take().ok_or_else(|| Error::NoDocker(io::ErrorKind::BrokenPipe.into()))?;
    let (archive, into, owned_name) = (SyncIoBridge::new(archive), store.clone(), name.to_owned());
    let read = blocking(store.dir(), move || read_archive(&into, &owned_name, archive));
    let (resolved, output) = tokio::join!(read, child.wait_with_output());
    // When our disk fails, Docker only sees its pipe close.
    if !matches!(resolved, Err(Error::File { .. })) {
        succeeded("save", output.map_err(Error::NoDocker)?)?;
    }
    let resolved = resolved?;
    store.remember(id, resolved.image.config)?;
    Ok(resolved)
}

fn recall(store: &Store, id: &Digest, name: &str) -> Option<Resolved> {
    let blob = store.recall(id)?;
    let config = fs::read(store.path(&blob.digest)?).ok().filter(|config| blob_of(config) == blob)?;
    assemble(store, name, config, &BTreeMap::new()).ok()
}

/// Puts the image in a `docker save` archive, classic or OCI, in the store. It blocks.
pub fn read_archive(store: &Store, name: &str, archive: impl Read) -> Result<Resolved> {
    #[derive(Deserialize)]
    struct Listed {
        #[serde(rename = "Config")]
        config: PathBuf,
    }

    let scratch = store.scratch()?;
    let files = spool(store, name, archive, scratch.path())?;
    let document = |path: &Path| {
        let missing =
            || Error::bad_image(name, format!("its saved archive has no usable {}", path.display()));
        let copy = files.small.get(path).ok_or_else(missing)?;
        fs::read(copy).map_err(Error::at(copy))
    };
    let listed = serde_json::from_slice::<[Listed; 1]>(&document(Path::new("manifest.json"))?);
    let [listed] = listed.map_err(|error| {
        Error::bad_image(name, format!("its saved archive must list one image ({error})"))
    })?;
    let resolved = assemble(store, name, document(&listed.config)?, &files.by_diff_id)?;
    store.insert(&resolved.config[..])?;
    Ok(resolved)
}

/// Copies of an archive's files, since only its last ones say what the others are.
#[derive(Default)]
struct Files {
    /// By path in the archive.
    small: BTreeMap<PathBuf, PathBuf>,
    /// Finding layers by content makes the links between duplicates irrelevant.
    by_diff_id: BTreeMap<Digest, PathBuf>,
}

fn spool(store: &Store, name: &str, archive: impl Read, dir: &Path) -> Result<Files> {
    let unreadable = |error| Error::bad_image(name, format!("its saved archive is unreadable ({error})"));
    let mut files = Files::default();
    let mut archive = tar::Archive::new(BufReader::with_capacity(CHUNK, archive));
    for (number, entry) in archive.entries().map_err(unreadable)?.enumerate() {
        let mut entry = entry.map_err(unreadable)?;
        if !entry.header().entry_type().is_file() {
            continue;
        }
        let copy = dir.join(number.to_string());
        let size = File::create(&copy)
            .and_then(|mut file| io::copy(&mut entry, &mut file))
            .map_err(Error::at(&copy))?;
        let diff_id = unpack(&copy).and_then(|(_, tar)| measure(tar)).map_err(unreadable)?.digest;
        if size <= DOCUMENT_LIMIT {
            let path = entry.path().map_err(unreadable)?;
            files.small.insert(path.strip_prefix(".").unwrap_or(&path).into(), copy.clone());
        } else if store.recall(&diff_id).is_some() {
            fs::remove_file(&copy).map_err(Error::at(&copy))?;
            continue;
        }
        files.by_diff_id.insert(diff_id, copy);
    }
    // Docker fails if its pipe closes before the padding is out.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(unreadable)?;
    Ok(files)
}

fn assemble(
    store: &Store,
    name: &str,
    config: Vec<u8>,
    saved: &BTreeMap<Digest, PathBuf>,
) -> Result<Resolved> {
    let mut layers = Vec::new();
    for &diff_id in Config::parse(name, &config)?.diff_ids() {
        let blob = match (store.recall(&diff_id), saved.get(&diff_id)) {
            (Some(blob), _) => blob,
            (None, Some(path)) => {
                let blob = store.insert(gzip(path).map_err(Error::at(path))?)?;
                store.remember(&diff_id, blob)?;
                blob
            }
            (None, None) => {
                let why = format!(
                    "the engine saved it without layer {diff_id}; remove it, then build or pull it again"
                );
                return Err(Error::bad_image(name, why));
            }
        };
        layers.push(Layer { blob, compression: Compression::Gzip, diff_id });
    }
    let image = Image { name: name.into(), origin: Origin::Operator, config: blob_of(&config), layers };
    Ok(Resolved { image, config })
}

/// A layer that is gzip already keeps its digest, under which gateways may hold it.
fn gzip(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(match unpack(path)? {
        (Compression::Gzip, _) => Box::new(File::open(path)?),
        (_, tar) => Box::new(GzEncoder::new(tar, flate2::Compression::default())),
    })
}
