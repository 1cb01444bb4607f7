//! Small binary deltas between image layers, or any files.
mod error;
mod format;
mod options;
pub use error::Error;
use format::Frame;
pub use format::header::{Content, Header, inspect};
pub use options::{Options, Summary};
use std::{
    fs::File,
    io::{Read, Write},
    os::unix::fs::FileExt,
};

pub fn create(_old: &[&File], new: &File, mut out: impl Write, _options: &Options) -> Result<Summary, Error> {
    let header = Header { result: Content::of(new)?, bases: vec![] };
    let (mut patch_size, mut plain_segments) = (header.write(&mut out)?, 0);
    for at in (0..header.result.size).step_by(4 << 20) {
        let mut piece = vec![0; (header.result.size - at).min(4 << 20) as usize];
        new.read_exact_at(&mut piece, at)?;
        patch_size += format::write_frame(&mut out, Frame::Segment, &zstd::bulk::compress(&piece, 3)?)?;
        plain_segments += 1;
    }
    Ok(Summary { header, patch_size, plain_segments, fast_segments: 0, modelled_segments: 0 })
}

pub fn apply(
    _bases: &[&File],
    mut patch: impl Read,
    mut out: impl Write,
    _threads: usize,
) -> Result<(), Error> {
    use sha2::Digest;
    let (result, mut hash) = (inspect(&mut patch)?.result, sha2::Sha256::new());
    for _ in 0..result.size.div_ceil(4 << 20) {
        let piece = zstd::bulk::decompress(&format::read_frame(&mut patch, Frame::Segment)?, 4 << 20)?;
        hash.update(&piece);
        out.write_all(&piece)?;
    }
    error::ensure(hash.finalize()[..] == result.sha256, "the result has the wrong digest")
}
