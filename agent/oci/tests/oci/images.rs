//! Small images made in memory.

use std::io::Write;

use covey_oci::Store;
use covey_shared::digest::Digest;
use covey_shared::spec::{Blob, Compression, Image, Layer, Origin, Platform};
use covey_shared::units::Bytes;
use serde_json::json;
use tempfile::TempDir;

pub fn blob(bytes: &[u8]) -> Blob {
    Blob { digest: Digest::of(bytes), size: Bytes(bytes.len() as u64) }
}

pub fn platform(text: &str) -> Platform {
    Platform(text.into())
}

pub fn new_store() -> (TempDir, Store) {
    let dir = TempDir::new().unwrap();
    let store = Store::open(dir.path()).unwrap();
    (dir, store)
}

/// Bytes that do not repeat, so that a wrong offset shows.
pub fn noise(length: usize) -> Vec<u8> {
    (0u32..).flat_map(|count| Digest::of(&count.to_le_bytes()).0).take(length).collect()
}

pub fn tar_of(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o755);
        tar.append_data(&mut header, path, *bytes).unwrap();
    }
    tar.into_inner().unwrap()
}

/// Compressed data comes in two members, as from parallel compressors.
pub fn pack(tar: &[u8], compression: Compression) -> Vec<u8> {
    let member = |part: &[u8]| match compression {
        Compression::None => part.to_vec(),
        Compression::Zstd => zstd::encode_all(part, 1).unwrap(),
        Compression::Gzip => {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(part).unwrap();
            gzip.finish().unwrap()
        }
    };
    tar.chunks(tar.len().div_ceil(2)).flat_map(member).collect()
}

pub fn config(platform: &str, tars: &[&[u8]]) -> Vec<u8> {
    let (architecture, variant) = platform.split_once('/').unwrap_or((platform, ""));
    let rootfs =
        json!({ "type": "layers", "diff_ids": tars.iter().map(|tar| Digest::of(tar)).collect::<Vec<_>>() });
    json!({ "os": "linux", "architecture": architecture, "variant": variant, "config": {}, "rootfs": rootfs })
        .to_string()
        .into_bytes()
}

pub fn stored_image(store: &Store, platform: &str, tars: &[(&[u8], Compression)]) -> Image {
    let layers = tars.iter().map(|&(tar, compression)| {
        let blob = store.insert(&pack(tar, compression)[..]).unwrap();
        Layer { blob, compression, diff_id: Digest::of(tar) }
    });
    let config = config(platform, &tars.iter().map(|(tar, _)| *tar).collect::<Vec<_>>());
    let config = store.insert(&config[..]).unwrap();
    Image { name: "oci-test".into(), origin: Origin::Operator, config, layers: layers.collect() }
}
