//! `covey delta`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use covey_oci::{KeptDelta, Store, parse_platform};
use covey_shared::units::Bytes;

use super::{print, report};
use crate::deltas::{self, Effort};
use crate::disk;
use crate::operator::images::{pull, registries};

/// The smallest patch for a larger file could take a gateway an hour to apply.
const LARGEST_MODELLED: Bytes = Bytes::mib(256);

/// A second would take the process past 32 MB.
const APPLY_THREADS: usize = 1;

#[derive(clap::Subcommand)]
pub enum Delta {
    /// Write a patch that turns the file OLD into NEW
    Create {
        old: PathBuf,
        new: PathBuf,
        #[arg(long, short, value_name = "PATCH")]
        output: PathBuf,
        /// Weigh bytes against the time to apply, as `deploy` does; files over 256 MiB always are
        #[arg(long)]
        fast: bool,
    },
    /// Rebuild a file from OLD and a patch
    Apply {
        old: PathBuf,
        patch: PathBuf,
        #[arg(long, short, value_name = "NEW")]
        output: PathBuf,
    },
    /// Keep deltas from one image to another in the new image's registry, where `covey deploy` finds them
    Push {
        old_image: String,
        new_image: String,
        /// The platforms to look for in both; repeat for several
        #[arg(long, default_values = ["arm64", "arm/v7", "arm/v6", "amd64"])]
        platform: Vec<String>,
        #[command(flatten)]
        effort: Effort,
    },
}

fn open(path: &Path) -> Result<File> {
    // Opening a pipe would wait for ever, and none can be read twice.
    let is_file = fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?.is_file();
    ensure!(is_file, "{} is not a regular file", path.display());
    File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

impl Delta {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Create { old, new, output, fast } => {
                let (old, new) = (open(&old)?, open(&new)?);
                let effort = Effort { smallest: !fast && new.metadata()?.len() <= LARGEST_MODELLED.0 };
                disk::write_whole(&output, |file| effort.create(&[&old], &new, file).map(drop))?;
                let sizes = (Bytes(fs::metadata(&output)?.len()), Bytes(new.metadata()?.len()));
                print(format_args!("{}: {} for {}", output.display(), sizes.0, sizes.1))
            }
            Self::Apply { old, patch, output } => {
                let about = || format!("cannot apply {} to {}", patch.display(), old.display());
                let (base, bytes) = (open(&old)?, BufReader::new(open(&patch)?));
                let bases = if covey_delta::inspect(open(&patch)?).with_context(about)?.bases.is_empty() {
                    vec![]
                } else {
                    vec![&base]
                };
                disk::write_whole(&output, |file| {
                    covey_delta::apply(&bases, bytes, file, APPLY_THREADS).with_context(about)
                })
            }
            Self::Push { old_image, new_image, platform, effort } => {
                push(&old_image, &new_image, &platform, effort).await
            }
        }
    }
}

async fn push(old_name: &str, new_name: &str, platforms: &[String], effort: Effort) -> Result<()> {
    let platforms =
        platforms.iter().map(|platform| parse_platform(platform)).collect::<Result<Vec<_>, _>>()?;
    let registries = registries();
    let (olds, news) =
        (pull(&registries, old_name, &platforms).await?, pull(&registries, new_name, &platforms).await?);
    let credential = covey_oci::credential(&covey_oci::registry_host(new_name)?)?;
    let scratch = tempfile::tempdir()?;
    let (store, mut done) = (Store::open(scratch.path())?, BTreeSet::new());
    for (platform, new) in &news {
        let (new, Some(old)) = (&new.image, olds.get(platform).map(|old| &old.image)) else { continue };
        if !done.insert(new.config) {
            continue;
        }
        let layers = deltas::candidates(old, new);
        if layers.is_empty() {
            print(format_args!("{platform}: no new layer is large enough to need a delta"))?;
        }
        for layer in layers {
            report(format_args!("Making a delta for a layer of {} for {platform}", layer.blob.size));
            let Some(delta) = deltas::make(
                &store,
                &registries,
                (old, deltas::bases(old, new, |_| true)),
                (new, layer),
                effort,
            )
            .await?
            else {
                print(format_args!("{platform}: a delta for a layer of {} would not pay", layer.blob.size))?;
                continue;
            };
            let patch = fs::read(store.path(&delta.patch.digest).context("the patch has gone")?)?;
            let kept = KeptDelta {
                patch: delta.patch,
                tar: delta.tar,
                bases: delta.bases.iter().map(|base| base.diff_id).collect(),
            };
            registries.push_delta(new, kept, patch.into(), credential.as_ref()).await?;
            print(format_args!(
                "{platform}: pushed a delta of {} for a layer of {}",
                delta.patch.size, layer.blob.size
            ))?;
        }
    }
    ensure!(!done.is_empty(), "{old_name} and {new_name} have no platform in common");
    Ok(())
}
