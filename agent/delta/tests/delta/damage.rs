use std::ops::Range;

use covey_delta::Error;

use crate::samples::*;

/// From `layer(false)` to `layer(true)`, in each of the two tiers.
pub const GOLDEN: [&[u8]; 2] = [include_bytes!("golden/fast.patch"), include_bytes!("golden/modelled.patch")];

#[test]
fn a_wrong_or_missing_base_is_named() {
    let mut old = layer(false);
    old[9000] ^= 1;
    assert!(matches!(apply(&[&file(&old)], GOLDEN[0]), Err(Error::WrongBase(0))));
    assert!(matches!(apply(&[&file(b"short")], GOLDEN[0]), Err(Error::WrongBase(0))));
    assert!(matches!(apply(&[], GOLDEN[0]), Err(Error::BaseCount { needed: 1, given: 0 })));
}

#[test]
fn other_files_and_later_versions_are_told_apart() {
    assert!(matches!(covey_delta::inspect(&b"hi"[..]), Err(Error::NotAPatch)));
    assert!(matches!(covey_delta::inspect(&b"\x89CVD\x02"[..]), Err(Error::LaterVersion(2))));
}

#[test]
fn every_cut_flip_and_addition_is_refused() {
    let (base, patch) = (file(&layer(false)), GOLDEN[1]);
    for at in 0..patch.len() {
        assert!(matches!(apply(&[&base], &patch[..at]), Err(Error::Truncated)), "cut at {at}");
        let mut flipped = patch.to_vec();
        flipped[at] ^= 1 << (at % 8);
        assert!(apply(&[&base], &flipped).is_err(), "flip at {at}");
    }
    assert!(matches!(apply(&[&base], &[patch, &[0]].concat()), Err(Error::Corrupt(_))));
}

/// Where the body of each frame lies.
fn bodies(patch: &[u8]) -> Vec<Range<usize>> {
    let (mut bodies, mut at) = (Vec::new(), 5);
    while at < patch.len() {
        let digits = &patch[at + 1..][..=patch[at + 1..].iter().position(|&byte| byte < 0x80).unwrap()];
        let start = at + 1 + digits.len();
        let end =
            start + digits.iter().rev().fold(0, |length, &digit| length << 7 | usize::from(digit & 0x7f));
        bodies.push(start..end);
        at = end + 4;
    }
    bodies
}

/// `DELTA_FUZZ_ROUNDS` makes this run for longer.
#[test]
fn damage_behind_valid_checksums_never_panics_or_gives_wrong_bytes() {
    let rounds = std::env::var("DELTA_FUZZ_ROUNDS").map_or(1000, |rounds| rounds.parse().unwrap());
    let (base, new) = (file(&layer(false)), layer(true));
    for seed in 0..rounds {
        let mut random = Random(seed);
        let mut patch = GOLDEN[random.below(2)].to_vec();
        let bodies = bodies(&patch);
        let body = bodies[[0, 1, 1, 1, 2, 2, 2, 2][random.below(8)]].clone();
        for _ in 0..=random.below(3) {
            let at = body.start + random.below(body.len());
            match random.below(4) {
                0 => patch[at..body.end].fill([0, 255][random.below(2)]),
                1 => patch[at] = random.below(256) as u8,
                _ => patch[at] ^= 1 << random.below(8),
            }
        }
        let checksum = crc32fast::hash(&patch[body.clone()]);
        patch[body.end..][..4].copy_from_slice(&checksum.to_le_bytes());
        match apply(&[&base], &patch) {
            Ok(result) => assert!(result == new, "seed {seed}"),
            Err(error) => assert!(!matches!(error, Error::Io(_)), "seed {seed}: {error}"),
        }
    }
}
