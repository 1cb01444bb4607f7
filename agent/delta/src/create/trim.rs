//! Cuts a plan down to what pays: the covers, old files, streams and programs that are really used.

use std::cmp::Reverse;
use std::ops::Range;

use crate::error::Error;
use crate::layer::common_prefix;
use crate::layer::source::Source;
use crate::plan::{Cover, Likeness, MAX_COVERS, MAX_PROGRAMS, MIN_COPY, Plan};
use crate::program::{Kind, Place, Program};

/// Spans of one numbering of the old bytes, in order, each with where it starts in another.
pub type Renumbering = Vec<(Range<u64>, u64)>;

/// Renumbers covers, and drops what lies in no span.
pub fn renumber(covers: &[Cover], spans: &Renumbering) -> Vec<Cover> {
    let mut result: Vec<Cover> = Vec::new();
    for cover in covers {
        let end = cover.old + u64::from(cover.length);
        let first = spans.partition_point(|(span, _)| span.end <= cover.old);
        for (span, start) in spans[first..].iter().take_while(|(span, _)| span.start < end) {
            let from = span.start.max(cover.old);
            let (new, length) = (cover.new + (from - cover.old) as u32, (span.end.min(end) - from) as u32);
            let piece = Cover { new, length, old: start + from - span.start };
            match result.last_mut() {
                Some(last) if last.end() == new && last.diagonal() == piece.diagonal() => {
                    last.length += length
                }
                _ => result.extend((length > 0).then_some(piece)),
            }
        }
    }
    result
}

/// Adds to `used` how many bytes the covers take from each base and stream.
pub fn count_use(covers: &[Cover], source: &Source, used: &mut [u64]) {
    for cover in covers {
        let (end, first) = (cover.old + u64::from(cover.length), source.piece_at(cover.old));
        for (used, span) in used[first..]
            .iter_mut()
            .zip(source.starts[first..].windows(2))
            .take_while(|(_, span)| span[0] < end)
        {
            *used += span[1].min(end) - span[0].max(cover.old);
        }
    }
}

/// Snaps covers to whole instructions, and keeps the longest if there are too many.
pub fn tidy(plan: &mut Plan) {
    let snap = |at: u32, up: bool| {
        let place = Place::find(&plan.new_programs, at.into());
        let into = if place.kind == Kind::Arm64 { place.address & 3 } else { 0 };
        if up && into > 0 { at + 4 - into } else { at.saturating_sub(into) }
    };
    // An instruction goes to the cover that has its last byte, which holds most of the opcode.
    let mut end = 0;
    plan.covers.retain_mut(|cover| {
        let start = snap(cover.new, false);
        let start = if start < end || cover.old < 4 { snap(cover.new, true) } else { start };
        let length = snap(cover.end(), false).saturating_sub(start);
        *cover = Cover { new: start, length, old: (cover.diagonal() + i64::from(start)) as u64 };
        end = if length > 0 { cover.end() } else { end };
        length > 0
    });
    if plan.covers.len() > MAX_COVERS {
        plan.covers.sort_by_key(|cover| Reverse(cover.length));
        plan.covers.truncate(MAX_COVERS);
        plan.covers.sort_by_key(|cover| cover.new);
    }
}

/// Finds the copies, and keeps only the programs that changed enough to repay their description.
pub fn compare(
    plan: &mut Plan,
    target: &[u8],
    source: &Source,
    old_programs: &[Program],
) -> Result<(), Error> {
    let (mut reader, mut old, mut copies) = (source.reader(), Vec::new(), Vec::new());
    let mut changed = vec![0; plan.new_programs.len()];
    let program_at = |programs: &[Program], at: i64| {
        let index = programs.partition_point(|program| program.end() <= at);
        programs.get(index).is_some_and(|program| program.start <= at).then_some(index)
    };
    for (likeness, piece) in plan.pieces(0..plan.length) {
        let new = &target[piece.new as usize..piece.end() as usize];
        let mut note = |at: usize, bytes: usize| {
            if let Some(index) = program_at(&plan.new_programs, i64::from(piece.new) + at as i64) {
                changed[index] += bytes;
            }
        };
        if likeness == Likeness::Fresh {
            (0..new.len()).step_by(1024).for_each(|at| note(at, (new.len() - at).min(1024) / 4));
            continue;
        }
        old.resize(new.len(), 0);
        reader.read(piece.old, &mut old)?;
        let mut at = 0;
        while at < new.len() {
            let same = common_prefix(&old[at..], &new[at..]);
            // Whole words only, so that the words around a copy can still be guessed.
            let copy = (piece.new + at as u32).next_multiple_of(4)..(piece.new + (at + same) as u32) & !3;
            copies.extend((copy.len() >= MIN_COPY as usize).then_some(copy));
            note(at + same, 1);
            at += same + 1;
        }
    }
    plan.copies = copies;
    let mut changed = changed.into_iter();
    plan.new_programs.retain(|_| changed.next() > Some(200));
    plan.new_programs.truncate(MAX_PROGRAMS);

    let mut used = vec![0; old_programs.len()];
    for cover in &plan.covers {
        for offset in (0..cover.length).step_by(1024) {
            if program_at(&plan.new_programs, (cover.new + offset).into()).is_some()
                && let Some(index) = program_at(old_programs, (cover.old + u64::from(offset)) as i64)
            {
                used[index] += (cover.length - offset).min(1024);
            }
        }
    }
    let useful = old_programs.iter().zip(used).filter(|(_, used)| *used >= 2048);
    plan.old_programs = useful.map(|(program, _)| program.clone()).take(MAX_PROGRAMS).collect();
    Ok(())
}
