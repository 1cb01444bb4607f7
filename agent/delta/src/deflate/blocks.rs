//! Cuts matches and literals into blocks, and writes each in its shortest form (RFC 1951).

use super::huffman::{codes, lengths};

const END_OF_BLOCK: usize = 256;
const LENGTH_ORDER: [usize; 19] = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];

/// A symbol, the value of its extra bits, and their number.
type Symbol = (usize, u32, u32);

/// Lengths and distances share a scheme: `2^kept` symbols for each power of two.
fn bucket(value: usize, kept: u32) -> Symbol {
    let extra = (value | 1).ilog2().saturating_sub(kept);
    (((extra as usize) << kept) + (value >> extra), value as u32 & ((1 << extra) - 1), extra)
}

fn tally(symbols: impl Iterator<Item = Symbol>, alphabet: usize) -> Vec<u32> {
    let mut counts = vec![0; alphabet];
    symbols.for_each(|symbol| counts[symbol.0] += 1);
    counts
}

fn cost(counts: &[u32], lengths: &[u8]) -> usize {
    counts.iter().zip(lengths).map(|(&count, &length)| count as usize * usize::from(length)).sum()
}

/// Code lengths, with runs shortened.
fn describe(lengths: &[u8], out: &mut Vec<Symbol>) {
    for run in lengths.chunk_by(|a, b| a == b) {
        let (length, mut left) = (usize::from(run[0]), run.len() as u32);
        if length != 0 {
            out.push((length, 0, 0));
            left -= 1;
        }
        while left >= 3 {
            let taken = left.min(if length == 0 { 138 } else { 6 });
            out.push(match (length, taken) {
                (0, 11..) => (18, taken - 11, 7),
                (0, _) => (17, taken - 3, 3),
                _ => (16, taken - 3, 2),
            });
            left -= taken;
        }
        out.extend((0..left).map(|_| (length, 0, 0)));
    }
}

#[derive(Default)]
pub struct Blocks<'a> {
    /// From the start of the open block, of which `taken` bytes are parsed.
    plain: &'a [u8],
    taken: usize,
    like_gzip: bool,
    heads: Vec<Symbol>,
    distances: Vec<Symbol>,
    out: Vec<u8>,
    pending: u64,
    pending_bits: u32,
}

impl<'a> Blocks<'a> {
    pub fn new(plain: &'a [u8], like_gzip: bool) -> Self {
        Self { plain, like_gzip, ..Self::default() }
    }

    /// Adds a match, or a literal if `length` is 1.
    pub fn push(&mut self, length: usize, distance: usize) {
        self.heads.push(match length {
            1 => (self.plain[self.taken].into(), 0, 0),
            258 => (285, 0, 0),
            _ => {
                let (symbol, value, extra) = bucket(length - 3, 2);
                (257 + symbol, value, extra)
            }
        });
        self.distances.extend((length > 1).then(|| bucket(distance - 1, 1)));
        self.taken += length;
    }

    /// Follows a `push` of `length` bytes.
    pub fn end_if_full(&mut self, length: usize) {
        let count = self.heads.len();
        let gzip_is_content = || {
            let estimate =
                count + self.distances.iter().map(|symbol| 5 + symbol.2 as usize).sum::<usize>() / 8;
            // gzip counts only the first byte of the last match.
            self.distances.len() < count / 2 && estimate < (self.taken + 1 - length) / 2
        };
        let full = match self.like_gzip {
            true => count == 32767 || (count.is_multiple_of(4096) && gzip_is_content()),
            false => count == 16383,
        };
        if full {
            self.end(false);
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.end(true);
        self.put(0, 7);
        self.out
    }

    fn end(&mut self, last: bool) {
        let (mut heads, distances) = (std::mem::take(&mut self.heads), std::mem::take(&mut self.distances));
        let block;
        (block, self.plain) = self.plain.split_at(std::mem::take(&mut self.taken));
        heads.push((END_OF_BLOCK, 0, 0));
        let counts = [tally(heads.iter().copied(), 286), tally(distances.iter().copied(), 30)];
        let own = [lengths(&counts[0], 15), lengths(&counts[1], 15)];
        let fixed = [[&[8; 144][..], &[9; 112], &[7; 24], &[8; 8]].concat(), vec![5; 30]];

        let mut description = Vec::new();
        own.iter().for_each(|lengths| describe(lengths, &mut description));
        let mut inner = lengths(&tally(description.iter().copied(), 19), 7);
        inner.resize(19, 0);
        let listed = LENGTH_ORDER.iter().rposition(|&symbol| inner[symbol] != 0).unwrap_or(0).max(3) + 1;
        let described: usize = description.iter().map(|s| usize::from(inner[s.0]) + s.2 as usize).sum();

        let extra: usize = heads.iter().chain(&distances).map(|symbol| symbol.2 as usize).sum();
        let bits = |code: &[Vec<u8>; 2]| 3 + extra + cost(&counts[0], &code[0]) + cost(&counts[1], &code[1]);
        let (own_size, fixed_size) =
            ((bits(&own) + 14 + 3 * listed + described).div_ceil(8), bits(&fixed).div_ceil(8));

        self.put(last.into(), 1);
        if block.len() + 4 <= own_size.min(fixed_size) {
            self.put(0, 2);
            self.put(0, (8 - self.pending_bits) % 8);
            self.put((block.len() as u32 & 0xffff) | !(block.len() as u32) << 16, 32);
            self.out.extend(block);
        } else if fixed_size <= own_size {
            self.put(1, 2);
            self.put_symbols(&heads, &distances, &fixed);
        } else {
            self.put(2, 2);
            self.put(own[0].len() as u32 - 257, 5);
            self.put(own[1].len() as u32 - 1, 5);
            self.put(listed as u32 - 4, 4);
            LENGTH_ORDER[..listed].iter().for_each(|&symbol| self.put(inner[symbol].into(), 3));
            self.put_symbols(&description, &[], &[inner, Vec::new()]);
            self.put_symbols(&heads, &distances, &own);
        }
    }

    fn put_symbols(&mut self, heads: &[Symbol], distances: &[Symbol], lengths: &[Vec<u8>; 2]) {
        let (head_codes, distance_codes) = (codes(&lengths[0]), codes(&lengths[1]));
        let mut distances = distances.iter();
        let mut put = |codes: &[(u32, u32)], &(symbol, value, extra): &Symbol| {
            let (code, length) = codes[symbol];
            self.put(code | value << length, length + extra);
        };
        for head in heads {
            put(&head_codes, head);
            if head.0 > END_OF_BLOCK
                && let Some(distance) = distances.next()
            {
                put(&distance_codes, distance);
            }
        }
    }

    fn put(&mut self, value: u32, bits: u32) {
        self.pending |= u64::from(value) << self.pending_bits;
        self.pending_bits += bits;
        while self.pending_bits >= 8 {
            self.out.push(self.pending as u8);
            self.pending >>= 8;
            self.pending_bits -= 8;
        }
    }
}
