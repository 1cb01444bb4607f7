//! An image's config: the JSON that gives its platform and its layers' diff IDs.

use covey_shared::digest::Digest;
use covey_shared::spec::Image;
use serde::Deserialize;

use crate::platform::Target;
use crate::{Error, Result};

/// The most that a manifest or config may hold. Real ones are under 100 kB.
pub(crate) const DOCUMENT_LIMIT: u64 = 8 << 20;

/// An image for one platform, with the bytes of its config blob.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    pub image: Image,
    pub config: Vec<u8>,
}

#[derive(Deserialize)]
pub(crate) struct Config {
    #[serde(flatten)]
    pub target: Target,
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<Digest>>,
}

impl Config {
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes).map_err(|error| {
            Error::bad_image(name, format!("its config is not a container image's ({error})"))
        })
    }

    pub fn diff_ids(&self) -> &[Digest] {
        self.rootfs.diff_ids.as_deref().unwrap_or_default()
    }
}
