//! Contexts for single bytes.

use super::{Model, SLOTS, sets};
use crate::entropy::range::Bits;
use crate::entropy::{bit_length, hash};
use crate::layer::word_at;
use crate::predict::Stretch;
use crate::program::Kind;

pub struct History {
    /// Where each run of five bytes last ended.
    ends: Vec<u32>,
    /// How far back the latest bytes repeat, and for how long they have.
    distance: usize,
    repeated: u32,
    /// After each short run of old bytes: its hash, how the last of them changed, and how often it has stayed since.
    changes: Vec<(u8, u8, u8)>,
    last_change: u8,
    /// A bit for each of the latest bytes, set if it differed from the old one.
    misses: u32,
    run: u32,
    last_run: u32,
}

/// The eight bytes before `at`, the latest lowest.
#[inline]
fn before(bytes: &[u8], at: usize) -> u64 {
    bytes[..at].last_chunk().map_or(0, |last| u64::from_be_bytes(*last))
}

impl History {
    pub fn new() -> Self {
        let (ends, changes) = (vec![0; 2 * SLOTS], vec![(0, 0, 0); SLOTS]);
        Self { ends, distance: 0, repeated: 0, changes, last_change: 0, misses: 0, run: 0, last_run: 0 }
    }

    /// Notes that `at` is reached, and returns the earlier place with the same five bytes before it.
    #[inline]
    pub fn index(&mut self, bytes: &[u8], at: usize) -> usize {
        let slot = ((before(bytes, at) << 24).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 47) as usize;
        std::mem::replace(&mut self.ends[slot], at as u32) as usize
    }

    /// The byte that the best repeat expects at `at`.
    fn expect(&mut self, bytes: &[u8], at: usize, earlier: usize) -> u32 {
        let agreement = |distance: usize| match distance {
            0 => 0,
            _ => (before(bytes, at) ^ before(bytes, at - distance)).trailing_zeros() / 8,
        };
        let (current, other) = (agreement(self.distance), agreement(at - earlier));
        if other > current && other >= 4 {
            self.distance = at - earlier;
        }
        let agreed = agreement(self.distance);
        self.repeated = if agreed == 8 { (self.repeated + 1).clamp(8, 24) } else { agreed };
        if self.distance == 0 { 0 } else { bytes[at - self.distance].into() }
    }

    #[inline]
    fn note(&mut self, hit: bool) {
        self.misses = self.misses << 1 | u32::from(!hit);
        if hit {
            self.run += 1;
        } else if self.run > 0 {
            self.last_run = std::mem::take(&mut self.run);
        }
    }
}

impl<B: Bits> Model<B> {
    #[inline]
    pub(super) fn code_byte(&mut self, stretch: &Stretch, bytes: &[u8], at: usize) -> u8 {
        if !stretch.covered {
            return self.spell_byte(stretch, bytes, at, false);
        }
        let (old, around) = (stretch.old_byte(at), stretch.old_word(at, -3));
        let key = hash(around >> 8, 2);
        let (slot, tag) = (key as usize % SLOTS, (key >> 24) as u8 | 1);
        let (found, change, stayed) = self.bytes.changes[slot];
        let (heat, change) = if found == tag { (9 - bit_length(stayed.into()), change) } else { (0, 0) };
        let quiet = bit_length(self.bytes.run.into()).min(15);
        let gate =
            4096 + (heat * 32 + quiet * 2) as usize + usize::from(self.bytes.run == self.bytes.last_run);
        let hit = self.gated(gate, bytes[at] == old, |model| {
            let history = &mut model.bytes;
            let earlier = history.index(bytes, at);
            let repeat =
                u32::from(history.expect(bytes, at, earlier) == u32::from(old)) + 2 * history.repeated.min(9);
            let (recent, left) = (history.misses, (stretch.span.end - at).min(8) as u32);
            let keys = [
                hash(gate as u32, left),
                hash(recent & 0xffff, 101),
                hash(around >> 16, 102 + (recent & 1)),
                hash(around, 104),
                hash(stretch.old_word(at, -1), 105),
                hash(around & 0xff_ffff, 106 + (recent & 1)),
                hash(repeat * 16 + heat, 108 + (recent & 3)),
                hash(history.run.min(1023) << 12 | history.last_run.min(1023), 112),
                hash(around >> 16 & 0xff | stretch.old_word(at, 1) << 16, 113 << 8 | quiet),
            ];
            model.mixer.bit(bytes[at] == old, &keys, (sets::SAME_BYTE, sets::SAME_BYTE + 1 + quiet as usize))
        });
        if hit {
            if found == tag {
                self.bytes.changes[slot].2 = stayed.saturating_add(1);
            }
            self.bytes.note(true);
            return old;
        }
        let byte = self.spell_changed_byte(stretch, bytes, at, change);
        self.bytes.last_change = byte.wrapping_sub(old);
        self.bytes.changes[slot] = (tag, self.bytes.last_change, 0);
        byte
    }

    /// A byte of a cover, known to differ from the old one. `change` is how it differed in the same surroundings.
    fn spell_changed_byte(&mut self, stretch: &Stretch, bytes: &[u8], at: usize, change: u8) -> u8 {
        let (old, latest) = (stretch.old_byte(at), before(bytes, at) as u32);
        let earlier = self.bytes.index(bytes, at);
        let expected = self.bytes.expect(bytes, at, earlier);
        let (recent, last_change) = (self.bytes.misses, u32::from(self.bytes.last_change));
        let around = stretch.old_word(at, -3);
        let as_change = |byte: u32| byte.wrapping_sub(old.into());
        let contexts = [
            (recent & 3, 0),
            (last_change, recent & 1),
            (around >> 24, 0),
            (around >> 16, 0),
            (latest & 0xff, last_change),
            (latest & 0xffff, old.into()),
            (around & 0xff_ffff, 0),
            (stretch.old_word(at, 1) & 0xffff, latest & 0xff),
        ];
        let hints = [
            (change.into(), u32::from(change == 0)),
            (as_change(expected), self.bytes.repeated),
            (last_change, bit_length(self.bytes.run.into())),
        ];
        let value = as_change(bytes[at].into());
        let coded = self.nibbles::<11, 8, 3>(value, 140, contexts, hints, (sets::BYTE, sets::BYTE + 4));
        self.bytes.note(false);
        old.wrapping_add(coded)
    }

    /// A byte with little or nothing to go by in the source. `in_word` says that it is part of a missed word.
    pub(super) fn spell_byte(&mut self, stretch: &Stretch, bytes: &[u8], at: usize, in_word: bool) -> u8 {
        let (old, latest) = (u32::from(stretch.old_byte(at)), before(bytes, at));
        let earlier = self.bytes.index(bytes, at);
        let expected = self.bytes.expect(bytes, at, earlier);
        let (low, high) = (latest as u32, (latest >> 32) as u32);
        let column = stretch.new_address(at) & if in_word { 3 } else { 0 };
        let family = usize::from(in_word) + 2 * usize::from(stretch.new_place.kind == Kind::X86);
        let record = word_at(bytes, at.wrapping_sub(24)) & 0xff;
        let contexts = [
            (column, family as u32),
            (low & 0xff, family as u32),
            (low & 0xffff, 0),
            (low & 0xff_ffff, 0),
            (low, 0),
            (low, high & 0xffff),
            if in_word { (low >> 24 | high >> 24 << 8, column) } else { (low & 0xff_ff00, 4) },
            if in_word { (record, column) } else { (expected, 4 + (low & 0xff)) },
            (old, low & 0xff),
        ];
        let trail = self.bytes.misses & 15 | u32::from(stretch.covered) << 4 | column << 5;
        let hints = [(expected, self.bytes.repeated), (old, trail)];
        let narrow = sets::BYTE
            + 16
            + 8 * (family * 6 + (self.bytes.repeated as usize / 3).min(2) * 2 + usize::from(stretch.covered));
        let byte = self.nibbles::<11, 9, 2>(bytes[at].into(), 160, contexts, hints, (sets::BYTE + 1, narrow));
        self.bytes.note(u32::from(byte) == old);
        byte
    }

    /// Codes the low byte of `value` in two halves. `salt` keeps the contexts apart from those of other callers.
    pub(super) fn nibbles<const N: usize, const C: usize, const H: usize>(
        &mut self,
        value: u32,
        salt: u32,
        contexts: [(u32, u32); C],
        hints: [(u32, u32); H],
        (broad, narrow): (usize, usize),
    ) -> u8 {
        let mut keys: [u32; C] = std::array::from_fn(|i| {
            hash(contexts[i].0, contexts[i].1.wrapping_mul(1021).wrapping_add(salt + i as u32))
        });
        let hint = |i: usize, stage: u32| hash(hints[i].1, (salt + i as u32) << 8 | stage);
        let first: [_; H] = std::array::from_fn(|i| (hints[i].0 >> 4, hint(i, 2)));
        let high = self.mixer.symbol::<N>(value >> 4, 4, &keys, &first, (broad, narrow));
        keys.iter_mut().for_each(|key| *key = hash(*key, high));
        let second: [_; H] =
            std::array::from_fn(|i| (hints[i].0, hint(i, u32::from(hints[i].0 >> 4 & 15 == high))));
        (high << 4 | self.mixer.symbol::<N>(value, 4, &keys, &second, (broad, narrow + 4))) as u8
    }
}
