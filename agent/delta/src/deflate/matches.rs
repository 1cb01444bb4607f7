//! Lazy matching over hash chains, with zlib's limits for each level.

use super::blocks::Blocks;
use crate::layer::common_prefix;

const WINDOW: usize = 1 << 15;
const MAX_DISTANCE: usize = WINDOW - 262;

pub fn parse(plain: &[u8], level: u8, blocks: &mut Blocks) {
    // The match lengths at which to search less, not to look one byte on, and to stop searching.
    let (good, lazy, enough, depth) = match level {
        4 => (4, 4, 16, 16),
        5 => (8, 16, 32, 32),
        6 => (8, 16, 128, 128),
        7 => (8, 32, 128, 256),
        8 => (32, 128, 258, 1024),
        _ => (32, 258, 258, 4096),
    };
    let (mut heads, mut chain) = (vec![0_u32; WINDOW], vec![0_u32; WINDOW]);
    let (mut at, mut indexed) = (0, 0);
    // What was found one byte back, unless that byte is already written.
    let mut held: Option<(usize, usize)> = None;
    while at < plain.len() {
        while indexed <= at && indexed + 2 < plain.len() {
            let key = plain[indexed..indexed + 3].iter().fold(0, |key, &byte| key << 5 ^ usize::from(byte));
            chain[indexed % WINDOW] = std::mem::replace(&mut heads[key % WINDOW], indexed as u32);
            indexed += 1;
        }
        let to_beat = held.map_or(2, |(length, _)| length);
        let (mut length, mut distance) = (to_beat, 0);
        let ahead = &plain[at..plain.len().min(at + 258)];
        let mut from = if indexed > at { chain[at % WINDOW] as usize } else { 0 };
        if from != 0 && to_beat < lazy.min(ahead.len()) && at - from <= MAX_DISTANCE {
            for _ in 0..if to_beat >= good { depth / 4 } else { depth } {
                if plain[from + length] == ahead[length] && plain[from + length - 1] == ahead[length - 1] {
                    let found = common_prefix(&plain[from..], ahead);
                    if found > length {
                        (length, distance) = (found, at - from);
                        if found >= enough.min(ahead.len()) {
                            break;
                        }
                    }
                }
                from = chain[from % WINDOW] as usize;
                if from <= at.saturating_sub(MAX_DISTANCE) {
                    break;
                }
            }
        }
        if distance == 0 || (length == 3 && distance > 4096) {
            length = 2;
        }
        match held.replace((length, distance)) {
            Some((before, distance)) if before >= 3 && length <= before => {
                blocks.push(before, distance);
                blocks.end_if_full(before);
                held = None;
                at += before - 2;
            }
            Some(_) => {
                blocks.push(1, 0);
                blocks.end_if_full(1);
            }
            None => {}
        }
        at += 1;
    }
    if held.is_some() {
        blocks.push(1, 0);
    }
}
