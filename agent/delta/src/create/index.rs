//! Exact matches in the old bytes, from a suffix array.

use std::io;

use crate::layer::common_prefix;

/// Longer matches are not told apart.
const NEEDLE: usize = 512;
const NEIGHBOURS: usize = 12;

pub struct Index<'a> {
    pub text: &'a [u8],
    suffixes: Vec<i32>,
    /// A bit for the hash of each `MIN_MATCH` bytes of the text. Most searches for new bytes end here.
    present: Vec<u64>,
    /// Where the suffixes with each first two bytes start.
    buckets: Vec<u32>,
}

pub const MIN_MATCH: usize = 8;

fn bucket(bytes: &[u8]) -> usize {
    usize::from(bytes[0]) << 8 | bytes.get(1).map_or(0, |&byte| usize::from(byte))
}

fn presence(bytes: &[u8], words: usize) -> Option<(usize, u64)> {
    let hash = u64::from_le_bytes(*bytes.first_chunk::<MIN_MATCH>()?).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Some((((hash >> 32) * words as u64 >> 32) as usize, 1 << (hash >> 26 & 63) | 1 << (hash >> 20 & 63)))
}

impl<'a> Index<'a> {
    pub fn new(text: &'a [u8]) -> io::Result<Self> {
        let sorting = libsais::SuffixArrayConstruction::for_text(text).in_owned_buffer32().single_threaded();
        let suffixes = sorting
            .run()
            .map_err(|error| io::Error::other(format!("cannot sort suffixes: {error:?}")))?
            .into_vec();
        let (mut buckets, mut present) = (vec![0; (1 << 16) + 1], vec![0; text.len() / 10 + 1]);
        for at in 0..text.len() {
            buckets[bucket(&text[at..]) + 1] += 1;
            if let Some((word, bits)) = presence(&text[at..], present.len()) {
                present[word] |= bits;
            }
        }
        (1..buckets.len()).for_each(|i| buckets[i] += buckets[i - 1]);
        Ok(Self { text, suffixes, present, buckets })
    }

    /// Calls `found` with the position and length of the longest matches of `bytes`.
    pub fn search(&self, bytes: &[u8], mut found: impl FnMut(usize, usize)) {
        if presence(bytes, self.present.len()).is_none_or(|(word, bits)| self.present[word] & bits != bits) {
            return;
        }
        let needle = &bytes[..bytes.len().min(NEEDLE)];
        let suffixes =
            &self.suffixes[self.buckets[bucket(needle)] as usize..self.buckets[bucket(needle) + 1] as usize];
        let (below, above) =
            suffixes.split_at(suffixes.partition_point(|&at| &self.text[at as usize..] < needle));
        let measure = |&at: &i32| (at as usize, common_prefix(&self.text[at as usize..], needle));
        let longest =
            below.last().into_iter().chain(above.first()).map(|at| measure(at).1).max().unwrap_or(0);
        let good = |found: &(usize, usize)| found.1 >= longest.saturating_sub(6).max(MIN_MATCH);
        let below = below.iter().rev().take(NEIGHBOURS).map(measure).take_while(good);
        below
            .chain(above.iter().take(NEIGHBOURS).map(measure).take_while(good))
            .for_each(|(at, length)| found(at, length));
    }
}
