//! Reading a layer's tar out of its blob.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use covey_shared::digest::{Digest, Hasher};
use covey_shared::spec::{Blob, Compression};
use covey_shared::units::Bytes;
use flate2::bufread::MultiGzDecoder;

pub(crate) const CHUNK: usize = 128 << 10;

/// Like the engines, this goes by the first bytes: saved archives have no media types, and some
/// manifests have wrong ones.
pub(crate) fn unpack(path: &Path) -> io::Result<(Compression, Box<dyn Read>)> {
    let mut file = BufReader::with_capacity(CHUNK, File::open(path)?);
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, 0x08, ..] => (Compression::Gzip, Box::new(MultiGzDecoder::new(file))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            (Compression::Zstd, Box::new(zstd::Decoder::with_buffer(file)?))
        }
        _ => (Compression::None, Box::new(file)),
    })
}

/// The digest and size of all that `reader` gives.
pub(crate) fn measure(reader: impl Read) -> io::Result<Blob> {
    let mut hasher = Hasher::default();
    let size = io::copy(&mut BufReader::with_capacity(CHUNK, reader), &mut hasher)?;
    Ok(Blob { digest: hasher.finish(), size: Bytes(size) })
}

pub(crate) fn blob_of(bytes: &[u8]) -> Blob {
    Blob { digest: Digest::of(bytes), size: Bytes(bytes.len() as u64) }
}
