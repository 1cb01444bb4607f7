//! The fast tier: runs of right guesses and the corrections between them, in streams for zstd.

use crate::error::{Error, ensure};
use crate::format::{put_number, take_number};
use crate::layer::word_at;
use crate::predict::guess::{Class, Guesser, Word};
use crate::predict::{Stretch, Tier};
use crate::program::{Kind, arm64, x86};

#[derive(Clone, Copy)]
enum Stream {
    WordRuns,
    ByteRuns,
    Choices,
    WordFixes,
    ByteFixes,
    Addresses,
    Code,
    Literals,
}

pub const STREAMS: usize = 8;
const NO_GUESS: u8 = 15;

fn literals(stretch: &Stretch) -> Stream {
    if matches!(stretch.new_place.kind, Kind::Arm64 | Kind::X86) { Stream::Code } else { Stream::Literals }
}

/// How a word that no guess found is stored: its stream, what is taken off it, and the address it is made absolute from.
fn spelling(word: &Word, guesser: &Guesser) -> (Stream, u32, i32) {
    let here = word.stretch.new_address(word.at);
    match (word.class, word.stretch.new_place.kind) {
        (Class::X86Call | Class::X86Operand, _) => (Stream::Addresses, x86::aim(here, 0), 0),
        (Class::Branch | Class::Jump | Class::Page | Class::PageOffset | Class::X86Jump, _)
            if word.stretch.covered =>
        {
            (Stream::WordFixes, guesser.guess(word, 0), 0)
        }
        (_, Kind::Arm64) => (Stream::Code, 0, here as i32 & i32::MAX),
        _ if word.stretch.covered => (Stream::WordFixes, word.old, 0),
        _ => (Stream::Literals, 0, 0),
    }
}

/// Whether guesses are tried. Between covers they are only worth it for x86 fields.
fn guessed(word: &Word) -> bool {
    word.stretch.covered || word.stretch.new_place.kind == Kind::X86
}

/// What a walk did, from which the time to apply each tier is estimated.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub words: u64,
    pub bytes: u64,
    /// Bytes that no guess found.
    pub missed: u64,
    pub upsets: u64,
}

#[derive(Default)]
pub struct Writer {
    streams: [Vec<u8>; STREAMS],
    runs: [u64; 2],
    pub work: Work,
}

impl Writer {
    fn put(&mut self, stream: Stream, bytes: &[u8]) {
        self.streams[stream as usize].extend_from_slice(bytes);
        self.work.missed += bytes.len() as u64;
    }

    #[inline]
    fn note(&mut self, runs: Stream, hit: bool) -> bool {
        let run = &mut self.runs[runs as usize];
        if hit {
            *run += 1;
        } else {
            put_number(&mut self.streams[runs as usize], std::mem::take(run));
            self.work.upsets += 1;
        }
        hit
    }

    pub fn finish(mut self) -> [Vec<u8>; STREAMS] {
        self.note(Stream::WordRuns, false);
        self.note(Stream::ByteRuns, false);
        self.streams
    }
}

impl Tier for Writer {
    #[inline]
    fn byte(&mut self, stretch: &Stretch, bytes: &[u8], at: usize) -> u8 {
        self.work.bytes += 1;
        let change = bytes[at].wrapping_sub(stretch.old_byte(at));
        if !stretch.covered {
            self.put(literals(stretch), &[bytes[at]]);
        } else if !self.note(Stream::ByteRuns, change == 0) {
            self.put(Stream::ByteFixes, &[change]);
        }
        bytes[at]
    }

    fn word(&mut self, word: &Word, guesser: &Guesser, bytes: &mut [u8]) -> (u32, Option<usize>) {
        self.work.words += 1;
        let value = word_at(bytes, word.at);
        if guessed(word) {
            if self.note(Stream::WordRuns, guesser.guess(word, word.favourite) == value) {
                return (value, Some(word.favourite));
            }
            let right = (0..word.guesses()).find(|&index| guesser.guess(word, index) == value);
            self.streams[Stream::Choices as usize].push(right.map_or(NO_GUESS, |index| index as u8));
            if right.is_some() {
                return (value, right);
            }
        }
        let (stream, base, here) = spelling(word, guesser);
        self.put(stream, &arm64::rebase(value, here).wrapping_sub(base).to_le_bytes());
        (value, None)
    }

    fn address(&mut self, _: x86::Field, address: u32) -> u32 {
        self.put(Stream::Addresses, &address.to_le_bytes());
        address
    }

    fn overran(&self) -> bool {
        false
    }
}

pub struct Reader<'a> {
    streams: [&'a [u8]; STREAMS],
    runs: [u64; 2],
    overran: bool,
}

impl<'a> Reader<'a> {
    pub fn new(streams: [&'a [u8]; STREAMS]) -> Self {
        let mut reader = Self { streams, runs: [0; 2], overran: false };
        reader.hit(Stream::WordRuns);
        reader.hit(Stream::ByteRuns);
        reader
    }

    pub fn finish(self) -> Result<(), Error> {
        ensure(self.streams.iter().all(|stream| stream.is_empty()), "a segment has bytes to spare")
    }

    #[inline]
    fn take<const N: usize>(&mut self, stream: Stream) -> [u8; N] {
        let Some((bytes, rest)) = self.streams[stream as usize].split_first_chunk() else {
            self.overran = true;
            return [0; N];
        };
        self.streams[stream as usize] = rest;
        *bytes
    }

    #[inline]
    fn hit(&mut self, runs: Stream) -> bool {
        let run = &mut self.runs[runs as usize];
        if *run > 0 {
            *run -= 1;
            return true;
        }
        match take_number(&mut self.streams[runs as usize], u64::MAX) {
            Ok(next) => *run = next,
            Err(_) => self.overran = true,
        }
        false
    }
}

impl Tier for Reader<'_> {
    #[inline]
    fn byte(&mut self, stretch: &Stretch, _: &[u8], at: usize) -> u8 {
        if !stretch.covered {
            self.take::<1>(literals(stretch))[0]
        } else if self.hit(Stream::ByteRuns) {
            stretch.old_byte(at)
        } else {
            stretch.old_byte(at).wrapping_add(self.take::<1>(Stream::ByteFixes)[0])
        }
    }

    #[inline]
    fn word(&mut self, word: &Word, guesser: &Guesser, _: &mut [u8]) -> (u32, Option<usize>) {
        if guessed(word) {
            let index = if self.hit(Stream::WordRuns) {
                word.favourite
            } else {
                self.take::<1>(Stream::Choices)[0].into()
            };
            if index < word.guesses() {
                return (guesser.guess(word, index), Some(index));
            }
        }
        let (stream, base, here) = spelling(word, guesser);
        (arm64::rebase(u32::from_le_bytes(self.take(stream)).wrapping_add(base), -here), None)
    }

    fn address(&mut self, _: x86::Field, _: u32) -> u32 {
        u32::from_le_bytes(self.take(Stream::Addresses))
    }

    fn overran(&self) -> bool {
        self.overran
    }
}
