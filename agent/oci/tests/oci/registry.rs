//! Against a real registry.

use std::fs;
use std::path::Path;
use std::process::Command;

use covey_oci::Registries;
use covey_shared::digest::Digest;
use covey_shared::spec::{Compression, Origin};
use data_encoding::{BASE64, BASE64URL_NOPAD};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::images::{blob, config, noise, pack, platform};
use crate::servers::{Mock, Registry, download, loopback, password, reply};
use crate::{fails, run, with_environment};

/// The media types of an index, a manifest, a config and a layer.
type Dialect = [&'static str; 4];
const OCI: Dialect = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.oci.image.layer.v1.tar+gzip",
];
const DOCKER: Dialect = [
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.container.image.v1+json",
    "application/vnd.docker.image.rootfs.diff.tar.gzip",
];

fn descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({ "mediaType": media_type, "digest": Digest::of(bytes), "size": bytes.len() })
}

#[expect(deprecated, reason = "ring is the only provider that is built")]
fn http() -> reqwest::Client {
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

impl Registry {
    fn name(&self, tag: &str) -> String {
        format!("{}/site/app:{tag}", self.host)
    }

    async fn push_blob(&self, media_type: &str, bytes: &[u8]) -> Value {
        let opened =
            http().post(format!("http://{}/v2/site/app/blobs/uploads/", self.host)).send().await.unwrap();
        let url = format!("{}&digest={}", opened.headers()["location"].to_str().unwrap(), Digest::of(bytes));
        http().put(url).body(bytes.to_vec()).send().await.unwrap().error_for_status().unwrap();
        descriptor(media_type, bytes)
    }

    async fn push_manifest(&self, tag: &str, media_type: &str, mut manifest: Value) -> Value {
        manifest["schemaVersion"] = json!(2);
        manifest["mediaType"] = json!(media_type);
        let request = http().put(format!("http://{}/v2/site/app/manifests/{tag}", self.host));
        let request = request.header("content-type", media_type).body(manifest.to_string());
        request.send().await.unwrap().error_for_status().unwrap();
        descriptor(media_type, manifest.to_string().as_bytes())
    }

    /// Its one layer holds the platform's name.
    async fn push_image(&self, tag: &str, dialect: Dialect, platform: &str) -> Value {
        let config = self.push_blob(dialect[2], &config(platform, &[platform.as_bytes()])).await;
        let layer = self.push_blob(dialect[3], &pack(platform.as_bytes(), Compression::Gzip)).await;
        self.push_manifest(tag, dialect[1], json!({ "config": config, "layers": [layer] })).await
    }

    async fn push_index(&self, tag: &str, dialect: Dialect, platforms: &[&str]) -> Value {
        let mut manifests = Vec::new();
        for platform in platforms {
            let (architecture, variant) = platform.split_once('/').unwrap_or((platform, ""));
            let mut entry = self.push_image("part", dialect, platform).await;
            entry["platform"] = json!({ "os": "linux", "architecture": architecture, "variant": variant });
            manifests.push(entry);
        }
        self.push_manifest(tag, dialect[0], json!({ "manifests": manifests })).await
    }
}

fn plain() -> (TempDir, Registry) {
    let dir = TempDir::new().unwrap();
    let registry = Registry::start(dir.path(), json!({}));
    (dir, registry)
}

/// A folder whose registries have `site/app:1` for amd64.
async fn filled() -> TempDir {
    let (dir, registry) = plain();
    registry.push_image("1", OCI, "amd64").await;
    dir
}

fn make_certificate(dir: &Path) {
    let arguments = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.crt -subj /CN=registry \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    run(Command::new("openssl").args(arguments.split(' ')).current_dir(dir));
}

#[tokio::test]
async fn each_gateway_gets_the_best_variant_that_it_runs() {
    let (_dir, registry) = plain();
    for dialect in [OCI, DOCKER] {
        registry
            .push_index("1", dialect, &["unknown", "amd64/v3", "amd64", "arm/v5", "arm/v6", "arm64/v8"])
            .await;
        let picks =
            [("amd64", "amd64"), ("amd64/v4", "amd64/v3"), ("arm/v7", "arm/v6"), ("arm64", "arm64/v8")];
        let gateways: Vec<_> = picks.iter().map(|pick| pick.0).chain(["riscv64"]).map(platform).collect();
        let images = loopback().resolve(&registry.name("1"), &gateways, None).await.unwrap();
        assert_eq!(images.len(), picks.len());
        for (gateway, picked) in picks {
            let found = &images[&platform(gateway)];
            assert_eq!(found.config, config(picked, &[picked.as_bytes()]));
            assert_eq!(found.image.config, blob(&found.config));
            assert_eq!(found.image.layers[0].diff_id, Digest::of(picked.as_bytes()));
            assert_eq!(found.image.layers[0].blob, blob(&pack(picked.as_bytes(), Compression::Gzip)));
            assert_eq!(
                found.image.origin,
                Origin::Registry { host: registry.host.clone(), repository: "site/app".into() }
            );
        }
    }
}

#[tokio::test]
async fn nested_indexes_and_entries_with_no_platform_are_followed_from_a_digest() {
    let (_dir, registry) = plain();
    let manifests =
        [registry.push_index("inner", OCI, &["arm64"]).await, registry.push_image("bare", OCI, "arm").await];
    let top = registry.push_manifest("1", OCI[0], json!({ "manifests": manifests })).await;
    let name = format!("{}@{}", registry.name("ignored"), top["digest"].as_str().unwrap());
    assert_eq!(
        loopback().resolve(&name, &[platform("arm64"), platform("arm/v6")], None).await.unwrap().len(),
        2
    );
}

#[tokio::test]
async fn an_unknown_image_a_wrong_platform_and_plain_http_each_say_what_to_do() {
    let (_dir, registry) = plain();
    registry.push_index("1", OCI, &["amd64", "arm/v7", "unknown"]).await;
    let (name, gateways) = (registry.name("1"), [platform("arm/v6")]);
    let wrong = loopback().resolve(&name, &gateways, None).await;
    fails(wrong, "is for linux/amd64, linux/arm/v7, but the gateways are linux/arm/v6");
    let missing =
        fails(loopback().resolve(&registry.name("2"), &gateways, None).await, "does not have image");
    assert!(missing.is_not_found() && missing.is_permanent());
    let strict = Registries::new(vec!["10.0.0.0/8".into(), "127.0.0.1".into()]);
    fails(
        strict.resolve(&name, &gateways, None).await,
        &format!("add {} to COVEY_INSECURE_REGISTRIES", registry.host),
    );
    Registries::new(vec![registry.host.clone()]).resolve(&name, &[platform("amd64")], None).await.unwrap();
}

#[tokio::test]
async fn a_blob_is_served_from_any_offset() {
    let (_dir, registry) = plain();
    let data = noise(300_000);
    registry.push_blob("", &data).await;
    for offset in [0, 123_456, 299_999, 300_000] {
        let rest = download(&loopback(), &registry.host, blob(&data), offset, None).await.unwrap();
        assert_eq!(rest, data[offset as usize..]);
    }
}

#[tokio::test]
async fn a_password_opens_a_private_registry_for_its_holder_only() {
    let dir = filled().await;
    let path = dir.path().join("htpasswd");
    fs::write(&path, run(Command::new("htpasswd").args(["-Bbn", "operator", "right"]))).unwrap();
    let registry =
        Registry::start(dir.path(), json!({ "auth": { "htpasswd": { "realm": "site", "path": path } } }));
    let (client, name, gateways) = (loopback(), registry.name("1"), [platform("amd64")]);
    client.resolve(&name, &gateways, Some(&password("right"))).await.unwrap();
    for login in [None, Some(&password("wrong"))] {
        assert!(fails(client.resolve(&name, &gateways, login).await, "docker login").is_permanent());
    }
}

fn signed_token(dir: &Path) -> String {
    let certificate =
        run(Command::new("openssl").args(["x509", "-in", "ca.crt", "-outform", "der"]).current_dir(dir));
    let access = json!([{ "type": "repository", "name": "site/app", "actions": ["pull"] }]);
    let parts = [
        json!({ "alg": "RS256", "x5c": [BASE64.encode(&certificate)] }),
        json!({ "iss": "tests", "aud": "site", "exp": u32::MAX, "access": access }),
    ];
    let claims = parts.map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes())).join(".");
    fs::write(dir.join("claims"), &claims).unwrap();
    let signature =
        run(Command::new("openssl").args(["dgst", "-sha256", "-sign", "key.pem", "claims"]).current_dir(dir));
    format!("{claims}.{}", BASE64URL_NOPAD.encode(&signature))
}

#[tokio::test]
async fn one_token_serves_a_whole_resolution() {
    let dir = filled().await;
    make_certificate(dir.path());
    let grant = json!({ "token": signed_token(dir.path()), "expires_in": 3600 }).to_string();
    let issuer = Mock::start(move |_| reply(200, &[], grant.as_bytes()));
    let (realm, bundle) = (format!("http://{}/token", issuer.host), dir.path().join("ca.crt"));
    let token = json!({ "realm": realm, "service": "site", "issuer": "tests", "rootcertbundle": bundle });
    let registry = Registry::start(dir.path(), json!({ "auth": { "token": token } }));
    let name = registry.name("1");
    // Spawned, as the agent does it.
    let resolve =
        async move { loopback().resolve(&name, &[platform("amd64")], Some(&password("right"))).await };
    tokio::spawn(resolve).await.unwrap().unwrap();
    let [request] = &issuer.requests()[..] else { panic!("{:?}", issuer.requests()) };
    assert_eq!(request.target, "/token?scope=repository%3Asite%2Fapp%3Apull&service=site");
    assert_eq!(request.login(), format!("Basic {}", BASE64.encode(b"operator:right")));
}

#[tokio::test]
async fn a_private_ca_is_trusted_with_no_system_bundle_and_loopback_skips_the_proxy() {
    let (empty, proxy) = (TempDir::new().unwrap(), Mock::start(|_| reply(502, &[], b"")));
    let (empty, url) = (empty.path().to_str().unwrap(), format!("http://{}", proxy.host));
    let bare = [("SSL_CERT_DIR", empty), ("SSL_CERT_FILE", empty), ("HTTPS_PROXY", &url), ("NO_PROXY", "")];
    if !with_environment(&bare) {
        return assert!(proxy.requests().is_empty());
    }
    let dir = filled().await;
    make_certificate(dir.path());
    let (certificate, certs) = (dir.path().join("ca.crt"), dir.path().join("certs.d"));
    let tls = json!({ "certificate": certificate, "key": dir.path().join("key.pem") });
    let registry = Registry::start(dir.path(), json!({ "http": { "tls": tls } }));
    let (name, gateways) = (registry.name("1"), [platform("amd64")]);
    let client = || Registries::with_certificates(Vec::new(), certs.clone());
    fails(client().resolve(&name, &gateways, None).await, "cannot trust");
    loopback().resolve(&name, &gateways, None).await.unwrap();
    fs::create_dir_all(certs.join(&registry.host)).unwrap();
    fs::copy(certificate, certs.join(&registry.host).join("ca.crt")).unwrap();
    client().resolve(&name, &gateways, None).await.unwrap();
}
