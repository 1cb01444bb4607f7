//! Deflate streams that can be opened and later rebuilt bit for bit.
//!
//! Rebuilding must make the choices that zlib or GNU gzip made, on every CPU and in every later
//! covey. No library promises that, so the compressor is part of the format.

mod blocks;
mod huffman;
mod matches;

use flate2::{Decompress, FlushDecompress, Status};

/// The largest stream that is opened, both packed and inflated.
pub const MAX_STREAM: usize = 1 << 20;

/// A level from 4 to 9, plus 16 where blocks end as in GNU gzip.
#[derive(Clone, Copy, Default)]
pub struct Recipe(pub u8);

impl Recipe {
    pub const LIKELIEST_FIRST: [u8; 8] = [6, 9, 16 + 9, 16 + 6, 5, 7, 8, 4];

    pub fn deflate(self, plain: &[u8]) -> Vec<u8> {
        let mut blocks = blocks::Blocks::new(plain, self.0 & 16 != 0);
        matches::parse(plain, self.0 & 15, &mut blocks);
        blocks.finish()
    }
}

/// Inflates the stream at the start of `packed` into `plain`. Returns both lengths if it fits.
pub fn inflate(packed: &[u8], plain: &mut [u8]) -> Option<(usize, usize)> {
    let mut state = Decompress::new(false);
    let status = state.decompress(packed, plain, FlushDecompress::Finish).ok()?;
    (status == Status::StreamEnd).then(|| (state.total_in() as usize, state.total_out() as usize))
}

/// If `bytes` start like a deflated zip entry or a gzip file, the length of that header.
pub fn header_length(bytes: &[u8]) -> Option<usize> {
    let short = |at: usize| Some(usize::from(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?)));
    match *bytes {
        [b'P', b'K', 3, 4, _, _, _, _, 8, 0, ..] => Some(30 + short(26)? + short(28)?),
        [0x1f, 0x8b, 8, flags @ ..32, ..] => {
            let mut length = if flags & 4 != 0 { 12 + short(10)? } else { 10 };
            for _name_or_comment in 0..(flags & 24).count_ones() {
                length += bytes.get(length..)?.iter().take(1024).position(|&byte| byte == 0)? + 1;
            }
            Some(length + usize::from(flags & 2))
        }
        _ => None,
    }
}
