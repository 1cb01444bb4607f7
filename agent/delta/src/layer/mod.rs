//! Files as the codec sees them: tar checksums cancelled, and deflate streams opened.

pub mod source;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

pub const TAR_BLOCK: usize = 512;

/// Turns each right tar checksum into zeros, and back, so that a changed header is paid for once.
pub fn toggle_checksums(blocks: &mut [u8]) {
    for block in blocks.chunks_exact_mut(TAR_BLOCK).filter(|block| &block[257..262] == b"ustar") {
        let sum =
            block[..148].iter().chain(&[b' '; 8]).chain(&block[156..]).map(|&b| u32::from(b)).sum::<u32>();
        for (digit, byte) in block[148..154].iter_mut().rev().enumerate() {
            *byte ^= b'0' + (sum >> (3 * digit) & 7) as u8;
        }
    }
}

#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub file: &'a File,
    pub size: u64,
}

impl<'a> Layer<'a> {
    pub fn new(file: &'a File) -> io::Result<Self> {
        Ok(Self { file, size: file.metadata()?.len() })
    }

    /// Reads `length` bytes, or as many as there are.
    pub fn read(&self, at: u64, length: usize) -> io::Result<Vec<u8>> {
        let (at, end) = (at.min(self.size), (at + length as u64).min(self.size));
        let skipped = at as usize % TAR_BLOCK;
        let first = at - skipped as u64;
        let mut bytes = vec![0; (end.next_multiple_of(TAR_BLOCK as u64).min(self.size) - first) as usize];
        self.file.read_exact_at(&mut bytes, first)?;
        toggle_checksums(&mut bytes);
        bytes.truncate((end - first) as usize);
        bytes.drain(..skipped);
        Ok(bytes)
    }
}

/// The little-endian word at `at`, or zero past the end.
#[inline]
pub fn word_at(bytes: &[u8], at: usize) -> u32 {
    bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |word| u32::from_le_bytes(*word))
}

#[inline]
pub fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let mut length = 0;
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        let difference = u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b);
        if difference != 0 {
            return length + difference.trailing_zeros() as usize / 8;
        }
        length += 8;
    }
    length + a[length..].iter().zip(&b[length..]).take_while(|(a, b)| a == b).count()
}
