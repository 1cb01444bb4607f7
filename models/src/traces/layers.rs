//! The layers of successive versions of images.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use covey_shared::units::Bytes;
use serde::Deserialize;

#[derive(Deserialize)]
struct Row {
    image: String,
    tag: String,
    seq: u64,
    layer_index: u32,
    digest: String,
    size_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layer {
    /// Counts from 0, and is the same wherever the digest is.
    pub id: usize,
    pub size: Bytes,
}

/// One tag of one image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct History {
    pub name: String,
    /// The oldest first, each from its base layer up. Never empty.
    pub versions: Vec<Vec<Layer>>,
}

/// Whether a trace with these [`super::columns`] is meant to be one of layers.
pub fn matches(columns: &[String]) -> bool {
    columns.iter().any(|column| column == "digest" || column == "layer_index")
}

pub fn read(path: &Path) -> Result<Vec<History>> {
    let kind = "a trace of layers, with the columns image, tag, seq, layer_index, digest and size_bytes";
    let mut ids = BTreeMap::new();
    let mut tags: BTreeMap<String, BTreeMap<u64, BTreeMap<u32, Layer>>> = BTreeMap::new();
    for row in super::read::<Row>(path, kind)? {
        let next = ids.len();
        let layer = Layer { id: *ids.entry(row.digest).or_insert(next), size: Bytes(row.size_bytes) };
        let versions = tags.entry(format!("{}:{}", row.image, row.tag)).or_default();
        versions.entry(row.seq).or_default().insert(row.layer_index, layer);
    }
    let history = |(name, versions): (_, BTreeMap<_, BTreeMap<_, _>>)| History {
        name,
        versions: versions.into_values().map(|layers| layers.into_values().collect()).collect(),
    };
    Ok(tags.into_iter().map(history).collect())
}
