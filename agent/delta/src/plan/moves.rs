//! The covers read backwards: where a position of the source went in the target.

use std::collections::BinaryHeap;

use super::Plan;
use crate::program::{Kind, Place};

pub struct Moves {
    /// From each old position on, the new position that it went to. Sorted.
    old: Vec<u64>,
    new: Vec<u32>,
}

impl Moves {
    /// Where covers overlap in the source, the longest wins.
    pub fn new(plan: &Plan) -> Self {
        let cover = |index: u32| plan.covers[index as usize];
        let in_program = |at: u64| Place::find(&plan.old_programs, at as i64).kind != Kind::Bytes;
        let mut order: Vec<u32> = (0..plan.covers.len() as u32).collect();
        order.retain(|&i| cover(i).length >= 12 && (cover(i).length > 512 || in_program(cover(i).old)));
        order.sort_unstable_by_key(|&i| (cover(i).old, i));
        let end = |index: u32| cover(index).old + u64::from(cover(index).length);

        let mut moves = Self { old: Vec::new(), new: Vec::new() };
        let (mut waiting, mut open) = (order.into_iter().peekable(), BinaryHeap::new());
        let mut diagonal = None;
        loop {
            let (starts, ends) = (waiting.peek().map(|&i| cover(i).old), open.peek().map(|&(_, i)| end(i)));
            let Some(at) = starts.into_iter().chain(ends).min() else { return moves };
            while let Some(index) = waiting.next_if(|&i| cover(i).old == at) {
                open.push((cover(index).length, index));
            }
            while open.peek().is_some_and(|&(_, i)| end(i) <= at) {
                open.pop();
            }
            if let Some(winner) = open.peek().map(|&(_, i)| cover(i).diagonal())
                && diagonal.replace(winner) != Some(winner)
            {
                moves.old.push(at);
                moves.new.push((at as i64 - winner) as u32);
            }
        }
    }

    /// `last` remembers the entry that answered, since lookups come in clusters.
    pub fn follow(&self, position: i64, last: &mut usize) -> Option<i64> {
        let position = u64::try_from(position).ok()?;
        if !matches!(self.old.get(*last..*last + 2), Some(&[from, to]) if (from..to).contains(&position)) {
            *last = self.old.partition_point(|&old| old <= position).checked_sub(1)?;
        }
        Some(i64::from(self.new[*last]) + (position - self.old[*last]) as i64)
    }

    pub fn memory(&self) -> usize {
        self.old.len() * 12
    }
}
