//! A suffix array takes five times its text, so of a large source only what a part resembles is indexed.

use std::cmp::Reverse;
use std::ops::Range;

use crate::entropy::hash;
use crate::error::Error;
use crate::layer::source::Source;

/// Up to this size the whole source is indexed.
const SMALL: u64 = 72 << 20;
const MAX_WINDOW: u64 = 176 << 20;
const CHUNK: u64 = 256 << 10;
/// Changed bytes leave no landmarks, but tend to lie near some that do.
const REACH: usize = 8;

/// Hashes of the source at places chosen by content, each with its chunk. Sorted.
pub struct Landmarks {
    size: u64,
    marks: Vec<(u64, u32)>,
}

/// Calls `found` with the hash of the 64 bytes before about one place in every `size / 2^21`.
fn scan(bytes: &[u8], size: u64, mut found: impl FnMut(u64)) {
    let gears: [u64; 256] =
        std::array::from_fn(|i| u64::from(hash(i as u32, 1)) << 32 | u64::from(hash(i as u32, 2)));
    let (spacing, mut rolling, mut allowed) = ((size >> 21).max(256), 0_u64, 0);
    let threshold = u64::MAX / spacing;
    for (at, &byte) in bytes.iter().enumerate() {
        rolling = (rolling << 1).wrapping_add(gears[usize::from(byte)]);
        if rolling < threshold && at >= allowed {
            found(rolling);
            allowed = at + spacing as usize / 4;
        }
    }
}

impl Landmarks {
    pub fn new(source: &Source) -> Result<Self, Error> {
        let (size, mut marks) = (source.size(), Vec::new());
        let (mut reader, mut bytes) = (source.reader(), vec![0; CHUNK as usize]);
        for chunk in 0..if size > SMALL { size.div_ceil(CHUNK) } else { 0 } {
            reader.read(chunk * CHUNK, &mut bytes)?;
            scan(&bytes, size, |mark| marks.push((mark, chunk as u32)));
        }
        marks.sort_unstable();
        marks.dedup();
        Ok(Self { size, marks })
    }

    /// The spans of the source to index for `target`, in order.
    pub fn window(&self, target: &[u8]) -> Vec<Range<u64>> {
        if self.size <= SMALL {
            return std::iter::once(0..self.size).collect();
        }
        let mut votes = vec![0_u64; self.size.div_ceil(CHUNK) as usize];
        scan(target, self.size, |mark| {
            let from = &self.marks[self.marks.partition_point(|other| other.0 < mark)..];
            let holders = from.iter().take(16).take_while(|other| other.0 == mark);
            let share = 4096 / (holders.clone().count() as u64).pow(2).max(1);
            holders.for_each(|&(_, chunk)| votes[chunk as usize] += share);
        });
        let score = |chunk: usize| {
            let near = votes[chunk.saturating_sub(REACH)..].iter().take(2 * REACH + 1);
            votes[chunk] + near.sum::<u64>() / 64
        };
        let mut chunks: Vec<usize> = (0..votes.len()).filter(|&chunk| score(chunk) >= 256).collect();
        chunks.sort_by_cached_key(|&chunk| Reverse(score(chunk)));
        chunks.truncate((MAX_WINDOW / CHUNK) as usize);
        chunks.sort_unstable();
        let span = |run: &[usize]| run[0] as u64 * CHUNK..self.size.min((run[0] + run.len()) as u64 * CHUNK);
        chunks.chunk_by(|a, b| a + 1 == *b).map(span).collect()
    }
}
