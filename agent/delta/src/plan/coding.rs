//! Writes and reads a plan with the same code, which also enforces its limits.

use std::ops::Range;

use super::{Cover, MAX_COVERS, MAX_PROGRAMS, MAX_STREAMS, MAX_TARGET, MIN_COPY, Plan};
use crate::deflate::{MAX_STREAM, Recipe};
use crate::entropy::range::{Bits, Decoder, Encoder};
use crate::entropy::{Mixer, bit_length, fold, unfold};
use crate::error::{Error, ensure};
use crate::program::{Kind, MAX_SECTIONS, Program};

/// More than any source holds.
const FAR: u64 = 1 << 46;
const KINDS: [Kind; 4] = [Kind::Arm64, Kind::X86, Kind::Data, Kind::Unloaded];

/// Each has its own statistics.
#[derive(Clone, Copy)]
enum Field {
    Count,
    Gap,
    Anchor,
    Jump,
    Length,
    SpanGap,
    SpanLength,
    Recipe,
    StreamGap,
    Packed,
    Plain,
    ProgramGap,
    Top,
    Kind,
    SectionGap,
    SectionLength,
    Bias,
}

impl Plan {
    pub fn encode(&mut self) -> Result<Vec<u8>, Error> {
        let mut coder = Coder(Mixer::new(Encoder::default(), 18));
        coder.plan(self)?;
        Ok(coder.0.bits.finish())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let mut plan = Self::default();
        Coder(Mixer::new(Decoder::new(bytes), 18)).plan(&mut plan)?;
        Ok(plan)
    }
}

struct Coder<B>(Mixer<B>);

impl<B: Bits> Coder<B> {
    fn within(&mut self, field: Field, value: u64, max: u64, near: u32, far: u32) -> Result<u64, Error> {
        let value = self.0.number(value, field as u32, near, far);
        ensure(value <= max && !self.0.bits.overran(), "a plan is out of range")?;
        Ok(value)
    }

    fn small(&mut self, field: Field, value: u32, max: u32, near: u32) -> Result<u32, Error> {
        Ok(self.within(field, value.into(), max.into(), near, 0)? as u32)
    }

    fn count<T: Clone + Default>(&mut self, list: &mut Vec<T>, max: usize) -> Result<(), Error> {
        let count = self.small(Field::Count, list.len() as u32, max as u32, max as u32)?;
        list.resize(count as usize, T::default());
        Ok(())
    }

    /// Codes a span that lies in `room`, and takes it off the front of that.
    fn span(&mut self, span: &mut Range<u32>, room: &mut Range<u32>, max: u32) -> Result<(), Error> {
        let gap =
            self.small(Field::SpanGap, span.start.wrapping_sub(room.start), room.end - room.start, max)?;
        let start = room.start + gap;
        room.start =
            start + self.small(Field::SpanLength, span.len() as u32, max.min(room.end - start), max)?;
        *span = start..room.start;
        ensure(start < room.start, "a plan has an empty span")
    }

    fn plan(&mut self, plan: &mut Plan) -> Result<(), Error> {
        plan.length = self.small(Field::Count, plan.length, MAX_TARGET as u32, 0)?;
        ensure(plan.length > 0, "a plan is empty")?;
        self.covers(&mut plan.covers, plan.length)?;

        self.count(&mut plan.copies, MAX_TARGET / MIN_COPY as usize)?;
        let mut room = 0..plan.length;
        plan.copies.iter_mut().try_for_each(|copy| self.span(copy, &mut room, u32::MAX))?;

        self.count(&mut plan.new_streams, MAX_STREAMS)?;
        let mut room = 0..plan.length;
        for stream in &mut plan.new_streams {
            self.span(&mut stream.span, &mut room, MAX_STREAM as u32)?;
            stream.recipe = Recipe(self.small(Field::Recipe, stream.recipe.0.into(), 31, 0)? as u8);
            ensure(Recipe::LIKELIEST_FIRST.contains(&stream.recipe.0), "a plan names an unknown compressor")?;
        }

        self.count(&mut plan.old_streams, MAX_STREAMS)?;
        let mut end = 0;
        for stream in &mut plan.old_streams {
            stream.at = end + self.within(Field::StreamGap, stream.at.wrapping_sub(end), FAR, 0, 0)?;
            stream.packed = self.small(Field::Packed, stream.packed, MAX_STREAM as u32, 0)?;
            stream.plain =
                self.small(Field::Plain, stream.plain, MAX_STREAM as u32, bit_length(stream.packed.into()))?;
            end = stream.at + u64::from(stream.packed);
        }
        self.programs(&mut plan.old_programs)?;
        self.programs(&mut plan.new_programs)
    }

    /// A cover's diagonal is coded as a jump from a recent one, or from where the last cover left the source.
    fn covers(&mut self, covers: &mut Vec<Cover>, length: u32) -> Result<(), Error> {
        self.count(covers, MAX_COVERS)?;
        let (mut last, mut anchors, mut history) = (Cover::default(), [0_i64; 17], 0);
        for cover in covers {
            let (end, size) = (last.end(), bit_length(last.length.into()));
            let phase = end & 3 | (last.new & 3) << 2;
            let gap = self.within(
                Field::Gap,
                cover.new.wrapping_sub(end).into(),
                (length - end).into(),
                size,
                phase,
            )?;
            cover.new = end + gap as u32;
            anchors[16] = last.diagonal() - gap as i64;

            let jump_from = |anchor: usize| fold(cover.diagonal() - anchors[anchor]);
            let price = |&i: &usize| {
                3 * bit_length(jump_from(i)) + 2 * bit_length(if i == 16 { 2 } else { i as u64 })
            };
            let best = (0..17).min_by_key(price).unwrap_or(0);
            let near = size / 2 + 32 * bit_length(gap).min(5);
            let anchor = self.within(Field::Anchor, best as u64, 16, near, history & 0xffff)? as usize;
            let jump = self.within(
                Field::Jump,
                jump_from(anchor),
                FAR,
                anchor as u32,
                near << 1 | u32::from(phase == 0),
            )?;
            let diagonal = anchors[anchor] + unfold(jump);
            cover.old = (i64::from(cover.new) + diagonal) as u64;

            let (near, far) = (
                bit_length(jump) + 64 * anchor.min(2) as u32,
                phase | (cover.new & 3) << 4 | (size / 2) << 6,
            );
            cover.length =
                self.within(Field::Length, cover.length.into(), (length - cover.new).into(), near, far)?
                    as u32;
            ensure(cover.length > 0 && cover.old < FAR, "a cover is out of range")?;
            anchors.copy_within(..if jump < 512 { anchor % 16 } else { 15 }, 1);
            anchors[0] = diagonal;
            history = history << 8 | (anchor.min(7) as u32) << 4 | (bit_length(jump) / 4);
            last = *cover;
        }
        Ok(())
    }

    fn programs(&mut self, programs: &mut Vec<Program>) -> Result<(), Error> {
        self.count(programs, MAX_PROGRAMS)?;
        let mut start = 0;
        for program in programs {
            start += unfold(self.within(Field::ProgramGap, fold(program.start - start), FAR, 0, 0)?);
            program.start = start;
            program.top = self.small(Field::Top, program.top, u32::MAX, 0)?;
            self.count(&mut program.sections, MAX_SECTIONS)?;
            let (mut end, mut bias) = (0, 0_u32);
            for (i, section) in (0..).zip(&mut program.sections) {
                let kind = KINDS.iter().position(|&kind| kind == section.kind).unwrap_or(0);
                section.kind = KINDS[self.small(Field::Kind, kind as u32, 3, i)? as usize];
                section.offset =
                    end + self.small(Field::SectionGap, section.offset.wrapping_sub(end), !end, i)?;
                section.length = self.small(Field::SectionLength, section.length, !section.offset, i)?;
                let change = section.address.wrapping_sub(section.offset).wrapping_sub(bias);
                bias = bias.wrapping_add(self.small(Field::Bias, change, u32::MAX, i)?);
                section.address = section.offset.wrapping_add(bias);
                end = section.offset + section.length;
            }
        }
        Ok(())
    }
}
