//! A catalogue of images.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Image {
    pub pulls: u64,
    pub size_bytes: u64,
}

pub fn is_catalogue(columns: &[String]) -> bool {
    columns.iter().any(|column| column == "pulls")
}

pub fn read(path: &Path) -> Result<Vec<Image>> {
    let images: Vec<Image> = super::read(path, "a catalogue of images, with pulls and size_bytes")?;
    ensure!(images.iter().any(|image| image.pulls > 0), "no image in {} was ever pulled", path.display());
    Ok(images)
}
