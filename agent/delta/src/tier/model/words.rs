//! Contexts for words: which guess is right, and failing that the word itself.

use super::{Model, SLOTS, sets};
use crate::entropy::range::Bits;
use crate::entropy::{bit_length, fold, hash, unfold};
use crate::layer::word_at;
use crate::predict::guess::{CLASSES, Class, Guesser, MAX_GUESSES, Word};
use crate::program::{Kind, arm64, x86};

/// The widths of an instruction's fields, from the top: opcode, third register, operand, two registers.
const FIELDS: [u32; 8] = [4, 4, 3, 5, 3, 3, 5, 5];

impl<B: Bits> Model<B> {
    #[inline]
    pub(super) fn code_word(
        &mut self,
        word: &Word,
        guesser: &Guesser,
        bytes: &mut [u8],
    ) -> (u32, Option<usize>) {
        let (stretch, actual) = (word.stretch, word_at(bytes, word.at));
        let first = guesser.guess(word, word.favourite);
        let calm = bit_length(guesser.upsets.trailing_zeros().into()) / 2;
        let gate = ((word.class as u32 * 4 + word.trust) * 9 + bit_length(word.streak.into())) * 8 + calm * 2;
        let gate = (gate + u32::from(stretch.covered)) as usize;

        let mut guesses = None;
        let all = || std::array::from_fn(|i| if i < word.guesses() { guesser.guess(word, i) } else { first });
        let hit = self.gated(gate, actual == first, |model| {
            model.try_guess(word, guesser, guesses.insert(all()), word.favourite, bytes)
        });
        let (value, right) = if hit {
            (first, Some(word.favourite))
        } else {
            let guesses = guesses.unwrap_or_else(all);
            let mut untried =
                (0..word.guesses()).filter(|&i| guesses[i] != first && !guesses[..i].contains(&guesses[i]));
            match untried.find(|&index| self.try_guess(word, guesser, &guesses, index, bytes)) {
                Some(index) => (guesses[index], Some(index)),
                None => (self.spell_word(word, guesser, first, bytes), None),
            }
        };
        if stretch.new_place.kind == Kind::Arm64 {
            let absolute = arm64::rebase(value, stretch.new_address(word.at) as i32 & i32::MAX);
            for slot in self.follower_slots() {
                self.followers[slot] = absolute;
            }
            self.instructions = [absolute, self.instructions[0], self.instructions[1]];
        } else if right.is_some() {
            self.bytes.index(bytes, word.at);
        }
        (value, right)
    }

    fn follower_slots(&self) -> [usize; 2] {
        let [last, second, _] = self.instructions;
        [hash(last, second) as usize % SLOTS, hash(last, 1) as usize % SLOTS]
    }

    fn try_guess(
        &mut self,
        word: &Word,
        guesser: &Guesser,
        guesses: &[u32; MAX_GUESSES],
        index: usize,
        bytes: &[u8],
    ) -> bool {
        let (stretch, guess) = (word.stretch, guesses[index]);
        let kind = word.class as u32 * 2 + u32::from(stretch.covered);
        let turn = ((kind * 16 + index as u32) * 2 + u32::from(index == word.favourite)) * 16;
        let backers = guesses
            .iter()
            .fold(u32::from(guess == word.old), |mask, &other| mask * 2 + u32::from(other == guess));
        let (change, outcomes) = (guess.wrapping_sub(word.old), guesser.outcomes);
        let edge = (stretch.span.end - word.at).min(12) + (word.at - stretch.span.start).min(8) * 4;
        let previous = word_at(bytes, word.at.wrapping_sub(4));
        let in_code = stretch.new_place.kind == Kind::Arm64;
        let echo = if in_code {
            let absolute = arm64::rebase(guess, stretch.new_address(word.at) as i32 & i32::MAX);
            let [pair, single] =
                self.follower_slots().map(|slot| u32::from(self.followers[slot] == absolute));
            pair + 2 * single + 4 * u32::from(guess == guesser.rename(word.old)) + 8 * (guesser.upsets & 7)
        } else {
            hash(stretch.old_word(word.at, -4), guesser.recent[0])
        };
        let keys = [
            hash(turn + word.trust, backers << 8 | edge as u32),
            hash(turn + 4, backers << 16 | outcomes & 0xfff),
            hash(hash(kind, word.old), change),
            hash(
                turn + 5,
                (backers * 4 + word.trust) << 16
                    | bit_length(word.streak.into()) << 8
                    | guesser.upsets & 0xff,
            ),
            hash(turn + 6, word.old >> if in_code { 22 } else { 16 } << 8 | outcomes & 0xff),
            hash(turn + 7, hash(backers, outcomes & 0xf0f0_f0f0)),
            hash(hash(kind, previous), guess),
            hash(hash(kind + 64, change), echo),
            hash(turn + 8, bit_length(fold((change as i32).into())) << 8 | bit_length(word.old.into())),
        ];
        let broad = sets::GUESS + word.class as usize;
        let narrow =
            sets::GUESS + CLASSES + kind as usize * 13 + if index == word.favourite { 12 } else { index };
        self.mixer.bit(word_at(bytes, word.at) == guess, &keys, (broad, narrow))
    }

    fn spell_word(&mut self, word: &Word, guesser: &Guesser, first: u32, bytes: &mut [u8]) -> u32 {
        let (stretch, actual) = (word.stretch, word_at(bytes, word.at));
        let here = stretch.new_address(word.at);
        let base = if word.class == Class::Pointer { guesser.guess(word, 0) } else { first };

        // A near miss is told as a difference, in the unit of the field that it falls in.
        let unit = match word.class {
            Class::Branch => 5,
            Class::PageOffset | Class::Instruction => 10,
            _ => 0,
        };
        let difference = actual.wrapping_sub(base) as i32;
        let near = difference.trailing_zeros() >= unit
            && match word.class {
                Class::X86Jump => true,
                Class::Pointer => stretch.covered || difference.unsigned_abs() < 1 << 16,
                Class::Number | Class::Address => {
                    stretch.covered && difference.unsigned_abs() < 1 << 12 && difference & 255 != 0
                }
                Class::Instruction => stretch.covered && (difference >> unit).unsigned_abs() < 64,
                _ => stretch.covered && (difference >> unit).unsigned_abs() < 1 << 10,
            };
        let kind = word.class as u32 * 2 + u32::from(stretch.covered);
        let keys = [
            hash(kind, 200),
            hash(kind + 200, guesser.outcomes & 0xffff),
            hash(kind + 232, word.old >> 22),
            hash(word.old, 201),
        ];
        if self.mixer.bit(near, &keys, (sets::DIFFERENCE, sets::DIFFERENCE + 1)) {
            return base
                .wrapping_add((self.spell_difference(word, guesser, difference >> unit) as u32) << unit);
        }
        match stretch.new_place.kind {
            Kind::X86 => {
                let field = if word.class == Class::X86Call { x86::Field::Call } else { x86::Field::Operand };
                x86::aim(
                    here,
                    self.spell_address(
                        field as usize,
                        x86::target(actual, here),
                        Some(x86::target(first, here)),
                    ),
                )
            }
            Kind::Arm64 => {
                let here = here as i32 & i32::MAX;
                let guesses = [first, guesser.rename(word.old)].map(|guess| arm64::rebase(guess, here));
                arm64::rebase(
                    self.spell_instruction(arm64::rebase(actual, here), guesses, word, guesser),
                    -here,
                )
            }
            _ => {
                for at in word.at..word.at + 4 {
                    bytes[at] = self.spell_byte(stretch, bytes, at, true);
                }
                word_at(bytes, word.at)
            }
        }
    }

    fn spell_difference(&mut self, word: &Word, guesser: &Guesser, difference: i32) -> i32 {
        let (folded, class) = (fold(difference.into()) as u32, word.class as u32);
        let contexts =
            [0, self.last_difference, guesser.outcomes & 0xfff, word.old >> 8, guesser.last_change];
        let salted = |prefix: u32| -> [u32; 5] {
            std::array::from_fn(|i| hash(hash(contexts[i], class << 8 | i as u32), prefix))
        };
        let length = self.mixer.symbol::<5>(
            bit_length(folded.into()),
            6,
            &salted(0),
            &[],
            (sets::DIFFERENCE + 2, sets::DIFFERENCE + 4),
        );
        let (mut value, mut left) = (u32::from(length > 0), length.min(32).saturating_sub(1));
        while left > 0 {
            let width = (left - 1) % 4 + 1;
            left -= width;
            let mut keys = salted(hash(value, length)).to_vec();
            keys.push(hash(class << 8 | left, 202 + width));
            let sets = (sets::DIFFERENCE + 3, sets::DIFFERENCE + 8 + left as usize);
            value = value << width | self.mixer.symbol::<6>(folded >> left, width, &keys, &[], sets);
        }
        self.last_difference = value;
        unfold(value.into()) as i32
    }

    pub(super) fn spell_address(&mut self, kind: usize, address: u32, guess: Option<u32>) -> u32 {
        let (last, mut value) = (self.addresses[kind], 1);
        for place in (0..4).rev() {
            let shift = 8 * place;
            let hint = |hint: u32, known: u32| {
                let holds = place == 3 || hint >> 8 >> shift == value & (0xff_ffff >> shift);
                (hint >> shift, (place * 2 + u32::from(holds)) * 8 + kind as u32 * 2 + known)
            };
            let hints = [hint(guess.unwrap_or(0), u32::from(guess.is_some())), hint(last, 0)];
            let contexts =
                [(value, kind as u32), (value, last), (value, guess.unwrap_or(0)), (place, kind as u32)];
            let sets = (sets::ADDRESS, sets::ADDRESS + 4 + 8 * place as usize);
            value =
                value << 8 | u32::from(self.nibbles::<6, 4, 2>(address >> shift, 180, contexts, hints, sets));
        }
        self.addresses[kind] = value;
        value
    }

    fn spell_instruction(
        &mut self,
        actual: u32,
        [first, renamed]: [u32; 2],
        word: &Word,
        guesser: &Guesser,
    ) -> u32 {
        let [last, second, third] = self.instructions;
        let [pair, single] = self.follower_slots().map(|slot| self.followers[slot]);
        let covered = u32::from(word.stretch.covered);
        let (mut value, mut left) = (0_u32, 32);
        for (stage, width) in (0..).zip(FIELDS) {
            let known = |hint: u32| u32::from(hint.unbounded_shr(left) == value);
            let opcode = value >> 24_u32.saturating_sub(left);
            let hints = [
                (first, known(first) * 4 + covered * 2 + (guesser.upsets & 1)),
                (pair, known(pair) * 2 + u32::from(pair == single)),
                (renamed, known(renamed) * 2 + covered),
                (single, known(single)),
                (if left == 10 { last << 5 } else { last }, hash(opcode, last >> 24)),
            ];
            let contexts = [
                (value, 0),
                (value, last),
                (value, hash(last, second)),
                (value, last >> 22),
                (opcode, last & 0x3ff | (second & 31) << 10),
                (opcode, last >> 24 | second >> 24 << 8 | third >> 24 << 16),
                (value, first),
                (value, second),
                (opcode, value & 0x7ff),
            ];
            left -= width;
            let keys: [u32; 9] = std::array::from_fn(|i| {
                hash(hash(contexts[i].0, 300 + stage * 16 + i as u32), contexts[i].1)
            });
            let hints: [_; 5] =
                std::array::from_fn(|i| (hints[i].0 >> left, hash(hints[i].1, 500 + stage * 16 + i as u32)));
            let narrow = sets::INSTRUCTION + 4 + (stage * 2 + covered) as usize * 4;
            value = value << width
                | self.mixer.symbol::<14>(actual >> left, width, &keys, &hints, (sets::INSTRUCTION, narrow));
        }
        value
    }
}
