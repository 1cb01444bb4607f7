use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;

use sha2::{Digest, Sha256};

use super::{Frame, put_number, read_frame, take, take_number, within_frame, write_frame};
use crate::error::{Error, ensure};

const SIGNATURE: [u8; 4] = *b"\x89CVD";
const VERSION: u8 = 1;
pub const MAX_BASES: usize = 256;
pub const MAX_FILE: u64 = 64 << 30;

/// Names the bytes of a file. For an uncompressed layer, `sha256` is its diff ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Content {
    pub sha256: [u8; 32],
    pub size: u64,
}

/// What a patch makes, and from what.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub result: Content,
    /// Only the old files that the patch reads, in the order in which they were given.
    pub bases: Vec<Content>,
}

impl Content {
    pub fn of(file: &File) -> io::Result<Self> {
        let size = file.metadata()?.len();
        let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
        for at in (0..size).step_by(buffer.len()) {
            let piece = &mut buffer[..(size - at).min(1 << 16) as usize];
            file.read_exact_at(piece, at)?;
            hash.update(piece);
        }
        Ok(Self { sha256: hash.finalize().into(), size })
    }

    fn read(input: &mut &[u8]) -> Result<Self, Error> {
        Ok(Self { sha256: take(input)?, size: take_number(input, MAX_FILE)? })
    }
}

impl Header {
    pub(crate) fn write(&self, out: &mut impl Write) -> io::Result<u64> {
        let mut body = Vec::new();
        for content in [&self.result].into_iter().chain(&self.bases) {
            body.extend(content.sha256);
            put_number(&mut body, content.size);
        }
        out.write_all(&SIGNATURE)?;
        out.write_all(&[VERSION])?;
        Ok(SIGNATURE.len() as u64 + 1 + write_frame(out, Frame::Header, &body)?)
    }
}

/// Reads the header, and no byte past it.
pub fn inspect(mut patch: impl Read) -> Result<Header, Error> {
    for expected in SIGNATURE {
        if take(&mut patch)? != [expected] {
            return Err(Error::NotAPatch);
        }
    }
    match take(&mut patch)? {
        [VERSION] => {}
        [0] => return Err(Error::NotAPatch),
        [later] => return Err(Error::LaterVersion(later)),
    }
    let mut body = &read_frame(&mut patch, Frame::Header)?[..];
    let result = Content::read(&mut body).map_err(within_frame)?;
    let mut bases = Vec::new();
    while !body.is_empty() {
        ensure(bases.len() < MAX_BASES, "it lists too many old files")?;
        bases.push(Content::read(&mut body).map_err(within_frame)?);
    }
    Ok(Header { result, bases })
}
