//! Where an address of the old program lies in the new one: by the plan, and by experience.

use std::cell::Cell;

use super::Stretch;
use crate::entropy::hash;
use crate::plan::moves::Moves;

const SLOTS: usize = 1 << 15;

#[derive(Clone, Copy, Default)]
struct Seen {
    address: u32,
    shift: u32,
    /// From 1 to 3; 0 marks an empty slot.
    trust: u32,
}

pub struct Addresses<'a> {
    moves: &'a Moves,
    last_move: Cell<usize>,
    exact: Vec<Seen>,
    /// The latest shift in each small and each large neighbourhood, after its number.
    near: [Vec<(u32, u32)>; 2],
    last_shift: u32,
}

const NEIGHBOURHOODS: [u32; 2] = [7, 12];

/// Keeps the addresses of different programs apart.
fn salted(stretch: &Stretch, address: u32) -> u32 {
    address.wrapping_add((stretch.old_place.program.start as u32).wrapping_mul(0x9e37_79b1))
}

fn slot(key: u32) -> usize {
    hash(key, 0) as usize % SLOTS
}

impl<'a> Addresses<'a> {
    pub fn new(moves: &'a Moves) -> Self {
        let near = [vec![(0, 0); SLOTS / 4], vec![(0, 0); SLOTS / 4]];
        Self { moves, last_move: Cell::new(0), exact: vec![Seen::default(); SLOTS], near, last_shift: 0 }
    }

    /// The new address that this very one had before, and how often that held.
    #[inline]
    pub fn remembered(&self, stretch: &Stretch, address: u32) -> Option<(u32, u32)> {
        let key = salted(stretch, address);
        let seen = self.exact[slot(key)];
        (seen.address == key && seen.trust > 0).then_some((address.wrapping_add(seen.shift), seen.trust))
    }

    pub fn planned(&self, stretch: &Stretch, address: u32) -> Option<u32> {
        let old = stretch.old_place.program.position_of(address)?;
        let offset = old - stretch.old_position;
        let new = if (0..stretch.span.len() as i64).contains(&offset) {
            stretch.new_position + offset
        } else {
            let mut last = self.last_move.get();
            let new = self.moves.follow(old, &mut last)?;
            self.last_move.set(last);
            new
        };
        stretch.new_place.program.address_of(new)
    }

    pub fn like_neighbours(&self, stretch: &Stretch, address: u32) -> u32 {
        let shift = self.near.iter().zip(NEIGHBOURHOODS).find_map(|(table, bits)| {
            let key = salted(stretch, address >> bits);
            let (found, shift) = table[key as usize % (SLOTS / 4)];
            (found == key).then_some(shift)
        });
        address.wrapping_add(shift.unwrap_or(self.last_shift))
    }

    /// `expected` says that some guess foresaw this, so that it is unlikely to be a coincidence.
    pub fn learn(&mut self, stretch: &Stretch, old: u32, new: u32, expected: bool) {
        let (address, shift) = (salted(stretch, old), new.wrapping_sub(old));
        let seen = &mut self.exact[slot(address)];
        if seen.address == address && seen.shift == shift {
            seen.trust = (seen.trust + 1).min(3);
        } else if seen.address == address && seen.trust > 1 {
            seen.trust -= 1;
            return;
        } else {
            *seen = Seen { address, shift, trust: 1 + u32::from(expected) };
        }
        self.last_shift = shift;
        for (table, bits) in self.near.iter_mut().zip(NEIGHBOURHOODS) {
            let key = salted(stretch, old >> bits);
            table[key as usize % (SLOTS / 4)] = (key, shift);
        }
    }
}
