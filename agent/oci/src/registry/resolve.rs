//! From an image's name to the digests of its layers, for each platform.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use covey_shared::digest::Digest;
use covey_shared::spec::{Blob, Compression, Image, Layer, Origin, Platform};
use futures_util::TryStreamExt;
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};
use serde::Deserialize;

use super::answer::header;
use super::{Pull, Registries};
use crate::config::{Config, DOCUMENT_LIMIT};
use crate::platform::Target;
use crate::reference::Reference;
use crate::{Credential, Error, Resolved, Result};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
/// How many nested indexes, and manifests that state no platform, are opened for one name.
const MOST_LOOKUPS: usize = 32;

/// An index has `manifests`; an image has `config` and `layers`.
#[derive(Deserialize)]
struct Manifest {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    #[serde(default)]
    media_type: String,
    #[serde(flatten)]
    blob: Blob,
    platform: Option<Target>,
    artifact_type: Option<String>,
}

/// One platform's image.
struct Variant {
    target: Target,
    manifest: Digest,
    /// Known once its manifest and config have been read.
    resolved: Option<Resolved>,
}

struct Resolver<'a> {
    registries: &'a Registries,
    pull: Pull<'a>,
    name: &'a str,
}

impl Registries {
    /// The best image for each of `platforms` that has one. The tag is read once, and the rest by digest.
    pub async fn resolve(
        &self,
        name: &str,
        platforms: &[Platform],
        credential: Option<&Credential>,
    ) -> Result<BTreeMap<Platform, Resolved>> {
        let Reference { host, repository, tag, digest } = Reference::parse(name)?;
        let what = format!("image {name}");
        let pull = Pull { host: &host, repository: &repository, credential, what: &what, pushes: false };
        let resolver = Resolver { registries: self, pull, name };
        let top = resolver.manifest(&digest.map_or(tag, |digest| digest.to_string())).await?;
        let mut variants = resolver.variants(top).await?;
        let mut images = BTreeMap::new();
        for platform in platforms {
            // Reversed, so that the first of equals wins, as OCI asks.
            let fitting = variants
                .iter_mut()
                .rev()
                .filter_map(|variant| Some((variant.target.fit(platform)?, variant)));
            let Some((_, best)) = fitting.max_by_key(|(fit, _)| *fit) else { continue };
            if best.resolved.is_none() {
                let manifest = resolver.manifest(&best.manifest.to_string()).await?;
                best.resolved = resolver.image(manifest).await?.resolved;
            }
            images.extend(best.resolved.clone().map(|resolved| (platform.clone(), resolved)));
        }
        if images.is_empty() && !platforms.is_empty() {
            let has: BTreeSet<_> = variants.iter().map(|variant| variant.target.to_string()).collect();
            let wanted = BTreeSet::from_iter(platforms.to_vec());
            return Err(Error::WrongPlatform {
                name: name.into(),
                has: Vec::from_iter(has),
                wanted: Vec::from_iter(wanted),
            });
        }
        Ok(images)
    }
}

impl Resolver<'_> {
    async fn manifest(&self, tag_or_digest: &str) -> Result<(Digest, Manifest)> {
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MANIFEST_TYPES))]);
        let response = self.registries.get(self.pull, &format!("manifests/{tag_or_digest}"), headers).await?;
        let stated = || header(&response, "docker-content-digest")?.parse().ok();
        let expected = tag_or_digest.parse().ok().or_else(stated);
        let bytes = self.pull.body(response, DOCUMENT_LIMIT).await?;
        let manifest: Manifest = serde_json::from_slice(&bytes)
            .map_err(|error| self.pull.bad_answer(format!("the manifest is malformed ({error})")))?;
        if manifest.manifests.is_none() && manifest.config.is_none() {
            return Err(
                self.bad("its manifest is not OCI or Docker schema 2; push it again with a current tool")
            );
        }
        expected.map_or(Ok(()), |expected| self.verify(&bytes, expected))?;
        Ok((Digest::of(&bytes), manifest))
    }

    /// Every image under a manifest, reading no more than it takes to learn their platforms.
    async fn variants(&self, top: (Digest, Manifest)) -> Result<Vec<Variant>> {
        let (mut variants, mut unopened) = (Vec::new(), VecDeque::new());
        let mut current = top;
        for _ in 0..=MOST_LOOKUPS {
            let entries = current.1.manifests.take();
            if entries.is_none() {
                variants.push(self.image(current).await?);
            }
            for entry in entries.into_iter().flatten().filter(Descriptor::may_be_runnable) {
                let manifest = entry.blob.digest;
                let is_index = entry.media_type.contains(".index.") || entry.media_type.contains(".list.");
                match entry.platform {
                    Some(target) if !is_index => variants.push(Variant { target, manifest, resolved: None }),
                    _ => unopened.push_back(manifest),
                }
            }
            current = match unopened.pop_front() {
                Some(next) => self.manifest(&next.to_string()).await?,
                None if variants.is_empty() => return Err(self.bad("its index lists no container image")),
                None => return Ok(variants),
            };
        }
        Err(self.bad(format!("it has more than {MOST_LOOKUPS} nested indexes or entries with no platform")))
    }

    async fn image(&self, (digest, manifest): (Digest, Manifest)) -> Result<Variant> {
        let config =
            manifest.config.ok_or_else(|| self.bad("its index lists another index as an image"))?.blob;
        let bytes = self.config(config).await?;
        let parsed = Config::parse(self.name, &bytes)?;
        let (blobs, diff_ids) = (manifest.layers.unwrap_or_default(), parsed.diff_ids());
        if blobs.len() != diff_ids.len() {
            return Err(self.bad(format!(
                "its manifest has {} layers and its config {}",
                blobs.len(),
                diff_ids.len()
            )));
        }
        let layers = blobs.iter().zip(diff_ids).map(|(entry, &diff_id)| {
            let unknown = || {
                self.bad(format!("a layer has type {:?}, not a plain, gzip or zstd tar", entry.media_type))
            };
            Ok(Layer { blob: entry.blob, compression: entry.compression().ok_or_else(unknown)?, diff_id })
        });
        let origin =
            Origin::Registry { host: self.pull.host.into(), repository: self.pull.repository.into() };
        let image = Image { name: self.name.into(), origin, config, layers: layers.collect::<Result<_>>()? };
        Ok(Variant {
            target: parsed.target,
            manifest: digest,
            resolved: Some(Resolved { image, config: bytes }),
        })
    }

    async fn config(&self, blob: Blob) -> Result<Vec<u8>> {
        if blob.size.0 > DOCUMENT_LIMIT {
            return Err(self.bad(format!("its config is longer than {DOCUMENT_LIMIT} bytes")));
        }
        let Pull { host, repository, credential, .. } = self.pull;
        let chunks = self.registries.blob(host, repository, blob, 0, credential).await?;
        let bytes: Vec<u8> = chunks.map_ok(Vec::from).try_concat().await?;
        self.verify(&bytes, blob.digest)?;
        Ok(bytes)
    }

    fn verify(&self, bytes: &[u8], expected: Digest) -> Result<()> {
        match Digest::of(bytes) {
            actual if actual == expected => Ok(()),
            actual => Err(self.pull.bad_answer(format!("what it sent for {expected} has digest {actual}"))),
        }
    }

    fn bad(&self, why: impl ToString) -> Error {
        Error::bad_image(self.name, why)
    }
}

impl Descriptor {
    /// Indexes also list attestations, signatures and other artifacts.
    fn may_be_runnable(&self) -> bool {
        let is_image = |kind: &str| {
            kind.ends_with(".image.config.v1+json") || kind.ends_with(".container.image.v1+json")
        };
        MANIFEST_TYPES.split(", ").any(|known| known == self.media_type)
            && self.artifact_type.as_deref().is_none_or(is_image)
            && !self.platform.as_ref().is_some_and(Target::is_unknown)
    }

    fn compression(&self) -> Option<Compression> {
        match self.media_type.rsplit_once(".tar")?.1 {
            "" => Some(Compression::None),
            "+gzip" | ".gzip" => Some(Compression::Gzip),
            "+zstd" | ".zstd" => Some(Compression::Zstd),
            _ => None,
        }
    }
}
