//! Guesses a new 32-bit word from the old one that lines up with it.

use super::Stretch;
use super::addresses::Addresses;
use crate::entropy::{bit_length, hash};
use crate::plan::moves::Moves;
use crate::program::arm64::{self, Reach};
use crate::program::x86::{self, Field};

pub const MAX_GUESSES: usize = 12;
pub const CLASSES: usize = 12;
const SLOTS: usize = 1 << 15;

/// What the old word is.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Instruction,
    Branch,
    Jump,
    Call,
    Page,
    PageOffset,
    X86Jump,
    X86Call,
    X86Operand,
    Number,
    /// A number that could be an address.
    Address,
    /// The low half of such a number of 64 bits.
    Pointer,
}

pub struct Word<'a> {
    pub stretch: &'a Stretch<'a>,
    pub at: usize,
    pub class: Class,
    pub old: u32,
    /// The old address that it names, if it does.
    target: u32,
    /// Where that address went when last seen, and how far to trust that.
    remembered: Option<u32>,
    pub trust: u32,
    /// The guess to try first, and how many times in a row it was right in this situation.
    pub favourite: usize,
    pub streak: u32,
    situation: usize,
}

impl Word<'_> {
    pub fn guesses(&self) -> usize {
        match self.class {
            Class::Number | Class::Address | Class::Pointer => MAX_GUESSES,
            Class::Page => 6,
            Class::Branch | Class::Jump | Class::X86Jump => 3,
            _ => 5,
        }
    }
}

/// A register that an `adrp` has set.
#[derive(Clone, Copy, Default)]
struct Page {
    until: usize,
    old: u32,
    new: u32,
}

pub struct Guesser<'a> {
    addresses: Addresses<'a>,
    pages: [Page; 32],
    /// What each old register was last renamed to, as a difference.
    renamed: [u8; 32],
    /// How an old word, or one much like it, last changed, after that word's key.
    changes: Vec<(u32, u32)>,
    favourites: Vec<(u8, u8)>,
    /// The latest differences between new and old words, newest first.
    pub recent: [u32; 6],
    pub last_change: u32,
    /// Four bits for each of the latest words: 0 if unchanged, 15 if missed, or else the right guess.
    pub outcomes: u32,
    /// A bit for each of the latest words, set if the favourite was wrong.
    pub upsets: u32,
}

/// The positions of the register fields in most instructions.
const REGISTERS: [u32; 3] = [0, 5, 16];

impl<'a> Guesser<'a> {
    pub fn new(moves: &'a Moves) -> Self {
        Self {
            addresses: Addresses::new(moves),
            pages: [Page::default(); 32],
            renamed: [0; 32],
            changes: vec![(0, 0); SLOTS],
            favourites: vec![(0, 0); SLOTS],
            recent: [0; 6],
            last_change: 0,
            outcomes: 0,
            upsets: 0,
        }
    }

    #[inline]
    fn word<'s>(&self, stretch: &'s Stretch, at: usize, class: Class, target: u32) -> Word<'s> {
        let old = stretch.old_word(at, 0);
        let (remembered, trust) = match class {
            Class::Instruction => {
                (None, u32::from(self.change(old) != 0) + 2 * u32::from(self.change(!(old >> 5)) != 0))
            }
            Class::Number => (None, u32::from(self.change(old) != 0)),
            Class::Branch | Class::Jump | Class::X86Jump => (None, 0),
            _ => self
                .addresses
                .remembered(stretch, target)
                .map_or((None, 0), |(new, trust)| (Some(new), trust)),
        };
        let detail = match class {
            Class::Number | Class::Address | Class::Pointer => hash(
                bit_length(old.into()) / 2 + (stretch.old_address(at) & 4) * 8,
                self.outcomes & 0xff_ffff,
            ),
            Class::Instruction => old >> 22,
            _ => 0,
        };
        let situation =
            hash(detail, class as u32 * 8 + trust * 2 + u32::from(stretch.covered)) as usize % SLOTS;
        let (favourite, streak) = self.favourites[situation];
        let mut word = Word {
            stretch,
            at,
            class,
            old,
            target,
            remembered,
            trust,
            favourite: 0,
            streak: streak.into(),
            situation,
        };
        if matches!(class, Class::Number | Class::Address | Class::Pointer) {
            word.favourite = favourite.into();
        }
        word
    }

    pub fn instruction<'s>(&self, stretch: &'s Stretch, at: usize) -> Word<'s> {
        let (old, here) = (stretch.old_word(at, 0), stretch.old_address(at));
        let page = self.pages[arm64::base(old)];
        let (class, target) = if let Some(reach) = Reach::of(old) {
            let far = if arm64::is_call(old | 1 << 31) { Class::Jump } else { Class::Branch };
            (if arm64::is_call(old) { Class::Call } else { far }, reach.target(old, here))
        } else if arm64::is_adrp(old) {
            let mut users = (1..12).map(|i| stretch.old_word(at, 4 * i));
            let offset = users.find_map(|user| {
                arm64::offset(user).filter(|_| arm64::base(user) == arm64::destination(old))
            });
            (Class::Page, arm64::page(old, here).wrapping_add(offset.unwrap_or(0)))
        } else if at < page.until
            && let Some(offset) = arm64::offset(old)
        {
            (Class::PageOffset, page.old.wrapping_add(offset))
        } else {
            (Class::Instruction, 0)
        };
        self.word(stretch, at, class, target)
    }

    pub fn distance<'s>(&self, stretch: &'s Stretch, at: usize, field: Field, target: u32) -> Word<'s> {
        let class = match field {
            Field::Call => Class::X86Call,
            Field::Jump => Class::X86Jump,
            Field::Operand => Class::X86Operand,
        };
        self.word(stretch, at, class, target)
    }

    #[inline]
    pub fn datum<'s>(&self, stretch: &'s Stretch, at: usize) -> Word<'s> {
        let old = stretch.old_word(at, 0);
        let class = match old >= 4096 && stretch.old_place.program.holds(old) {
            true if stretch.old_address(at) & 7 == 0 && stretch.old_word(at, 4) == 0 => Class::Pointer,
            true => Class::Address,
            false => Class::Number,
        };
        self.word(stretch, at, class, old)
    }

    #[inline]
    fn change(&self, key: u32) -> u32 {
        let (found, change) = self.changes[hash(key, 1) as usize % SLOTS];
        if found == key { change } else { 0 }
    }

    /// Three opinions on where the word's target went, the best first.
    fn moved(&self, word: &Word, opinion: usize) -> u32 {
        let remembered = word.remembered.filter(|_| opinion == 0 && word.trust > 1);
        let planned = || self.addresses.planned(word.stretch, word.target);
        let known = if opinion < 2 { remembered.or_else(planned) } else { None };
        known
            .or(word.remembered.filter(|_| word.trust == 1))
            .unwrap_or_else(|| self.addresses.like_neighbours(word.stretch, word.target))
    }

    #[inline]
    pub fn guess(&self, word: &Word, index: usize) -> u32 {
        let (old, stretch) = (word.old, word.stretch);
        let here = stretch.new_address(word.at);
        let relative_to = |old_base: u32, new_base: u32| {
            let moved = self.addresses.planned(stretch, old_base.wrapping_add(old));
            moved.map_or(old, |address| address.wrapping_sub(new_base))
        };
        let aim = |target| match word.class {
            Class::Page => arm64::aim_page(old, here, target),
            Class::PageOffset => arm64::aim_offset(old, target),
            Class::X86Jump | Class::X86Call | Class::X86Operand => x86::aim(here, target),
            _ => Reach::of(old).map_or(old, |reach| reach.aim(old, here, target)),
        };
        match (word.class, index) {
            (Class::Instruction, 0) => old,
            (Class::Instruction, 1) => old.wrapping_add(self.change(old)),
            (Class::Instruction, 2) => old.wrapping_add(self.change(!(old >> 5))),
            (Class::Instruction, 3) => old.wrapping_add(self.last_change),
            (Class::Instruction, _) => self.rename(old),

            (Class::Number | Class::Address | Class::Pointer, _) => match index {
                0 if word.class == Class::Pointer => self.moved(word, 0),
                1 if word.class == Class::Address => self.moved(word, 0),
                2 if word.class != Class::Number => self.moved(word, 2),
                0..=2 => old,
                3 => relative_to(stretch.old_address(word.at), here),
                4 => relative_to(stretch.old_place.section_address, stretch.new_place.section_address),
                5 => relative_to(stretch.old_place.program.text(), stretch.new_place.program.text()),
                6 => old.wrapping_add(self.change(old)),
                7 => old.wrapping_add(self.change(!(old >> 8))),
                8 => old.wrapping_add(self.recent[1]),
                9 => old.wrapping_add(self.last_change),
                10 => old.wrapping_add(self.recent[5]),
                _ => old.wrapping_add(self.change(hash(old >> 12, self.outcomes & 0xff))),
            },

            (Class::Branch | Class::Jump | Class::X86Jump, 1) => old,
            (Class::Page, 4) => aim(self.moved(word, 0).wrapping_add(4096)),
            (Class::Page, 5) => aim(self.moved(word, 0).wrapping_sub(4096)),
            (_, 3) => old,
            (_, 4) => aim(word.target),
            (_, opinion) => aim(self.moved(word, opinion)),
        }
    }

    /// An instruction with its registers renamed as they lately were.
    pub fn rename(&self, old: u32) -> u32 {
        let fields = REGISTERS.iter().take(if old & 0x0e00_0000 == 0x0a00_0000 { 3 } else { 2 });
        fields.fold(old, |word, shift| word ^ u32::from(self.renamed[(old >> shift) as usize & 31]) << shift)
    }

    #[inline]
    pub fn learn(&mut self, word: &Word, new: u32, right: Option<usize>) {
        let (old, stretch) = (word.old, word.stretch);
        let (change, upset) = (new.wrapping_sub(old), right != Some(word.favourite));
        let (favourite, streak) = &mut self.favourites[word.situation];
        if upset {
            *favourite = right.filter(|_| *streak < 8).map_or(*favourite, |index| index as u8);
            *streak = (*streak / 8).min(15);
        } else {
            *streak = streak.saturating_add(1);
        }
        if stretch.covered || right.is_some() {
            self.learn_address(word, new, right.is_some());
            self.learn_change(word, new);
        }
        self.recent =
            [change, self.recent[0], self.recent[1], self.recent[2], self.recent[3], self.recent[4]];
        self.outcomes =
            self.outcomes << 4 | if change == 0 { 0 } else { right.map_or(15, |index| index as u32 + 1) };
        self.upsets = self.upsets << 1 | u32::from(upset);
    }

    #[inline]
    fn learn_address(&mut self, word: &Word, new: u32, expected: bool) {
        let (old, stretch) = (word.old, word.stretch);
        let here = stretch.new_address(word.at);
        let target = match word.class {
            Class::Call if arm64::is_call(new) => Some(Reach::FAR.target(new, here)),
            Class::X86Call | Class::X86Operand => Some(x86::target(new, here)),
            Class::Pointer => Some(new),
            Class::PageOffset if new >> 22 == old >> 22 => {
                arm64::offset(new).map(|offset| self.pages[arm64::base(old)].new.wrapping_add(offset))
            }
            _ => None,
        };
        if let Some(target) = target {
            self.addresses.learn(stretch, word.target, target, expected);
        }
        let page = &mut self.pages[arm64::destination(old)];
        match word.class {
            Class::Page if arm64::is_adrp(new) => {
                let old = arm64::page(old, stretch.old_address(word.at));
                *page = Page { until: word.at + 512, old, new: arm64::page(new, here) };
            }
            Class::Instruction | Class::PageOffset if !arm64::is_store(old) => page.until = 0,
            _ => {}
        }
    }

    #[inline]
    fn learn_change(&mut self, word: &Word, new: u32) {
        let (old, change) = (word.old, new.wrapping_sub(word.old));
        let keys = match word.class {
            Class::Instruction => {
                if new >> 21 == old >> 21 {
                    for shift in &REGISTERS[..2] {
                        self.renamed[(old >> shift) as usize & 31] = ((old ^ new) >> shift) as u8 & 31;
                    }
                }
                &[old, !(old >> 5)][..]
            }
            Class::Number | Class::Address | Class::Pointer => {
                &[old, !(old >> 8), hash(old >> 12, self.outcomes & 0xff)]
            }
            _ => return,
        };
        for &key in keys {
            let slot = &mut self.changes[hash(key, 1) as usize % SLOTS];
            if change != 0 || slot.0 == key {
                *slot = (key, change);
            }
        }
        if change != 0 {
            self.last_change = change;
        }
    }
}
