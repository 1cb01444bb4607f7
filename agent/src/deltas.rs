//! Deltas between layers in a store: making them, and rebuilding a tar from one.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use covey_delta::{Options, Summary};
use covey_oci::{Registries, Store};
use covey_shared::digest::Digest;
use covey_shared::spec::{Blob, Delta, Image, Layer, Origin};
use covey_shared::units::Bytes;
use futures_util::TryStreamExt;

/// A smaller layer costs less than the asking.
const WORTH_TRYING: Bytes = Bytes(32 << 10);
/// Old layers that the new image still has are searched too, up to this much.
const SHARED_BASES: Bytes = Bytes::mib(256);

/// By default each segment weighs the time that it saves on the link against the time that it takes to apply.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Effort {
    /// Make deltas about a third smaller, which take several times as long to apply
    #[arg(long)]
    pub smallest: bool,
}

impl Effort {
    pub fn create(self, old: &[&File], new: &File, patch: &File) -> Result<Summary> {
        let (mut out, options) =
            (BufWriter::new(patch), Options { smallest: self.smallest, ..Options::default() });
        let summary = covey_delta::create(old, new, &mut out, &options)?;
        Ok(out.flush().map(|()| summary)?)
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The layers of `new` that `old` lacks, and that a delta could make cheaper.
pub fn candidates<'a>(old: &Image, new: &'a Image) -> Vec<&'a Layer> {
    let is_new = |layer: &&Layer| old.layers.iter().all(|other| other.diff_id != layer.diff_id);
    new.layers.iter().filter(is_new).filter(|layer| layer.blob.size >= WORTH_TRYING).collect()
}

/// The layers of `old` to search, out of those that `is_held`.
pub fn bases(old: &Image, new: &Image, is_held: impl Fn(&Layer) -> bool) -> Vec<Layer> {
    let is_shared = |layer: &Layer| new.layers.iter().any(|other| other.diff_id == layer.diff_id);
    let shared: Bytes = old.layers.iter().filter(|layer| is_shared(layer)).map(|layer| layer.blob.size).sum();
    old.layers
        .iter()
        .filter(|layer| is_held(layer) && (shared <= SHARED_BASES || !is_shared(layer)))
        .cloned()
        .collect()
}

/// Puts one of an image's blobs in the store, with the operator's own login.
pub async fn download(store: &Store, registries: &Registries, origin: &Origin, blob: Blob) -> Result<()> {
    if store.path(&blob.digest).is_some() {
        return Ok(());
    }
    let Origin::Registry { host, repository } = origin else {
        anyhow::bail!("blob {} was made on another machine", blob.digest.short())
    };
    let mut receiver = store.receive(blob).await?;
    let credential = covey_oci::credential(host)?;
    let mut chunks = registries.blob(host, repository, blob, receiver.offset(), credential.as_ref()).await?;
    while let Some(chunk) = chunks.try_next().await? {
        receiver.write(&chunk).await?;
    }
    Ok(receiver.finish().await?)
}

/// Leaves the patch in the store. `None` if it would not pay. `bases` are layers of `old`, and `layer` is of `new`.
pub async fn make(
    store: &Store,
    registries: &Registries,
    (old, bases): (&Image, Vec<Layer>),
    (new, layer): (&Image, &Layer),
    effort: Effort,
) -> Result<Option<Delta>> {
    for (image, layer) in bases.iter().map(|base| (old, base)).chain([(new, layer)]) {
        download(store, registries, &image.origin, layer.blob).await?;
    }
    let (store, layer) = (store.clone(), layer.clone());
    tokio::task::spawn_blocking(move || create(&store, &bases, &layer, effort)).await?
}

/// It blocks.
pub fn create(store: &Store, bases: &[Layer], layer: &Layer, effort: Effort) -> Result<Option<Delta>> {
    let old = bases.iter().map(|base| store.tar(base)).collect::<Result<Vec<_>, _>>()?;
    let new = store.tar(layer)?;
    // What gzip could not shrink, and shares nothing with the old, is not worth the seconds that finding out would take.
    if new.metadata()?.len() / 100 * 98 < layer.blob.size.0 && !resembles(&old, &new)? {
        return Ok(None);
    }
    let mut patch = tempfile::tempfile()?;
    let Summary { header, patch_size, .. } = effort.create(&Vec::from_iter(&old), &new, &patch)?;
    // Rebuilding takes time and a larger store, which a small saving does not earn.
    if patch_size > layer.blob.size.0 / 10 * 9 {
        return Ok(None);
    }
    let tar = Blob { digest: Digest(header.result.sha256), size: Bytes(header.result.size) };
    ensure!(
        tar.digest == layer.diff_id,
        "layer {} does not unpack to what its image says",
        layer.blob.digest.short()
    );
    let used =
        header.bases.iter().map(|used| bases.iter().find(|base| base.diff_id.0 == used.sha256).cloned());
    let bases = used.collect::<Option<_>>().context("an old layer does not unpack to what its image says")?;
    patch.rewind()?;
    Ok(Some(Delta { tar, bases, patch: store.insert(patch)?, origin: Origin::Operator }))
}

/// Whether a twentieth or more of `new` seems to occur in `old`.
fn resembles(old: &[File], new: &File) -> io::Result<bool> {
    let known: BTreeSet<_> =
        old.iter().map(samples).collect::<io::Result<Vec<_>>>()?.into_iter().flatten().collect();
    let samples = samples(new)?;
    Ok(samples.iter().filter(|sample| known.contains(sample)).count() * 20 >= samples.len())
}

/// About one run of eight bytes in 4,096, chosen by its content, so that it is found again wherever it has moved.
fn samples(file: &File) -> io::Result<Vec<u64>> {
    let (mut samples, mut window, mut offset, mut chunk) = (Vec::new(), 0_u64, 0, vec![0; 256 << 10]);
    while let length @ 1.. = file.read_at(&mut chunk, offset)? {
        offset += length as u64;
        for byte in &chunk[..length] {
            window = (window << 8) | u64::from(*byte);
            if window.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52 == 1 {
                samples.push(window);
            }
        }
    }
    Ok(samples)
}

/// Writes the tar from `offset` on. It blocks.
pub fn rebuild(store: &Store, delta: &Delta, offset: u64, out: impl Write) -> Result<()> {
    let bases = delta.bases.iter().map(|base| store.tar(base)).collect::<Result<Vec<_>, _>>()?;
    let patch = File::open(store.path(&delta.patch.digest).context("its patch is missing")?)?;
    // The rest of the cores are the containers'.
    let threads = (cores() / 2).clamp(1, 2);
    Ok(covey_delta::apply(
        &Vec::from_iter(&bases),
        BufReader::new(patch),
        Skip { left: offset, out },
        threads,
    )?)
}

struct Skip<W> {
    left: u64,
    out: W,
}

impl<W: Write> Write for Skip<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let skipped = self.left.min(bytes.len() as u64);
        self.left -= skipped;
        if skipped > 0 { Ok(skipped as usize) } else { self.out.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    /// Noise from these seeds, end to end.
    fn noise(parts: &[(u64, usize)]) -> File {
        let mut file = tempfile::tempfile().unwrap();
        for (seed, size) in parts {
            let mut bytes = vec![0; *size];
            rand_chacha::ChaCha8Rng::seed_from_u64(*seed).fill_bytes(&mut bytes);
            file.write_all(&bytes).unwrap();
        }
        file
    }

    #[test]
    fn moved_content_is_recognised_and_unrelated_content_is_not() {
        let old = [noise(&[(1, 400_000)])];
        assert!(resembles(&old, &noise(&[(2, 600_001), (1, 400_000)])).unwrap());
        assert!(!resembles(&old, &noise(&[(2, 1_000_000)])).unwrap());
    }
}
