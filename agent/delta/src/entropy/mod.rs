//! Context mixing in integers only, so that every CPU computes the same probabilities.
//!
//! Each call takes the value to encode and returns the value coded. A decoder ignores the former,
//! so one piece of code serves both directions.

mod logistic;
pub mod range;

use logistic::{squash, stretch};
use range::Bits;

const MAX_INPUTS: usize = 16;
const MAX_COUNT: u32 = 63;
const CHECK: u32 = 0x3ff << 6;
pub const WEIGHT_SETS: usize = 1024;

pub fn hash(a: u32, b: u32) -> u32 {
    let mixed = (u64::from(a) << 32 | u64::from(b)).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32) as u32
}

/// A value that a symbol may well have, and the context in which to learn how often it does.
pub type Hint = (u32, u32);

/// The two sets of weights whose sum is used: a broad one learns fast, a narrow one fits better.
pub type Sets = (usize, usize);

pub struct Mixer<B> {
    pub bits: B,
    /// From the top: 16 bits of probability, 10 of the context's hash, and 6 that count visits.
    counters: Vec<u32>,
    shift: u32,
    /// By set, by input, and by how often that input's context was seen.
    weights: Vec<[[i32; 8]; MAX_INPUTS]>,
    coded: u32,
}

/// For each count of visits: its class, and the share of the error by which its counter moves.
const BY_COUNT: [(u8, u16); 64] = {
    let (mut table, mut count) = ([(0, 0); 64], 0_usize);
    while count < 64 {
        let class = if count < 3 {
            count as u32
        } else if count == 63 {
            7
        } else {
            (count - 1).ilog2() + 2
        };
        table[count] = (class as u8, (65536 / (2 * count + 3)) as u16);
        count += 1;
    }
    table
};

impl<B: Bits> Mixer<B> {
    pub fn new(bits: B, table_bits: u32) -> Self {
        let weights = vec![[[0; 8]; MAX_INPUTS]; WEIGHT_SETS];
        Self { bits, counters: vec![0; 1 << table_bits], shift: 32 - table_bits, weights, coded: 0 }
    }

    /// Codes one bit under hashed contexts.
    #[inline]
    pub fn bit<const N: usize>(&mut self, bit: bool, keys: &[u32; N], (broad, narrow): Sets) -> bool {
        let (mut inputs, mut classes, mut seen) = ([0; N], [0; N], [0; N]);
        let mut sum = 0_i64;
        for i in 0..N {
            let counter = self.counters[(keys[i] >> self.shift) as usize];
            let check = keys[i] << 6 & CHECK;
            let known = counter & CHECK == check && counter & MAX_COUNT != 0;
            seen[i] = if known { counter } else { 1 << 31 | check };
            inputs[i] = stretch(seen[i] >> 20);
            classes[i] = usize::from(BY_COUNT[(seen[i] & MAX_COUNT) as usize].0 & 7);
            let learned =
                self.weights[broad][i][classes[i]].wrapping_add(self.weights[narrow][i][classes[i]]);
            sum += i64::from(inputs[i]) * (i64::from(learned) + 110_000 / N as i64);
        }
        let one = squash(sum >> 16);
        let bit = self.bits.code(bit, one);

        // Segments are short, so learning starts fast and then settles.
        self.coded = self.coded.saturating_add(1);
        let rate = 14 + (48 >> (self.coded >> 16).min(8));
        let target = if bit { 65535 } else { 0 };
        let error = (target - one as i32) * rate >> 4;
        for i in 0..N {
            let step = (error * inputs[i] + (1 << 15)) >> 16;
            for set in [broad, narrow] {
                let weight = &mut self.weights[set][i][classes[i]];
                *weight = weight.wrapping_add(step);
            }
            let (count, probability) = (seen[i] & MAX_COUNT, (seen[i] >> 16) as i32);
            let moved = probability + ((target - probability) * i32::from(BY_COUNT[count as usize].1) >> 15);
            self.counters[(keys[i] >> self.shift) as usize] =
                (moved as u32) << 16 | seen[i] & CHECK | (count + 1).min(MAX_COUNT);
        }
        bit
    }

    /// Codes the low `width` bits of `value`. Its `N` inputs are `contexts`, then `hints`.
    /// Which of the first two hints still hold selects among four narrow sets.
    pub fn symbol<const N: usize>(
        &mut self,
        value: u32,
        width: u32,
        contexts: &[u32],
        hints: &[Hint],
        (broad, narrow): Sets,
    ) -> u32 {
        let mut node = 1;
        let mut keys = [0; N];
        for place in (0..width).rev() {
            let mut holding = 0;
            for (key, context) in keys.iter_mut().zip(contexts) {
                // A symbol's counters lie side by side, in one or two cache lines.
                *key = context ^ node << self.shift;
            }
            for (i, (key, &(hint, context))) in keys[contexts.len()..].iter_mut().zip(hints).enumerate() {
                let holds = (hint & ((1 << width) - 1) | 1 << width) >> (place + 1) == node;
                let state = if holds { 2 + (hint >> place & 1) } else { 0 };
                *key = context ^ (state * 8 + place) << self.shift;
                holding |= usize::from(holds) << i;
            }
            let bit = self.bit(value >> place & 1 != 0, &keys, (broad, narrow + (holding & 3)));
            node = node * 2 + u32::from(bit);
        }
        node - (1 << width)
    }

    /// Codes a number below 2^63 as its length in bits, and then those bits.
    pub fn number(&mut self, value: u64, field: u32, near: u32, far: u32) -> u64 {
        let contexts =
            [hash(field, 0), hash(field + 64, near), hash(field + 128, far), hash(hash(field, near), far)];
        let length =
            self.symbol::<4>(64 - value.leading_zeros(), 6, &contexts, &[], (0, 4 + field as usize * 4));
        let mut number = u64::from(length > 0);
        for place in (0..length.saturating_sub(1)).rev() {
            let prefix = hash(length << 8 | field, number as u32);
            let low = if place < 3 { number as u32 & (3 >> place) } else { 0 };
            let alignment = hash(field << 16 | place << 8 | low, 1);
            let keys = [prefix, hash(prefix, near), hash(alignment, far), hash(alignment, !near)];
            let bit = self.bit(
                value >> place & 1 != 0,
                &keys,
                (1, 128 + field as usize * 4 + place.min(3) as usize),
            );
            number = number * 2 + u64::from(bit);
        }
        number
    }
}

/// Maps numbers near zero, of either sign, to small ones.
pub fn fold(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

pub fn unfold(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

pub fn bit_length(number: u64) -> u32 {
    64 - number.leading_zeros()
}
