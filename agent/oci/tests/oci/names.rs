use covey_oci::{parse_platform, registry_host};

use crate::fails;

#[test]
fn a_name_gives_its_registry() {
    let pinned = format!("app:1@sha256:{}", "a".repeat(64));
    for (name, host) in [
        ("nginx", "docker.io"),
        ("site/app:1.2", "docker.io"),
        ("index.docker.io/site/app", "docker.io"),
        ("localhost/app", "localhost"),
        ("store:5000/a/b__c--d", "store:5000"),
        ("[::1]:5000/app:v1", "[::1]:5000"),
        (&pinned, "docker.io"),
    ] {
        assert_eq!(registry_host(name).unwrap(), host);
    }
}

#[test]
fn a_malformed_name_is_refused() {
    for name in
        ["", "App", "app:", "a b", "a/../b", "http://store/app", "store:99999/app", "app@sha256:12", "-app"]
    {
        fails(registry_host(name), "is not an image name");
    }
}

#[test]
fn platforms_have_one_spelling() {
    for (spellings, platform) in [
        ("x86_64 linux/amd64 linux/amd64/v1", "amd64"),
        ("linux/amd64/v3", "amd64/v3"),
        ("aarch64 linux/arm64/v8 Linux/ARM64", "arm64"),
        ("armv7l linux/arm arm/v7 armhf linux/arm/7", "arm/v7"),
        ("armv6l linux/arm/v6", "arm/v6"),
        ("i686 linux/386", "386"),
    ] {
        spellings.split(' ').for_each(|text| assert_eq!(parse_platform(text).unwrap().0, platform));
    }
    for text in ["", "linux", "windows/amd64", "linux/arm/new", "linux/amd46"] {
        fails(parse_platform(text), "not a Linux platform");
    }
}
