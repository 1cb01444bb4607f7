//! Finds the 32-bit distances in x86-64 code from the two bytes before them.

use super::Program;
use crate::layer::word_at;

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Call,
    Jump,
    /// Relative to the instruction pointer.
    Operand,
}

#[inline]
pub fn field_after(first: u8, second: u8) -> Option<Field> {
    match (first, second) {
        (0x89 | 0x8b | 0x83 | 0xc1, 0xe8 | 0xe9) => None,
        (_, 0xe8) => Some(Field::Call),
        (_, 0xe9) | (0x0f, 0x80..=0x8f) => Some(Field::Jump),
        (_, mode) if mode & 0xc7 != 5 => None,
        (0x03 | 0x10 | 0x11 | 0x28 | 0x29 | 0x2e | 0x39 | 0x3b | 0x58 | 0x59 | 0x63 | 0x6f | 0x7f, _)
        | (0x80 | 0x81 | 0x83 | 0x88..=0x8b | 0x8d | 0xb6 | 0xb7 | 0xc6 | 0xc7 | 0xff, _) => {
            Some(Field::Operand)
        }
        _ => None,
    }
}

pub fn target(distance: u32, field_address: u32) -> u32 {
    field_address.wrapping_add(4).wrapping_add(distance)
}

pub fn aim(field_address: u32, target: u32) -> u32 {
    target.wrapping_sub(field_address).wrapping_sub(4)
}

pub fn mask(code: &mut [u8], address: u32, program: &Program) {
    let mut at = 2;
    while at + 4 <= code.len() {
        if field_after(code[at - 2], code[at - 1]).is_some()
            && program.holds(target(word_at(code, at), address.wrapping_add(at as u32)))
        {
            code[at..at + 4].fill(0);
            at += 4;
        }
        at += 1;
    }
}
