//! Relative binds, configs and secrets.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::time::SystemTime;

use covey_project::Packed;
use covey_shared::digest::Digest;
use covey_shared::spec::{Blob, Content, Shipped};
use flate2::read::GzDecoder;

use crate::{Folder, assert_says};

fn shipped(packed: &Packed) -> Vec<&Shipped> {
    packed.spec.services.values().flat_map(|service| &service.container.shipped).collect()
}

fn content(packed: &Packed, blob: Blob) -> Vec<u8> {
    let bytes = fs::read(&packed.blobs.iter().find(|(other, _)| *other == blob).unwrap().1).unwrap();
    assert_eq!((Digest::of(&bytes), bytes.len() as u64), (blob.digest, blob.size.0));
    bytes
}

/// Each entry's name, with its text or the target of its link.
fn listing(packed: &Packed, shipped: &Shipped) -> Vec<String> {
    let bytes = content(packed, shipped.bundle.unwrap());
    let mut archive = tar::Archive::new(GzDecoder::new(&bytes[..]));
    let lines = archive.entries().unwrap().map(Result::unwrap).map(|mut entry| {
        let mut text =
            entry.link_name().unwrap().map(|to| format!("-> {}", to.display())).unwrap_or_default();
        entry.read_to_string(&mut text).unwrap();
        format!("{} {text}", entry.path().unwrap().display()).trim().to_owned()
    });
    lines.collect()
}

#[test]
fn a_bound_folder_is_packed_in_order_with_its_links_unfollowed() {
    let folder = Folder::app("volumes: ['./etc/app:/etc/app:ro,z']");
    let long = "é".repeat(80);
    folder.write("etc/app/b/run.sh", "run");
    folder.write(&format!("etc/app/{long}"), "long");
    folder.write("outside", "private");
    symlink("../../outside", folder.path("etc/app/a")).unwrap();
    let _socket = UnixListener::bind(folder.path("etc/app/socket")).unwrap();

    let packed = folder.pack();
    let bind = shipped(&packed)[0];
    assert_eq!((&*bind.path, &*bind.target, bind.options.join(",")), ("etc/app", "/etc/app", "ro,z".into()));
    assert_eq!(
        listing(&packed, bind),
        [
            "etc/app",
            "etc/app/a -> ../../outside",
            "etc/app/b",
            "etc/app/b/run.sh run",
            &format!("etc/app/{long} long")
        ]
    );
    assert_says(&folder.notes()[0], "sockets, pipes and devices");
}

#[test]
fn content_and_mode_are_a_change_and_time_is_not() {
    let folder = Folder::app("volumes: ['./app.conf:/app.conf']");
    let bundle = || shipped(&folder.pack())[0].bundle.unwrap();
    folder.write("app.conf", "one");
    let first = bundle();
    File::open(folder.path("app.conf")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(bundle(), first);
    folder.write("app.conf", "two");
    let second = bundle();
    assert_ne!(second, first);
    fs::set_permissions(folder.path("app.conf"), Permissions::from_mode(0o700)).unwrap();
    assert_ne!(bundle(), second);
}

#[test]
fn every_relative_source_gets_a_path_inside_the_projects_folder() {
    let folder =
        Folder::app("volumes: ['.:/a', '../common:/b', '${PWD}/www:/c', './absent:/d', '${WWW}:/e']");
    folder.write(".env", "WWW=./www");
    folder.write("www/index", "hello");
    folder.write("../common/ca", "ca");
    let packed = folder.pack();
    let binds = shipped(&packed);
    let paths = Vec::from_iter(binds.iter().map(|bind| &bind.path));
    assert_eq!(paths, [".", ".covey-parent/common", "www", "absent", "www"]);
    assert!(listing(&packed, binds[0]).contains(&"www/index hello".into()));
    assert_eq!(listing(&packed, binds[1]), [".covey-parent/common", ".covey-parent/common/ca ca"]);
    assert_eq!((binds[3].bundle, binds[4].bundle, packed.blobs.len()), (None, binds[2].bundle, 3));
}

#[test]
fn a_source_that_is_a_link_ships_what_it_points_to() {
    let folder = Folder::app("volumes: ['./current:/app']");
    folder.write("v2/main", "two");
    symlink("v2", folder.path("current")).unwrap();
    let packed = folder.pack();
    assert_eq!(listing(&packed, shipped(&packed)[0]), ["current", "current/main two"]);

    folder.write("compose.yaml", "services: {app: {image: app, volumes: ['./current:/app', '.:/all']}}");
    assert_says(&folder.refusal(), "through the link \"current\"");
}

#[test]
fn a_missing_source_is_refused_if_the_file_forbids_creating_it() {
    let folder =
        Folder::app("volumes: [{type: bind, source: ./x, target: /x, bind: {create_host_path: false}}]");
    assert_says(&folder.refusal(), "which cannot be read");
}

#[test]
fn secrets_inside_a_shipped_folder_are_pointed_out() {
    let folder = Folder::new(
        "services: {app: {image: app, volumes: ['.:/app'], secrets: [key]}}\nsecrets: {key: {file: tls/key}}",
    );
    folder.write("tls/key", "secret");
    folder.write(".env", "A=1");
    let note = |name| format!("app: \"{name}\" may hold secrets, and is shipped as an ordinary file");
    assert_eq!(folder.notes(), [note(".env"), note("tls/key")]);
}

#[test]
fn configs_and_secrets_become_files_and_no_secret_enters_the_spec() {
    let mut folder = Folder::new(
        "services:
  app:
    image: app
    user: '70:71'
    configs: [motd, {source: conf, target: /etc/app.conf, uid: '5', gid: '6', mode: 0440}]
    secrets: [token, {source: key, target: tls/key}]
configs: {motd: {content: 'costs $$5'}, conf: {file: app.conf}}
secrets: {token: {environment: TOKEN}, key: {file: key.pem}}",
    );
    folder.write("app.conf", "a=1");
    folder.write("key.pem", "sesame-key");
    folder.write(".env", "TOKEN=sesame-token");
    fs::set_permissions(folder.path("key.pem"), Permissions::from_mode(0o640)).unwrap();
    let owner = fs::metadata(folder.path("key.pem")).unwrap();

    let packed = folder.pack();
    let files = folder.service("app").container.files.into_iter().map(|file| {
        let bytes = match file.content {
            Content::Config(blob) => content(&packed, blob),
            Content::Secret(fingerprint) => packed.secrets[&fingerprint].clone(),
        };
        format!(
            "{} {}:{} {:o} {}",
            file.target,
            file.uid,
            file.gid,
            file.mode,
            String::from_utf8(bytes).unwrap()
        )
    });
    assert_eq!(
        Vec::from_iter(files),
        [
            "/etc/app.conf 5:6 440 a=1",
            "/motd 70:71 444 costs $5",
            &format!("/run/secrets/tls/key {}:{} 640 sesame-key", owner.uid(), owner.gid()),
            "/run/secrets/token 70:71 444 sesame-token",
        ]
    );
    assert!(!serde_json::to_string(&packed.spec).unwrap().contains("sesame"));
    assert_eq!(packed.blobs.len(), 2);
    folder.salt = [2; 32];
    assert!(folder.pack().secrets.keys().all(|fingerprint| !packed.secrets.contains_key(fingerprint)));
}

#[test]
fn a_bind_past_the_limit_of_bytes_is_refused() {
    let folder = Folder::app("volumes: ['./video:/video']");
    File::create(folder.path("video")).unwrap().set_len((1 << 30) + 1).unwrap();
    assert_says(&folder.refusal(), "past 50000 entries or 1.0 GiB");
}

#[test]
fn a_bind_past_the_limit_of_entries_is_refused() {
    let folder = Folder::app("volumes: ['./many:/many']");
    folder.write("many/seed", "");
    for index in 0..50_000 {
        fs::hard_link(folder.path("many/seed"), folder.path(&format!("many/{index}"))).unwrap();
    }
    assert_says(&folder.refusal(), "past 50000 entries or 1.0 GiB");
}

#[test]
fn configs_are_limited_one_by_one_and_secrets_together() {
    let folder = Folder::new("services: {app: {image: app, configs: [c]}}\nconfigs: {c: {file: c}}");
    File::create(folder.path("c")).unwrap().set_len((16 << 20) + 1).unwrap();
    assert_says(&folder.refusal(), "larger than the limit of 16.0 MiB");

    let folder =
        Folder::new("services: {app: {image: app, secrets: [a, b]}}\nsecrets: {a: {file: a}, b: {file: b}}");
    folder.write("a", vec![b'a'; 128 << 10]);
    folder.write("b", vec![b'b'; 128 << 10]);
    assert_eq!(folder.pack().secrets.len(), 2);
    folder.write("b", vec![b'b'; (128 << 10) + 1]);
    assert_says(&folder.refusal(), "past the limit of 256.0 KiB for secrets");
}
