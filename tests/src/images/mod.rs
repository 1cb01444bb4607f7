//! OCI images built from files, with no engine and no public registry.

mod layer;
mod push;
mod software;

use std::sync::Arc;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use self::layer::{Files, Layer, noise};

/// This machine's architecture, as images name it.
pub const NATIVE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
/// An architecture that the rig's gateways are not.
pub const FOREIGN: &str = if cfg!(target_arch = "aarch64") { "amd64" } else { "arm64" };

#[derive(Clone)]
pub struct Image {
    architecture: String,
    layers: Vec<Layer>,
    config: Value,
}

impl Image {
    pub fn new(layers: impl IntoIterator<Item = Layer>) -> Self {
        let config = json!({"Env": ["PATH=/usr/sbin:/usr/bin:/bin"]});
        Self { architecture: NATIVE.to_owned(), layers: layers.into_iter().collect(), config }
    }

    pub fn layer(mut self, layer: Layer) -> Self {
        self.layers.push(layer);
        self
    }

    /// Changes the label, and nothing in the layers.
    pub fn architecture(mut self, architecture: &str) -> Self {
        architecture.clone_into(&mut self.architecture);
        self
    }

    pub fn command(self, words: &[&str]) -> Self {
        self.config("Cmd", json!(words))
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        if let Some(variables) = self.config["Env"].as_array_mut() {
            variables.push(format!("{name}={value}").into());
        }
        self
    }

    pub fn expose(mut self, tcp_port: u16) -> Self {
        self.config["ExposedPorts"][format!("{tcp_port}/tcp")] = json!({});
        self
    }

    /// Sets any field of the image's `config`, such as `Healthcheck` or `Volumes`.
    pub fn config(mut self, field: &str, value: Value) -> Self {
        self.config[field] = value;
        self
    }

    fn config_blob(&self) -> Blob {
        let diff_ids: Vec<_> = self.layers.iter().map(Layer::diff_id).collect();
        let config = json!({
            "architecture": self.architecture,
            "os": "linux",
            "config": self.config,
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
        });
        Blob::new("application/vnd.oci.image.config.v1+json", config.to_string().into())
    }

    fn manifest(&self) -> Blob {
        let layers: Vec<_> = self.layers.iter().map(|layer| layer.blob.descriptor()).collect();
        let fields = json!({"config": self.config_blob().descriptor(), "layers": layers});
        Blob::manifest("application/vnd.oci.image.manifest.v1+json", fields)
    }
}

fn index(images: &[Image]) -> Blob {
    let entry = |image: &Image| {
        let mut descriptor = image.manifest().descriptor();
        descriptor["platform"] = json!({"os": "linux", "architecture": image.architecture});
        descriptor
    };
    let manifests: Vec<_> = images.iter().map(entry).collect();
    Blob::manifest("application/vnd.oci.image.index.v1+json", json!({"manifests": manifests}))
}

#[derive(Clone)]
struct Blob {
    media_type: &'static str,
    digest: String,
    bytes: Arc<[u8]>,
}

impl Blob {
    fn new(media_type: &'static str, bytes: Vec<u8>) -> Self {
        Self { media_type, digest: digest(&bytes), bytes: bytes.into() }
    }

    fn manifest(media_type: &'static str, mut fields: Value) -> Self {
        fields["schemaVersion"] = 2.into();
        fields["mediaType"] = media_type.into();
        Self::new(media_type, fields.to_string().into())
    }

    fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest, "size": self.bytes.len()})
    }
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", data_encoding::HEXLOWER.encode(&Sha256::digest(bytes)))
}
