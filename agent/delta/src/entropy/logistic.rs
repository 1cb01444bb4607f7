//! The logistic function and its inverse, with log odds in units of 1/256.

const LIMIT: usize = 3071;

static SQUASH: [u16; 2 * LIMIT + 1] = {
    const ONE: u64 = 1 << 32;
    /// e^(-1/256), in units of `ONE`.
    const DECAY: u64 = 4_278_222_805;
    let (mut table, mut odds, mut i) = ([0; 2 * LIMIT + 1], ONE, 0);
    while i <= LIMIT {
        let probability = (ONE << 16) / (ONE + odds);
        table[LIMIT + i] = probability as u16;
        table[LIMIT - i] = (65536 - probability) as u16;
        odds = (odds * DECAY) >> 32;
        i += 1;
    }
    table
};

static STRETCH: [i16; 4096] = {
    let (mut table, mut at, mut i) = ([0; 4096], 0, 0);
    while i < 4096 {
        while (SQUASH[at] as usize) < i * 16 + 8 {
            at += 1;
        }
        table[i] = at as i16 - LIMIT as i16;
        i += 1;
    }
    table
};

/// A probability in 1..=65535 of 65536.
#[inline]
pub fn squash(log_odds: i64) -> u32 {
    SQUASH[(log_odds.clamp(-(LIMIT as i64), LIMIT as i64) + LIMIT as i64) as usize].into()
}

/// The log odds of a probability in 4096ths.
#[inline]
pub fn stretch(probability: u32) -> i32 {
    STRETCH[probability as usize & 4095].into()
}
