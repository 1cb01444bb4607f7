use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::Command;

use covey_delta::{Content, Error, Options};

use crate::samples::*;

/// A link so fast that the model never pays.
fn fast() -> Options {
    Options { link_bits_per_second: 10_000_000_000, ..Options::default() }
}

#[test]
fn any_file_round_trips_with_or_without_a_base() {
    for length in [0, 1, 3, 511, 513, 70_001] {
        for new in [vec![0; length], Random(1).bytes(length), text(1, length)[..length].to_vec()] {
            for options in [fast(), smallest()] {
                round_trip(&[], &new, &options);
                round_trip(&[&[], &new[length / 3..]], &new, &options);
            }
        }
    }
}

#[test]
fn random_edits_of_a_layer_round_trip() {
    let (old, mut random) = (layer(false), Random(7));
    for round in 0..60 {
        let mut sides = [old.clone(), layer(true)];
        for _ in 0..random.below(40) {
            let side = &mut sides[random.below(2)];
            let (at, from) = (random.below(side.len() - 64), random.below(old.len() - 64));
            let removed = random.below(64);
            let added = if round % 3 == 0 { random.below(64) } else { removed };
            side.splice(at..at + removed, old[from..from + added].iter().copied());
        }
        round_trip(&[&sides[0]], &sides[1], &if round % 2 == 0 { fast() } else { smallest() });
    }
}

#[test]
fn moved_addresses_cost_next_to_nothing() {
    for machine in [ARM64, X86] {
        let (old, new) = (program(machine, 400, false), program(machine, 400, true));
        let [known, unknown] =
            [0, 1].map(|from| round_trip(&[&old[from..]], &new[from..], &smallest()).0.len());
        assert!(known * 3 < unknown, "{known} bytes as a program, {unknown} without its signature");
    }
}

#[test]
fn files_are_found_in_any_layer_and_only_those_layers_are_listed() {
    let [a, b, c] = [1, 2, 3].map(|seed| Random(seed).bytes(50_000));
    let old = [tar(1, &[("a", &a)]), tar(1, &[("b", &b)]), tar(1, &[("c", &c)])];
    let (patch, summary) =
        round_trip(&[&old[0], &old[1], &old[2]], &tar(2, &[("moved", &c), ("a", &a)]), &smallest());
    assert_eq!(summary.header.bases, [0, 2].map(|i| Content::of(&file(&old[i])).unwrap()));
    assert!(patch.len() < 400, "{}", patch.len());
}

#[test]
fn noise_falls_back_to_plain_and_needs_no_base() {
    let (patch, summary) = round_trip(&[&Random(1).bytes(100_000)], &Random(2).bytes(100_000), &smallest());
    assert_eq!((summary.plain_segments, summary.header.bases.len()), (1, 0));
    assert!(patch.len() < 100_128);
}

#[test]
fn what_gzip_wrote_is_opened() {
    for level in ["-6", "-9"] {
        let [old, new] = [&b""[..], b"one more line\n"].map(|first| {
            let mut plain = tempfile::NamedTempFile::new().unwrap();
            plain.write_all(&[first, &text(5, 20_000)].concat()).unwrap();
            Command::new("gzip").args([level, "-c"]).arg(plain.path()).output().unwrap().stdout
        });
        let size = round_trip(&[&old], &new, &smallest()).0.len();
        assert!(size < 400 && new.len() > 50_000, "gzip {level}: {size} bytes");
    }
}

#[test]
fn the_link_decides_the_tier() {
    let tiers = |link_bits_per_second| {
        let options = Options { link_bits_per_second, ..Options::default() };
        let summary = round_trip(&[&layer(false)], &layer(true), &options).1;
        [summary.plain_segments, summary.fast_segments, summary.modelled_segments]
    };
    assert_eq!([1_000_000_000, 10_000].map(tiers), [[0, 1, 0], [0, 0, 1]]);
}

/// Three segments, whose ends fall inside tar blocks.
fn long_pair() -> (Vec<u8>, Vec<u8>) {
    let content = Random(4).bytes(9_000_100);
    let files: Vec<_> = content.chunks(5000).map(|chunk| ("part", chunk)).collect();
    (tar(1, &files), tar(2, &files))
}

#[test]
fn threads_do_not_change_the_patch() {
    let (old, new) = long_pair();
    let [one, three] = [1, 3].map(|threads| round_trip(&[&old], &new, &Options { threads, ..smallest() }).0);
    assert_eq!(one, three);
}

#[test]
fn resuming_keeps_whole_segments_and_redoes_damaged_ones() {
    let (old, new) = long_pair();
    let (patch, _) = round_trip(&[&old], &new, &fast());
    let (base, out) = (file(&old), file(&[]));
    let cut_short = covey_delta::resume(&[&base], &patch[..patch.len() - 5], &out, 2);
    assert!(matches!(cut_short, Err(Error::Truncated)));
    assert!(out.metadata().unwrap().len() > 6_000_000);

    for damage in [None, Some(4_000_000), Some(20_000_000)] {
        damage.into_iter().for_each(|at| out.write_all_at(b"torn", at).unwrap());
        covey_delta::resume(&[&base], &patch[..], &out, 2).unwrap();
        assert_eq!(Content::of(&out).unwrap(), Content::of(&file(&new)).unwrap());
    }
}

/// If this fails, the format has changed and needs a new version number.
#[test]
fn patches_of_version_1_still_apply() {
    for patch in crate::damage::GOLDEN {
        assert!(apply(&[&file(&layer(false))], patch).unwrap() == layer(true));
    }
}
