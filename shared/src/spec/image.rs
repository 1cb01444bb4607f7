//! Images, named by digest down to each layer.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::units::Bytes;

/// Anything large: a layer, an image's config, a bundle of shipped files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Blob {
    pub digest: Digest,
    pub size: Bytes,
}

/// A Linux CPU architecture as OCI spells it: `amd64`, `arm64`, `arm/v7`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Platform(pub String);

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "linux/{}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layer {
    pub blob: Blob,
    pub compression: Compression,
    /// The digest of the uncompressed tar.
    pub diff_id: Digest,
}

/// Where a blob comes from when no gateway has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// `host` is as written in an image name, with `docker.io` for Docker Hub.
    Registry {
        host: String,
        repository: String,
    },
    Operator,
}

/// A way to a layer's tar from layers that the site has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delta {
    /// Its digest is the layer's diff ID.
    pub tar: Blob,
    /// In the patch's own order.
    pub bases: Vec<Layer>,
    pub patch: Blob,
    pub origin: Origin,
}

/// An image for one platform.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Image {
    /// As the Compose file names it.
    pub name: String,
    pub origin: Origin,
    pub config: Blob,
    pub layers: Vec<Layer>,
}

impl Image {
    /// The config, and the layers after the first `present`.
    pub fn blobs(&self, present: usize) -> impl Iterator<Item = Blob> {
        [self.config].into_iter().chain(self.layers.iter().skip(present).map(|layer| layer.blob))
    }

    /// Every name under which a store may hold a part of it.
    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        self.blobs(0).map(|blob| blob.digest).chain(self.layers.iter().map(|layer| layer.diff_id))
    }

    /// The name under which a gateway's engine holds the image. It leaves the user's own tags alone.
    pub fn tag(&self) -> String {
        let path = self.name.rsplit('/').next().unwrap_or_default();
        let words =
            path.split([':', '@']).next().unwrap_or_default().split(|c: char| !c.is_ascii_alphanumeric());
        let stem = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-").to_ascii_lowercase();
        format!("{TAG_PREFIX}{stem}:{}", &self.config.digest.hex()[..32])
    }

    /// The prefix of the config's digest, in what [`Self::tag`] gave.
    pub fn prefix_in(tag: &str) -> Option<u64> {
        u64::from_str_radix(tag.rsplit_once(':')?.1.get(..16)?, 16).ok()
    }
}

pub const TAG_PREFIX: &str = "localhost/covey/";
