//! A plan says how a stretch of the result, the target, lines up with the source.

mod coding;
pub mod moves;

use std::ops::Range;

use crate::deflate::Recipe;
use crate::layer::source::OldStream;
use crate::program::Program;

pub const MAX_TARGET: usize = 128 << 20;
pub const MAX_COVERS: usize = 160_000;
pub const MAX_STREAMS: usize = 32_768;
pub const MAX_PROGRAMS: usize = 1024;
pub const MIN_COPY: u32 = 32 << 10;

/// A piece of the target that resembles a piece of the source.
#[derive(Clone, Copy, Default)]
pub struct Cover {
    pub new: u32,
    pub length: u32,
    pub old: u64,
}

impl Cover {
    pub fn end(&self) -> u32 {
        self.new + self.length
    }

    pub fn diagonal(&self) -> i64 {
        self.old as i64 - i64::from(self.new)
    }
}

/// A piece of the target that is deflated on its way into the result.
#[derive(Clone, Default)]
pub struct NewStream {
    pub span: Range<u32>,
    pub recipe: Recipe,
}

/// Every list is in order, and its items do not overlap.
#[derive(Default)]
pub struct Plan {
    pub length: u32,
    pub covers: Vec<Cover>,
    /// Long pieces of covers that are exactly equal, and which segments therefore leave out.
    pub copies: Vec<Range<u32>>,
    pub old_streams: Vec<OldStream>,
    pub new_streams: Vec<NewStream>,
    pub old_programs: Vec<Program>,
    pub new_programs: Vec<Program>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Likeness {
    Copied,
    Covered,
    /// Between covers. The position in the source runs on from the last one.
    Fresh,
}

impl Plan {
    /// Cuts a span of the target into pieces of one likeness.
    pub fn pieces(&self, mut span: Range<u32>) -> impl Iterator<Item = (Likeness, Cover)> {
        let mut next = self.covers.partition_point(|cover| cover.end() <= span.start);
        std::iter::from_fn(move || {
            let new = span.clone().next()?;
            next += usize::from(self.covers.get(next).is_some_and(|cover| cover.end() <= new));
            let copy = self.copies.get(self.copies.partition_point(|copy| copy.end <= new));
            let (likeness, end, diagonal) = match (self.covers.get(next), copy) {
                (Some(cover), Some(copy)) if cover.new <= new && copy.start <= new => {
                    (Likeness::Copied, cover.end().min(copy.end), cover.diagonal())
                }
                (Some(cover), _) if cover.new <= new => (
                    Likeness::Covered,
                    cover.end().min(copy.map_or(u32::MAX, |copy| copy.start)),
                    cover.diagonal(),
                ),
                (cover, _) => {
                    let diagonal = self.covers[..next].last().map_or(0, Cover::diagonal);
                    (Likeness::Fresh, cover.map_or(u32::MAX, |cover| cover.new), diagonal)
                }
            };
            span.start = end.min(span.end);
            Some((likeness, Cover { new, length: span.start - new, old: (i64::from(new) + diagonal) as u64 }))
        })
    }

    /// The pieces of a span that its segment has to code.
    pub fn coded(&self, span: Range<u32>) -> impl Iterator<Item = (Likeness, Cover)> {
        self.pieces(span).filter(|piece| piece.0 != Likeness::Copied)
    }

    pub fn stream_around(&self, at: u32) -> Option<&NewStream> {
        let next = self.new_streams.partition_point(|stream| stream.span.end <= at);
        self.new_streams.get(next).filter(|stream| stream.span.start < at)
    }
}
