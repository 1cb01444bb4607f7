//! Turns decoded segments into the result: adds the copies, deflates, restores tar checksums, and verifies.

use std::io;

use sha2::{Digest, Sha256};

use crate::Content;
use crate::error::{Error, ensure};
use crate::layer::source::Reader;
use crate::layer::{Layer, TAR_BLOCK, toggle_checksums};
use crate::plan::{Likeness, Plan};
use crate::tier::Segment;

const CHUNK: usize = 64 << 10;

/// Takes bytes of the result, with their position. They come in order.
pub type Output<'a> = &'a mut dyn FnMut(u64, &[u8]) -> io::Result<()>;

pub struct Sink<'a> {
    output: Output<'a>,
    expected: Content,
    hash: Sha256,
    checksum: crc32fast::Hasher,
    /// Bytes that wait for the rest of their tar block.
    pending: Vec<u8>,
    /// How many bytes were taken in, and how many of those the output held from the start.
    pub length: u64,
    kept: u64,
}

impl<'a> Sink<'a> {
    pub fn new(output: Output<'a>, expected: Content) -> Self {
        Self {
            output,
            expected,
            hash: Sha256::new(),
            checksum: Default::default(),
            pending: Vec::new(),
            length: 0,
            kept: 0,
        }
    }

    /// Takes a segment's bytes from an earlier attempt, if they are all there and right.
    pub fn keep(&mut self, segment: &Segment, earlier: Layer) -> Result<bool, Error> {
        let (start, end) = (self.length, self.length.saturating_add(segment.yields));
        if end > earlier.size {
            return Ok(false);
        }
        let chunks =
            || (start..end).step_by(CHUNK).map(|at| earlier.read(at, (end - at).min(CHUNK as u64) as usize));
        let mut checksum = crc32fast::Hasher::new();
        chunks().try_for_each(|chunk| chunk.map(|chunk| checksum.update(&chunk)))?;
        if checksum.finalize() != segment.checksum {
            return Ok(false);
        }
        self.kept = end;
        chunks().try_for_each(|chunk| self.push(&chunk?))?;
        self.checksum.reset();
        Ok(true)
    }

    pub fn write(
        &mut self,
        segment: &Segment,
        mut coded: &[u8],
        plan: &Plan,
        source: &mut Reader,
    ) -> Result<(), Error> {
        let mut streams =
            plan.new_streams.iter().skip_while(|stream| stream.span.end <= segment.span.start).peekable();
        let (mut at, mut buffer, start) = (segment.span.start, Vec::new(), self.length);
        while at < segment.span.end {
            let stream = streams.next_if(|stream| stream.span.start == at);
            let until_stream = streams.peek().map_or(u32::MAX, |stream| stream.span.start);
            let end = stream
                .map_or(until_stream.min(segment.span.end).min(at + CHUNK as u32), |stream| stream.span.end);
            buffer.clear();
            buffer.reserve_exact((end - at) as usize);
            for (likeness, piece) in plan.pieces(at..end) {
                let (filled, length) = (buffer.len(), piece.length as usize);
                if likeness == Likeness::Copied {
                    buffer.resize(filled + length, 0);
                    source.read(piece.old, &mut buffer[filled..])?;
                } else {
                    buffer.extend(coded.split_off(..length).ok_or(Error::Corrupt("a segment ends early"))?);
                }
            }
            match stream {
                Some(stream) => {
                    stream.recipe.deflate(&buffer).chunks(CHUNK).try_for_each(|chunk| self.push(chunk))?
                }
                None => self.push(&buffer)?,
            }
            at = end;
        }
        let found = (self.length - start, std::mem::take(&mut self.checksum).finalize());
        ensure(found == (segment.yields, segment.checksum), "a segment gives the wrong bytes")
    }

    fn push(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.length += bytes.len() as u64;
        ensure(self.length <= self.expected.size, "the result is too long")?;
        self.checksum.update(bytes);
        self.pending.extend(bytes);
        if self.pending.len() >= CHUNK {
            self.emit(self.pending.len() / TAR_BLOCK * TAR_BLOCK)?;
        }
        Ok(())
    }

    fn emit(&mut self, length: usize) -> io::Result<()> {
        let at = self.length - self.pending.len() as u64;
        let ready = &mut self.pending[..length];
        toggle_checksums(ready);
        self.hash.update(&ready);
        // A block that the earlier attempt had right only in part may hold a wrong checksum.
        let kept = self.kept.saturating_sub(TAR_BLOCK as u64).saturating_sub(at).min(length as u64);
        (self.output)(at + kept, &ready[kept as usize..])?;
        self.pending.drain(..length);
        Ok(())
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.emit(self.pending.len())?;
        ensure(self.hash.finalize()[..] == self.expected.sha256, "the result has the wrong digest")
    }
}
