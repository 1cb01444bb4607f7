//! The modelled tier: every decision goes through context mixing, unless it is all but certain.

mod bytes;
mod words;

use crate::entropy::Mixer;
use crate::entropy::range::Bits;
use crate::predict::guess::{Guesser, Word};
use crate::predict::{Stretch, Tier};
use crate::program::x86;

pub const TABLE_BITS: u32 = 20;
const SLOTS: usize = 1 << 16;

/// Where each kind of decision has its sets of weights. The first of a range is the broad one.
mod sets {
    pub const SAME_BYTE: usize = 0;
    pub const BYTE: usize = 32;
    pub const ADDRESS: usize = 256;
    pub const DIFFERENCE: usize = 320;
    pub const INSTRUCTION: usize = 400;
    pub const GUESS: usize = 512;
}

/// The chance of a miss in one plain context, in 2^32ths, and how often that context was seen.
#[derive(Clone, Copy)]
struct Gate {
    miss: u32,
    seen: u32,
}

impl Gate {
    /// Below this chance, mixing would cost more time than it saves bits.
    const CERTAIN: u32 = u32::MAX / 700;

    #[inline]
    fn learn(&mut self, hit: bool) {
        self.seen = (self.seen + 1).min(1 << 13);
        let rate = (self.seen + 1).ilog2();
        self.miss = if hit { self.miss - (self.miss >> rate) } else { self.miss + (!self.miss >> rate) };
    }
}

pub struct Model<B> {
    mixer: Mixer<B>,
    gates: Vec<Gate>,
    bytes: bytes::History,
    /// The word that last followed each pair of instructions, and each single one.
    followers: Vec<u32>,
    /// The latest instructions, with absolute addresses.
    instructions: [u32; 3],
    /// The latest address of each kind that had to be spelled out.
    addresses: [u32; 3],
    last_difference: u32,
}

impl<B: Bits> Model<B> {
    pub fn new(bits: B) -> Self {
        Self {
            mixer: Mixer::new(bits, TABLE_BITS),
            gates: vec![Gate { miss: 1 << 30, seen: 0 }; 1 << 13],
            bytes: bytes::History::new(),
            followers: vec![0; SLOTS],
            instructions: [0; 3],
            addresses: [0; 3],
            last_difference: 0,
        }
    }

    pub fn into_bits(self) -> B {
        self.mixer.bits
    }

    /// Codes `hit` straight from a gate if that is certain enough, and otherwise through `mix`.
    #[inline]
    fn gated(&mut self, gate: usize, hit: bool, mix: impl FnOnce(&mut Self) -> bool) -> bool {
        let miss = self.gates[gate].miss;
        let hit =
            if miss < Gate::CERTAIN { self.mixer.bits.code(hit, 65535 - (miss >> 16)) } else { mix(self) };
        self.gates[gate].learn(hit);
        hit
    }
}

impl<B: Bits> Tier for Model<B> {
    #[inline]
    fn byte(&mut self, stretch: &Stretch, bytes: &[u8], at: usize) -> u8 {
        self.code_byte(stretch, bytes, at)
    }

    #[inline]
    fn word(&mut self, word: &Word, guesser: &Guesser, bytes: &mut [u8]) -> (u32, Option<usize>) {
        self.code_word(word, guesser, bytes)
    }

    fn address(&mut self, field: x86::Field, address: u32) -> u32 {
        self.spell_address(field as usize, address, None)
    }

    fn overran(&self) -> bool {
        self.mixer.bits.overran()
    }
}
