//! Against this machine's engine.

use std::fs::{self, File};
use std::process::Command;

use covey_oci::{Error, Store, build, build_arguments, export, inspect, parse_platform, write_archive};
use covey_shared::digest::Digest;
use covey_shared::spec::{Compression, Image, Origin, Platform};
use serde_json::json;
use tempfile::{NamedTempFile, TempDir};

use crate::images::{new_store, platform, stored_image, tar_of};
use crate::{fails, run, with_environment};

/// An image that is removed from the engine when the test ends.
struct Tag(String);

impl Tag {
    fn unique(dir: &TempDir) -> Self {
        Self(format!("covey-oci-test-{}", Digest::of(dir.path().to_str().unwrap().as_bytes()).short()))
    }

    fn cat(&self, file: &str) -> String {
        docker(&["run", "--rm", "--network=none", "--pull=never", &self.0, "/busybox", "cat", file])
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        Command::new("docker").args(["rmi", &self.0]).output().unwrap();
    }
}

fn docker(arguments: &[&str]) -> String {
    String::from_utf8(run(Command::new("docker").args(arguments))).unwrap().trim().into()
}

fn native() -> Platform {
    parse_platform(&docker(&["version", "--format={{.Server.Arch}}"])).unwrap()
}

fn load(store: &Store, image: &Image, present: usize) -> Tag {
    let archive = NamedTempFile::new().unwrap();
    write_archive(store, image, present, File::create(&archive).unwrap()).unwrap();
    docker(&["load", "--input", archive.path().to_str().unwrap()]);
    Tag(image.tag())
}

#[tokio::test]
async fn an_update_loads_without_present_layers_and_is_saved_with_its_duplicates() {
    let (dir, store) = new_store();
    let unique = Tag::unique(&dir).0.clone();
    let base = tar_of(&[("busybox", &fs::read("/bin/busybox").unwrap()), ("base", unique.as_bytes())]);
    let (one, two) = (tar_of(&[("version", b"1")]), tar_of(&[("version", b"2")]));
    let old = stored_image(&store, &native().0, &[(&base, Compression::Gzip), (&one, Compression::Zstd)]);
    let layers = [
        (&base[..], Compression::Gzip),
        (&two, Compression::None),
        (&one, Compression::Gzip),
        (&two, Compression::Zstd),
    ];
    let new = stored_image(&store, &native().0, &layers);
    let old_tag = load(&store, &old, 0);
    assert_eq!(old_tag.cat("/version"), "1");
    store.remove(&new.layers[0].blob.digest).unwrap();
    let new_tag = load(&store, &new, 1);
    assert_eq!([new_tag.cat("/version"), new_tag.cat("/base")], ["2", &unique]);

    let id = inspect(&new_tag.0).await.unwrap().unwrap().id;
    let saved = export(&store, &id, "app").await.unwrap().image;
    let diff_ids = |image: &Image| image.layers.iter().map(|layer| layer.diff_id).collect::<Vec<_>>();
    assert_eq!((saved.config, diff_ids(&saved)), (new.config, diff_ids(&new)));
}

#[tokio::test]
async fn a_built_image_goes_through_the_store_and_runs() {
    let (context, (_dir, store)) = (TempDir::new().unwrap(), new_store());
    let tag = Tag::unique(&context);
    fs::copy("/bin/busybox", context.path().join("busybox")).unwrap();
    fs::write(context.path().join("note"), &tag.0).unwrap();
    let dockerfile = "FROM scratch AS app\nCOPY busybox note /\nARG WORDS\n\
        RUN [\"/busybox\", \"sh\", \"-c\", \"echo $WORDS > /words\"]\n\
        FROM app\nCOPY absent /\n";
    fs::write(context.path().join("App.docker"), dockerfile).unwrap();
    let section = json!({
        "context": context.path(), "dockerfile": "App.docker", "target": "app", "args": { "WORDS": "--a b=c" },
        "network": "none", "no_cache": true, "shm_size": "67108864", "ulimits": { "nofile": { "soft": 64, "hard": 128 } },
    });
    assert_eq!(inspect(&tag.0).await.unwrap(), None);
    let id = build(&tag.0, &section, &native()).await.unwrap();
    let local = inspect(&tag.0).await.unwrap().unwrap();
    assert_eq!((local.id, local.platform), (id, native()));

    let exported = export(&store, &id, &tag.0).await.unwrap();
    assert_eq!((&exported.image.origin, exported.image.layers.len()), (&Origin::Operator, 2));
    let name = tag.0.clone();
    drop(tag);
    assert_eq!(export(&store, &id, &name).await.unwrap(), exported);
    let (_other_dir, other) = new_store();
    fails(export(&other, &id, &name).await, "`docker save` failed");
    assert_eq!(load(&store, &exported.image, 0).cat("/words"), "--a b=c");
}

#[tokio::test]
async fn a_build_that_fails_or_has_the_wrong_architecture_is_an_error() {
    let (dir, store) = new_store();
    let tag = Tag::unique(&dir);
    let base = tar_of(&[("note", tag.0.as_bytes())]);
    let base = load(&store, &stored_image(&store, "s390x", &[(&base, Compression::None)]), 0);
    let inline = |text: String| json!({ "context": dir.path(), "dockerfile_inline": text });
    let broken = build(&tag.0, &inline("NONSENSE".into()), &native()).await;
    assert!(matches!(broken, Err(Error::BuildFailed { .. })), "{broken:?}");
    let foreign = inline(format!("FROM --platform=linux/s390x {}\nLABEL a=b\n", base.0));
    match build(&tag.0, &foreign, &native()).await {
        // BuildKit labels the result with the platform that was asked for.
        Ok(_) => assert_eq!(inspect(&tag.0).await.unwrap().unwrap().platform, native()),
        wrong => drop(fails(wrong, "was built for linux/s390x")),
    }
    drop(tag);
}

#[test]
fn a_build_section_becomes_flags_or_is_refused_by_name() {
    let arguments = |section| build_arguments("app", &section, &platform("arm/v7"));
    let section = json!({
        "additional_contexts": { "docs": "/docs" }, "cache_from": ["app:old"], "context": "/src",
        "extra_hosts": ["db=::1"], "labels": { "a": "b" }, "platforms": ["linux/arm/v7"], "pull": true,
        "secrets": [{ "source": "key", "file": "/a,b" }], "ssh": ["default"], "tags": ["app:1"], "x-note": 1,
    });
    assert_eq!(
        arguments(section).unwrap().join(" "),
        "--tag=app --platform=linux/arm/v7 --build-context=docs=/docs --cache-from=app:old --add-host=db:::1 \
         --label=a=b --pull=true --secret=\"id=key\",\"src=/a,b\" --ssh=default --tag=app:1 -- /src"
    );
    for (key, value) in [
        ("privileged", json!(true)),
        ("platforms", json!(["linux/amd64"])),
        ("additional_contexts", json!({ "base": "service:base" })),
        ("secrets", json!([{ "source": "key" }])),
        ("args", json!({ "A": [] })),
    ] {
        fails(arguments(json!({ "context": "/src", key: value })), &format!("build.{key} "));
    }
}

#[tokio::test]
async fn a_missing_cli_is_named() {
    if with_environment(&[("PATH", TempDir::new().unwrap().path().to_str().unwrap())]) {
        fails(inspect("app").await, "need the Docker CLI");
    }
}

#[tokio::test]
async fn a_missing_engine_is_not_taken_for_a_missing_image() {
    let dir = TempDir::new().unwrap();
    if with_environment(&[("DOCKER_HOST", &format!("unix://{}/absent.sock", dir.path().display()))]) {
        fails(inspect("app").await, "check that the engine is running");
        fails(
            build("app", &json!({ "context": dir.path() }), &platform("amd64")).await,
            "the engine is running",
        );
    }
}
