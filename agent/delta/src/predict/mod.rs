//! Walks a segment beside the source, and hands each word or byte to a tier with what is known of it.
//!
//! The walk is the same in both directions. `bytes` hold the segment when encoding, and are filled
//! in when decoding, so nothing here or in a tier may depend on bytes ahead of the current unit.

mod addresses;
pub mod guess;

use std::ops::Range;

use crate::error::{Error, ensure};
use crate::layer::source::Reader;
use crate::layer::word_at;
use crate::plan::moves::Moves;
use crate::plan::{Likeness, Plan};
use crate::program::{Kind, Place, x86};
use guess::{Guesser, Word};

/// How much of the source is in view on each side of a stretch.
const BEHIND: usize = 4;
const AHEAD: usize = 48;
const MAX_STRETCH: i64 = 64 << 10;

/// Bytes of one likeness, in one section of the source and one of the target.
pub struct Stretch<'a> {
    pub covered: bool,
    /// Where it lies in the segment's bytes.
    pub span: Range<usize>,
    pub old_place: Place<'a>,
    pub new_place: Place<'a>,
    /// Its start in the source, and in the target.
    old_position: i64,
    new_position: i64,
    old: &'a [u8],
}

impl Stretch<'_> {
    /// The old byte that lines up with `at`, plus `offset`.
    #[inline]
    pub fn old_word(&self, at: usize, offset: isize) -> u32 {
        word_at(self.old, (at - self.span.start + BEHIND).wrapping_add_signed(offset))
    }

    #[inline]
    pub fn old_byte(&self, at: usize) -> u8 {
        self.old[at - self.span.start + BEHIND]
    }

    pub fn new_address(&self, at: usize) -> u32 {
        self.new_place.address.wrapping_add((at - self.span.start) as u32)
    }

    fn old_address(&self, at: usize) -> u32 {
        self.old_place.address.wrapping_add((at - self.span.start) as u32)
    }
}

/// An entropy coder. Each call returns the value of the unit at `at`.
pub trait Tier {
    fn byte(&mut self, stretch: &Stretch, bytes: &[u8], at: usize) -> u8;

    /// Also returns which guess was right. The tier may use the four bytes at `at` as it goes.
    fn word(&mut self, word: &Word, guesser: &Guesser, bytes: &mut [u8]) -> (u32, Option<usize>);

    /// The target of an x86 field that has no old counterpart.
    fn address(&mut self, field: x86::Field, address: u32) -> u32;

    /// Whether a decoder has run out of input.
    fn overran(&self) -> bool;
}

pub fn walk(
    plan: &Plan,
    moves: &Moves,
    span: Range<u32>,
    source: &mut Reader,
    bytes: &mut [u8],
    tier: &mut impl Tier,
) -> Result<(), Error> {
    let (mut guesser, mut old, mut at) = (Guesser::new(moves), Vec::new(), 0);
    for (likeness, piece) in plan.coded(span) {
        let covered = likeness == Likeness::Covered;
        let mut done = 0;
        while done < i64::from(piece.length) {
            let (old_position, new_position) = (piece.old as i64 + done, i64::from(piece.new) + done);
            let old_place = Place::find(&plan.old_programs, old_position);
            let new_place = Place::find(&plan.new_programs, new_position);
            let limit = MAX_STRETCH - i64::from(new_place.address & 3);
            let length =
                (i64::from(piece.length) - done).min(limit).min(old_place.length).min(new_place.length);

            // Inflating more streams is not worth it for bytes that are unlikely to match.
            let in_streams = (old_position + length) as u64 > source.source.size_of_bases();
            let useful = if covered || !in_streams { length } else { length.min(64 - done.min(64)) };
            old.clear();
            old.resize(BEHIND + length as usize + AHEAD, 0);
            if useful > 0 {
                let (behind, ahead) =
                    if in_streams { (0, 0) } else { (BEHIND.min(old_position as usize), AHEAD) };
                let view = &mut old[BEHIND - behind..BEHIND + useful as usize + ahead];
                source.read(old_position as u64 - behind as u64, view)?;
            }
            let span = at..at + length as usize;
            at = span.end;
            let stretch =
                Stretch { covered, span, old_place, new_place, old_position, new_position, old: &old };
            match new_place.kind {
                Kind::Bytes => stretch.span.clone().for_each(|at| bytes[at] = tier.byte(&stretch, bytes, at)),
                Kind::X86 => x86_code(&stretch, &mut guesser, bytes, tier),
                Kind::Arm64 | Kind::Data | Kind::Unloaded => words(&stretch, &mut guesser, bytes, tier),
            }
            ensure(!tier.overran(), "a segment ends early")?;
            done += length;
        }
    }
    Ok(())
}

#[inline]
fn code_word(word: &Word, guesser: &mut Guesser, bytes: &mut [u8], tier: &mut impl Tier) {
    let (value, right) = tier.word(word, guesser, bytes);
    bytes[word.at..word.at + 4].copy_from_slice(&value.to_le_bytes());
    guesser.learn(word, value, right);
}

fn words(stretch: &Stretch, guesser: &mut Guesser, bytes: &mut [u8], tier: &mut impl Tier) {
    let mut at = stretch.span.start;
    while at < stretch.span.end {
        if stretch.new_address(at) & 3 == 0 && at + 4 <= stretch.span.end {
            let word = match stretch.new_place.kind {
                Kind::Arm64 => guesser.instruction(stretch, at),
                _ => guesser.datum(stretch, at),
            };
            code_word(&word, guesser, bytes, tier);
            at += 4;
        } else {
            bytes[at] = tier.byte(stretch, bytes, at);
            at += 1;
        }
    }
}

fn x86_code(stretch: &Stretch, guesser: &mut Guesser, bytes: &mut [u8], tier: &mut impl Tier) {
    let mut at = stretch.span.start;
    while at < stretch.span.end {
        if at >= 2
            && at + 4 <= stretch.span.end
            && let Some(field) = x86::field_after(bytes[at - 2], bytes[at - 1])
        {
            let [first, second, ..] = stretch.old_word(at, -2).to_le_bytes();
            let target = x86::target(stretch.old_word(at, 0), stretch.old_address(at));
            let alike = x86::field_after(first, second) == Some(field);
            if alike && stretch.old_place.program.holds(target) {
                code_word(&guesser.distance(stretch, at, field, target), guesser, bytes, tier);
                at += 4;
            } else if field != x86::Field::Jump && !(alike && stretch.covered) {
                let here = stretch.new_address(at);
                let target = tier.address(field, x86::target(word_at(bytes, at), here));
                bytes[at..at + 4].copy_from_slice(&x86::aim(here, target).to_le_bytes());
                at += 4;
            }
        }
        if at < stretch.span.end {
            bytes[at] = tier.byte(stretch, bytes, at);
            at += 1;
        }
    }
}
