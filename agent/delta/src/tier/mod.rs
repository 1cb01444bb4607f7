//! Segments, and the three ways to code one.

pub mod fast;
mod model;

use std::ops::Range;

use crate::entropy::range::{Decoder, Encoder};
use crate::error::{Error, ensure};
use crate::format::{put_number, take, take_number, within_frame};
use crate::layer::source::{self, Source};
use crate::plan::Plan;
use crate::plan::moves::Moves;
use crate::predict::{Tier, walk};
use model::Model;

/// The most bytes that one segment codes. Copies do not count.
pub const MAX_CODED: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Plain,
    Fast,
    Modelled,
}

/// A plan, with all that its segments need.
pub struct Context<'a> {
    pub plan: Plan,
    pub moves: Moves,
    pub source: Source<'a>,
}

impl<'a> Context<'a> {
    pub fn new(plan: Plan, bases: &'a [crate::layer::Layer<'a>]) -> Self {
        Self { moves: Moves::new(&plan), source: Source::new(bases, &plan.old_streams), plan }
    }

    fn walk(&self, span: &Range<u32>, bytes: &mut [u8], tier: &mut impl Tier) -> Result<(), Error> {
        walk(&self.plan, &self.moves, span.clone(), &mut self.source.reader(), bytes, tier)
    }

    /// The fast tier's streams, before compression.
    pub fn split(
        &self,
        span: &Range<u32>,
        bytes: &mut [u8],
    ) -> Result<([Vec<u8>; fast::STREAMS], fast::Work), Error> {
        let mut writer = fast::Writer::default();
        self.walk(span, bytes, &mut writer)?;
        let work = writer.work;
        Ok((writer.finish(), work))
    }

    pub fn model(&self, span: &Range<u32>, bytes: &mut [u8]) -> Result<Vec<u8>, Error> {
        let mut model = Model::new(Encoder::default());
        self.walk(span, bytes, &mut model)?;
        Ok(model.into_bits().finish())
    }

    /// What a reader of the source may hold: inflated streams, and one that is still packed.
    pub fn reader_memory(&self) -> usize {
        let streams = &self.plan.old_streams;
        let plain: usize = streams.iter().map(|stream| stream.plain as usize).sum();
        plain.min(source::CACHE) + streams.iter().map(|stream| stream.packed as usize).max().unwrap_or(0)
    }
}

/// The body of a plain or fast segment: each stream's size, its compressed size, and its zstd frame.
pub fn pack(streams: &[impl AsRef<[u8]>], level: i32) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    for stream in streams.iter().map(AsRef::as_ref) {
        put_number(&mut body, stream.len() as u64);
        if !stream.is_empty() {
            let packed = zstd::bulk::compress(stream, level)?;
            put_number(&mut body, packed.len() as u64);
            body.extend(packed);
        }
    }
    Ok(body)
}

/// Takes one stream off `body`, and its size off `room`.
fn unpack(body: &mut &[u8], room: &mut usize) -> Result<Vec<u8>, Error> {
    let mut stream = vec![0; take_number(body, *room as u64)? as usize];
    *room -= stream.len();
    if !stream.is_empty() {
        let length = take_number(body, u32::MAX.into())? as usize;
        let packed = body.split_off(..length).ok_or(Error::Truncated)?;
        let size = zstd::bulk::decompress_to_buffer(packed, &mut stream[..]).ok();
        ensure(size == Some(stream.len()), "a segment does not decompress")?;
    }
    Ok(stream)
}

pub struct Segment {
    pub method: Method,
    /// Its part of the target.
    pub span: Range<u32>,
    /// The length and CRC-32 of its part of the result, by which resuming knows it.
    pub yields: u64,
    pub checksum: u32,
    pub body: Vec<u8>,
}

impl Segment {
    pub fn to_frame(&self) -> Vec<u8> {
        let mut frame = vec![self.method as u8];
        put_number(&mut frame, self.span.len() as u64);
        put_number(&mut frame, self.yields);
        frame.extend(self.checksum.to_le_bytes());
        frame.extend(&self.body);
        frame
    }

    /// Reads the segment that begins at `start` of the plan's target.
    pub fn from_frame(mut frame: Vec<u8>, plan: &Plan, start: u32) -> Result<Self, Error> {
        let mut rest = &frame[..];
        let method = [Method::Plain, Method::Fast, Method::Modelled][take_number(&mut rest, 2)? as usize];
        let span = start..start + take_number(&mut rest, (plan.length - start).into())? as u32;
        let (yields, checksum) = (take_number(&mut rest, u64::MAX)?, u32::from_le_bytes(take(&mut rest)?));
        frame.drain(..frame.len() - rest.len());
        let segment = Self { method, span, yields, checksum, body: frame };
        let whole = !segment.span.is_empty() && plan.stream_around(segment.span.end).is_none();
        ensure(whole && segment.coded(plan) <= MAX_CODED, "a segment has a wrong length")?;
        Ok(segment)
    }

    fn coded(&self, plan: &Plan) -> usize {
        plan.coded(self.span.clone()).map(|piece| piece.1.length as usize).sum()
    }

    /// The most memory that decoding takes.
    pub fn memory(&self, context: &Context) -> usize {
        let coded = self.coded(&context.plan);
        let tables = match self.method {
            Method::Plain => 256 << 10,
            Method::Fast => coded + (1 << 20) + context.reader_memory(),
            Method::Modelled => (4 << model::TABLE_BITS) + (5 << 19) + context.reader_memory(),
        };
        self.body.len() + coded + tables
    }

    /// The bytes of its span, without the copies.
    pub fn decode(&self, context: &Context) -> Result<Vec<u8>, Error> {
        let (mut body, coded) = (&self.body[..], self.coded(&context.plan));
        let mut room = coded;
        if self.method == Method::Plain {
            let bytes = unpack(&mut body, &mut room).map_err(within_frame)?;
            return ensure(room == 0, "a segment ends early").map(|()| bytes);
        }
        let mut bytes = vec![0; coded];
        if self.method == Method::Modelled {
            context.walk(&self.span, &mut bytes, &mut Model::new(Decoder::new(body)))?;
        } else {
            let mut streams: [Vec<u8>; fast::STREAMS] = Default::default();
            for stream in &mut streams {
                *stream = unpack(&mut body, &mut room).map_err(within_frame)?;
            }
            let mut reader = fast::Reader::new(streams.each_ref().map(Vec::as_slice));
            context.walk(&self.span, &mut bytes, &mut reader)?;
            reader.finish()?;
        }
        Ok(bytes)
    }
}
