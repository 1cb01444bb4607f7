//! The archive that a gateway's engine loads.
//!
//! It is an OCI layout, which Podman and Docker's containerd store read, with the `manifest.json` of Docker's
//! classic store. In this form all three accept that layers they already hold are left out.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;

use covey_shared::digest::Digest;
use covey_shared::spec::{Blob, Image, Layer};
use serde_json::{Value, json};

use crate::layer::{CHUNK, blob_of, measure, unpack};
use crate::{Error, Result, Store};

/// Under OCI's media types, Podman drops an image's `HEALTHCHECK`.
const MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";

/// Writes `image`, tagged `image.tag()`, without its first `present` layers. It blocks.
///
/// Nothing is written until every blob has been verified; [`Error::bad_blob`] names one that failed.
/// Layers are unpacked twice, since a temporary copy would wear the disk.
pub fn write_archive(store: &Store, image: &Image, present: usize, out: impl Write) -> Result<()> {
    let digest = image.config.digest;
    let config = fs::read(stored(store, digest)?).map_err(|error| damaged(digest, error))?;
    if Digest::of(&config) != digest {
        return Err(damaged(digest, "its bytes have another digest"));
    }
    let mut tars = BTreeMap::new();
    for layer in image.layers.iter().skip(present) {
        if !tars.contains_key(&layer.diff_id) {
            let verified = verify(store, layer)?;
            tars.insert(verified.0.digest, verified);
        }
    }
    write(image, &config, &tars, out).map_err(Error::Archive)
}

fn stored(store: &Store, digest: Digest) -> Result<PathBuf> {
    store.path(&digest).ok_or(Error::MissingBlob(digest))
}

fn damaged(digest: Digest, why: impl ToString) -> Error {
    Error::BadBlob { digest, why: why.to_string() }
}

/// The layer's tar, and the file that it is packed in.
fn verify(store: &Store, layer: &Layer) -> Result<(Blob, PathBuf)> {
    let digest = store.name_of(layer);
    let path = stored(store, digest)?;
    let tar = unpack(&path).and_then(|(_, tar)| measure(tar)).map_err(|error| damaged(digest, error))?;
    if tar.digest != layer.diff_id {
        return Err(damaged(digest, format!("it unpacks to {}, not {}", tar.digest, layer.diff_id)));
    }
    Ok((tar, path))
}

fn write(
    image: &Image,
    config: &[u8],
    tars: &BTreeMap<Digest, (Blob, PathBuf)>,
    out: impl Write,
) -> io::Result<()> {
    // The unpacked size of a layer that is left out is unknown. Engines find such a layer by its digest.
    let layers = image.layers.iter().map(|layer| {
        let size = tars.get(&layer.diff_id).map_or(layer.blob.size, |(tar, _)| tar.size);
        descriptor("application/vnd.docker.image.rootfs.diff.tar", Blob { digest: layer.diff_id, size })
    });
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": descriptor("application/vnd.docker.container.image.v1+json", blob_of(config)),
        "layers": layers.collect::<Vec<_>>(),
    });
    let manifest = manifest.to_string().into_bytes();
    let tag = image.tag();
    let mut entry = descriptor(MANIFEST, blob_of(&manifest));
    entry["annotations"] =
        json!({ "io.containerd.image.name": tag, "org.opencontainers.image.ref.name": tag });
    let paths: Vec<_> = image.layers.iter().map(|layer| blob_path(layer.diff_id)).collect();
    let classic = json!([{ "Config": blob_path(image.config.digest), "RepoTags": [tag], "Layers": paths }]);

    let mut archive = tar::Builder::new(BufWriter::with_capacity(CHUNK, out));
    for (tar, path) in tars.values() {
        append(&mut archive, &blob_path(tar.digest), tar.size.0, unpack(path)?.1)?;
    }
    for (path, bytes) in [
        (blob_path(image.config.digest), config),
        (blob_path(Digest::of(&manifest)), &manifest),
        ("oci-layout".into(), br#"{"imageLayoutVersion":"1.0.0"}"#),
        ("index.json".into(), json!({ "schemaVersion": 2, "manifests": [entry] }).to_string().as_bytes()),
        ("manifest.json".into(), classic.to_string().as_bytes()),
    ] {
        append(&mut archive, &path, bytes.len() as u64, bytes)?;
    }
    archive.into_inner()?.flush()
}

fn descriptor(media_type: &str, blob: Blob) -> Value {
    json!({ "mediaType": media_type, "digest": blob.digest, "size": blob.size })
}

fn blob_path(digest: Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}

fn append(archive: &mut tar::Builder<impl Write>, path: &str, size: u64, data: impl Read) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::Regular);
    header.set_mode(0o644);
    header.set_size(size);
    archive.append_data(&mut header, path, data.take(size))
}
