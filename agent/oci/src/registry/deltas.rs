//! Deltas kept beside their image, and patches, as OCI artifacts. A tag finds each, so the referrers API is not needed.

use bytes::Bytes;
use covey_shared::digest::Digest;
use covey_shared::spec::{Blob, Image, Origin};
use covey_shared::units;
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};
use serde_json::{Value, json};

use super::upload::Upload;
use super::{Pull, Registries};
use crate::config::DOCUMENT_LIMIT;
use crate::layer::blob_of;
use crate::{Credential, Error, Result};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const DELTA: &str = "application/vnd.covey.delta.v1";
const PATCH: &str = "application/vnd.covey.patch.v1";
const EMPTY: &[u8] = b"{}";

/// What the registry says of it. Nothing here is trusted: the result is checked against the layer's diff ID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeptDelta {
    pub patch: Blob,
    pub tar: Blob,
    /// Diff IDs.
    pub bases: Vec<Digest>,
}

impl KeptDelta {
    fn read(descriptor: &Value) -> Option<Self> {
        let note = |name: &str| {
            descriptor["annotations"][name].as_str().filter(|_| descriptor["mediaType"] == DELTA)
        };
        Some(Self {
            patch: serde_json::from_value(descriptor.clone()).ok()?,
            tar: Blob {
                digest: note("covey.tar.digest")?.parse().ok()?,
                size: units::Bytes(note("covey.tar.size")?.parse().ok()?),
            },
            bases: note("covey.bases")?
                .split_whitespace()
                .map(|base| base.parse().ok())
                .collect::<Option<_>>()?,
        })
    }

    fn descriptor(&self) -> Value {
        let bases: Vec<_> = self.bases.iter().map(Digest::to_string).collect();
        let notes = json!({"covey.tar.digest": self.tar.digest, "covey.tar.size": self.tar.size.0.to_string(), "covey.bases": bases.join(" ")});
        json!({"mediaType": DELTA, "digest": self.patch.digest, "size": self.patch.size, "annotations": notes})
    }
}

fn tag(image: &Image) -> String {
    format!("covey-delta-{}", image.config.digest.hex())
}

fn pull<'a>(image: &'a Image, credential: Option<&'a Credential>, pushes: bool) -> Result<Pull<'a>> {
    match &image.origin {
        Origin::Registry { host, repository } => {
            Ok(Pull { host, repository, credential, what: "its deltas", pushes })
        }
        Origin::Operator => Err(Error::bad_image(&image.name, "it is in no registry")),
    }
}

impl Registries {
    /// The deltas that lead to an image's layers.
    pub async fn deltas(&self, image: &Image, credential: Option<&Credential>) -> Result<Vec<KeptDelta>> {
        let (pull, headers) = (
            pull(image, credential, false)?,
            HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MANIFEST))]),
        );
        let response = match self.get(pull, &format!("manifests/{}", tag(image)), headers).await {
            Err(error) if error.is_not_found() => return Ok(Vec::new()),
            response => response?,
        };
        let manifest: Value = serde_json::from_slice(&pull.body(response, DOCUMENT_LIMIT).await?)
            .map_err(|error| pull.bad_answer(error))?;
        Ok(manifest["layers"].as_array().into_iter().flatten().filter_map(KeptDelta::read).collect())
    }

    /// Adds a delta to those that the image has.
    pub async fn push_delta(
        &self,
        image: &Image,
        delta: KeptDelta,
        patch: Bytes,
        credential: Option<&Credential>,
    ) -> Result<()> {
        let upload = Upload::begin(self, pull(image, credential, true)?).await?;
        upload.blob(patch).await?;
        let mut deltas = self.deltas(image, credential).await?;
        deltas.retain(|other| (other.tar, &other.bases) != (delta.tar, &delta.bases));
        deltas.push(delta);
        upload.artifact(&tag(image), DELTA, deltas.iter().map(KeptDelta::descriptor).collect()).await
    }

    /// Keeps the blobs of a patch under a tag, so that the registry does not take them for garbage.
    pub async fn push_patch(
        &self,
        (host, repository): (&str, &str),
        tag: &str,
        blobs: Vec<Bytes>,
        credential: Option<&Credential>,
    ) -> Result<()> {
        let upload =
            Upload::begin(self, Pull { host, repository, credential, what: "patches", pushes: true }).await?;
        let mut layers = Vec::new();
        for bytes in blobs {
            let Blob { digest, size } = blob_of(&bytes);
            layers.push(json!({"mediaType": PATCH, "digest": digest, "size": size}));
            upload.blob(bytes).await?;
        }
        upload.artifact(tag, PATCH, layers).await
    }
}

impl Upload<'_> {
    async fn artifact(&self, tag: &str, kind: &str, layers: Vec<Value>) -> Result<()> {
        self.blob(EMPTY.into()).await?;
        let empty = blob_of(EMPTY);
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "artifactType": kind,
            "config": {"mediaType": "application/vnd.oci.empty.v1+json", "digest": empty.digest, "size": empty.size},
            "layers": layers,
        });
        self.manifest(tag, MANIFEST, manifest.to_string().into()).await
    }
}
