//! Cuts the new file into the parts that get a plan each.

use std::ops::Range;

use super::survey::Survey;
use crate::deflate::{Recipe, inflate};
use crate::error::Error;
use crate::layer::Layer;
use crate::layer::source::OldStream;
use crate::plan::{MAX_STREAMS, MAX_TARGET, NewStream, Plan};

/// A part ends here, unless that would cut a program that fits in `MAX_TARGET`.
const USUAL: u64 = 80 << 20;

pub struct Part {
    /// Where it lies in the new file, and where each of the plan's new streams does.
    pub span: Range<u64>,
    streams: Vec<OldStream>,
    pub plan: Plan,
}

/// The recipe that rebuilds a stream, trying first the one that worked last.
pub fn recipe_for(layer: Layer, stream: OldStream, last: Recipe) -> Result<Option<Recipe>, Error> {
    let (packed, mut plain) =
        (layer.read(stream.at, stream.packed as usize)?, vec![0; stream.plain as usize]);
    inflate(&packed, &mut plain);
    let others = Recipe::LIKELIEST_FIRST.into_iter().filter(|&recipe| recipe != last.0).map(Recipe);
    Ok([last].into_iter().chain(others).find(|recipe| recipe.deflate(&plain) == packed))
}

pub fn cut(size: u64, survey: &Survey, mut opened: &[(OldStream, Recipe)]) -> Vec<Part> {
    let (mut parts, mut start) = (Vec::new(), 0);
    while start < size {
        let (mut plan, mut streams) = (Plan::default(), Vec::new());
        // The target is the part with its streams inflated: `at` in the file is `length` in the target.
        let (mut at, mut length) = (start, 0);
        let end = loop {
            let next = opened.first().map_or(size, |(stream, _)| stream.at);
            let mut end = next.min(at + USUAL.saturating_sub(length));
            let first = survey.programs.partition_point(|program| program.end() <= at as i64);
            for program in &survey.programs[first..] {
                let (from, to) = (program.start as u64, program.end() as u64);
                if from >= end {
                    break;
                } else if length + to - at <= MAX_TARGET as u64 {
                    end = end.max(to);
                } else if from > start {
                    end = from;
                    break;
                }
                let mut program = program.clone();
                program.start += length as i64 - at as i64;
                plan.new_programs.push(program);
            }
            length += end - at;
            match opened.split_first() {
                Some((&(stream, recipe), rest))
                    if end == next && length < USUAL && streams.len() < MAX_STREAMS =>
                {
                    plan.new_streams
                        .push(NewStream { span: length as u32..length as u32 + stream.plain, recipe });
                    streams.push(stream);
                    (at, length, opened) =
                        (end + u64::from(stream.packed), length + u64::from(stream.plain), rest);
                }
                _ => break end,
            }
        };
        plan.length = length as u32;
        parts.push(Part { span: start..end, streams, plan });
        start = end;
    }
    parts
}

impl Part {
    pub fn target(&self, layer: Layer) -> Result<Vec<u8>, Error> {
        let (mut target, mut at) = (Vec::with_capacity(self.plan.length as usize), self.span.start);
        for stream in &self.streams {
            target.extend(layer.read(at, (stream.at - at) as usize)?);
            let filled = target.len();
            target.resize(filled + stream.plain as usize, 0);
            inflate(&layer.read(stream.at, stream.packed as usize)?, &mut target[filled..]);
            at = stream.at + u64::from(stream.packed);
        }
        target.extend(layer.read(at, (self.span.end - at) as usize)?);
        Ok(target)
    }

    /// Where a position of the target, outside any stream, lies in the new file.
    pub fn position_in_file(&self, plan: &Plan, at: u32) -> u64 {
        match plan.new_streams.partition_point(|stream| stream.span.end <= at).checked_sub(1) {
            Some(i) => {
                self.streams[i].at + u64::from(self.streams[i].packed + at - plan.new_streams[i].span.end)
            }
            None => self.span.start + u64::from(at),
        }
    }
}
