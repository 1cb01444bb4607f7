//! The source that a plan reads from: the bases end to end, then their opened streams.

use std::collections::VecDeque;

use super::Layer;
use crate::deflate::{MAX_STREAM, inflate};
use crate::error::{Error, ensure};

/// The most that a reader keeps of inflated streams.
pub const CACHE: usize = MAX_STREAM + (512 << 10);

/// A deflate stream in the bases.
#[derive(Clone, Copy, Default)]
pub struct OldStream {
    pub at: u64,
    pub packed: u32,
    pub plain: u32,
}

pub struct Source<'a> {
    bases: &'a [Layer<'a>],
    streams: Vec<OldStream>,
    /// Where each base and each stream starts, and where the last one ends.
    pub starts: Vec<u64>,
}

impl<'a> Source<'a> {
    pub fn new(bases: &'a [Layer<'a>], streams: &[OldStream]) -> Self {
        let mut starts = vec![0];
        for size in bases.iter().map(|base| base.size).chain(streams.iter().map(|stream| stream.plain.into()))
        {
            starts.push(starts[starts.len() - 1] + size);
        }
        Self { bases, streams: streams.to_vec(), starts }
    }

    pub fn size(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    pub fn size_of_bases(&self) -> u64 {
        self.starts[self.bases.len()]
    }

    /// Which base or stream holds a position.
    pub fn piece_at(&self, at: u64) -> usize {
        self.starts.partition_point(|&start| start <= at) - 1
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader { source: self, inflated: VecDeque::new() }
    }
}

pub struct Reader<'a> {
    pub source: &'a Source<'a>,
    /// Least recently used first.
    inflated: VecDeque<(usize, Vec<u8>)>,
}

impl Reader<'_> {
    /// Fills `out`, with zeros past the end of the source.
    pub fn read(&mut self, mut at: u64, mut out: &mut [u8]) -> Result<(), Error> {
        while !out.is_empty() && at < self.source.size() {
            let piece = self.source.piece_at(at);
            let offset = at - self.source.starts[piece];
            let length = (self.source.starts[piece + 1] - at).min(out.len().min(1 << 16) as u64) as usize;
            let filled;
            (filled, out) = out.split_at_mut(length);
            match self.source.bases.get(piece) {
                Some(base) => filled.copy_from_slice(&base.read(offset, length)?),
                None => filled.copy_from_slice(&self.stream(piece)?[offset as usize..][..length]),
            }
            at += length as u64;
        }
        out.fill(0);
        Ok(())
    }

    fn stream(&mut self, piece: usize) -> Result<&[u8], Error> {
        let cached = self.inflated.iter().rposition(|entry| entry.0 == piece);
        let entry = match cached.and_then(|at| self.inflated.remove(at)) {
            Some(entry) => entry,
            None => (piece, self.inflate(self.source.streams[piece - self.source.bases.len()])?),
        };
        self.inflated.push_back(entry);
        Ok(&self.inflated[self.inflated.len() - 1].1)
    }

    fn inflate(&mut self, stream: OldStream) -> Result<Vec<u8>, Error> {
        let (packed, size) = (stream.packed as usize, stream.plain as usize);
        while self.inflated.len() > 64
            || self.inflated.iter().map(|e| e.1.len()).sum::<usize>() + size > CACHE
        {
            self.inflated.pop_front();
        }
        let piece = self.source.piece_at(stream.at);
        let base =
            self.source.bases.get(piece).ok_or(Error::Corrupt("a stream lies outside the old files"))?;
        let mut plain = vec![0; size];
        let found = inflate(&base.read(stream.at - self.source.starts[piece], packed)?, &mut plain);
        ensure(found == Some((packed, size)), "a stream of an old file does not inflate as planned")?;
        Ok(plain)
    }
}
