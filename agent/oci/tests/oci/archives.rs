//! Archives to and from engines, with no engine.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use covey_oci::{read_archive, write_archive};
use covey_shared::digest::Digest;
use covey_shared::spec::Compression;
use serde_json::json;

use crate::fails;
use crate::images::{blob, config, new_store, noise, pack, stored_image, tar_of};

const LISTING: &[u8] = br#"[{"Config": "config.json"}]"#;

#[test]
fn a_damaged_or_missing_layer_is_named_before_anything_is_written() {
    let (_dir, store) = new_store();
    let tar = tar_of(&[("file", &noise(5000))]);
    let image = stored_image(&store, "amd64", &[(b"base", Compression::None), (&tar, Compression::Gzip)]);
    let digest = image.layers[1].blob.digest;
    let mut out = Vec::new();
    for damage in
        [pack(b"other", Compression::Gzip), pack(&tar, Compression::Gzip)[..900].to_vec(), Vec::new()]
    {
        fs::write(store.path(&digest).unwrap(), damage).unwrap();
        assert_eq!(fails(write_archive(&store, &image, 0, &mut out), "is damaged").bad_blob(), Some(digest));
    }
    store.remove(&digest).unwrap();
    assert_eq!(
        fails(write_archive(&store, &image, 1, &mut out), "not in the store").bad_blob(),
        Some(digest)
    );
    assert!(out.is_empty());
}

#[test]
fn an_oci_archive_is_read_back() {
    let ((_dir, store), (_other_dir, other)) = (new_store(), new_store());
    let image = stored_image(&store, "arm64", &[(b"one", Compression::Zstd), (b"two", Compression::Gzip)]);
    let mut archive = Vec::new();
    write_archive(&store, &image, 0, &mut archive).unwrap();
    let read = read_archive(&other, "app", &archive[..]).unwrap().image;
    assert_eq!((read.config, other.blobs().len()), (image.config, 3));
    let mut text = String::new();
    let file = fs::File::open(other.path(&read.layers[0].blob.digest).unwrap()).unwrap();
    flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap();
    assert_eq!(text, "one");
}

#[test]
fn saved_layers_become_gzip_once() {
    let (dir, store) = new_store();
    let config = config("amd64", &[b"plain", b"gzip", b"zstd", b"plain"]);
    let (gzip, zstd) = (pack(b"gzip", Compression::Gzip), pack(b"zstd", Compression::Zstd));
    let files = [
        ("config.json", &config[..]),
        ("manifest.json", LISTING),
        ("a", b"plain"),
        ("b", &gzip),
        ("c", &zstd),
    ];
    let first = read_archive(&store, "app", &tar_of(&files)[..]).unwrap();
    let layers = &first.image.layers;
    assert_eq!((layers[1].blob, &layers[0]), (blob(&gzip), &layers[3]));
    assert!(fs::read(store.path(&layers[2].blob.digest).unwrap()).unwrap().starts_with(&[0x1f, 0x8b]));

    let inode = || fs::metadata(store.path(&layers[0].blob.digest).unwrap()).unwrap().ino();
    let before = inode();
    assert_eq!(read_archive(&store, "app", &tar_of(&files)[..]).unwrap(), first);
    assert_eq!(inode(), before);
    store.retain(&[].into()).unwrap();
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    assert_eq!(read_archive(&store, "app", &tar_of(&files)[..]).unwrap(), first);
}

#[test]
fn an_incomplete_saved_archive_is_refused() {
    let (_dir, store) = new_store();
    let config = config("amd64", &[b"layer"]);
    let archive = tar_of(&[("config.json", &config), ("manifest.json", LISTING)]);
    fails(read_archive(&store, "app", &archive[..]), &format!("without layer {}", Digest::of(b"layer")));
    fails(read_archive(&store, "app", &archive[..1024]), "no usable manifest.json");
    fails(
        read_archive(&store, "app", &tar_of(&[("manifest.json", json!([]).to_string().as_bytes())])[..]),
        "one image",
    );
    assert!(store.blobs().is_empty());
}
