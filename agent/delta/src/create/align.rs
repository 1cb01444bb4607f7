//! Lines the new bytes up with the old ones, by a beam search for the cheapest chain of covers.
//!
//! Exact matches propose diagonals. Each runs on through mismatches for as long as it stays near the
//! cheapest, so that code with changed operands remains one cover. Costs are in eighths of a bit.

use super::index::Index;
use crate::entropy::bit_length;
use crate::layer::common_prefix;
use crate::plan::Cover;

const LITERAL: i64 = 34;
const REPEATED_LITERAL: i64 = 14;
const MATCH: i64 = 1;
const FIRST_MISS: i64 = 80;
const FURTHER_MISS: i64 = 44;
/// A byte that changed as one did in an earlier record of a table.
const REGULAR_MISS: i64 = 16;
const COVER: i64 = 150;
const JUMP_BIT: i64 = 10;
const BEAM: i64 = 420;
const MAX_RUNNERS: usize = 10;
const LOOK_BACK: usize = 256;
/// No other diagonal is worth trying while the leader matches for this long.
const SAFE_RUN: usize = 64;

/// A cover, and the link that holds the one before it. Link 0 ends every chain.
#[derive(Clone, Copy, Default)]
struct Link {
    start: u32,
    end: u32,
    diagonal: i32,
    previous: u32,
}

/// A cover that is still open.
#[derive(Clone, Copy)]
struct Runner {
    link: Link,
    cost: i64,
    /// Where its present run of matching bytes ends.
    until: usize,
}

struct Search<'a> {
    old: &'a [u8],
    new: &'a [u8],
    links: Vec<Link>,
    runners: Vec<Runner>,
    /// For the latest positions, the cheapest way to get there with no cover open.
    closed: [(i64, Link); LOOK_BACK],
    /// Before this position, `closed` is stale.
    floor: usize,
    recent: [i32; 8],
}

pub fn align(index: &Index, new: &[u8]) -> Vec<Cover> {
    let closed = [(0, Link::default()); LOOK_BACK];
    let links = vec![Link::default()];
    let mut search =
        Search { old: index.text, new, links, runners: Vec::new(), closed, floor: 0, recent: [0; 8] };
    let mut at = 0;
    while at < new.len() {
        if search.runners.iter().all(|runner| runner.until < at + 4) {
            search.propose(index, at);
        }
        at = search.advance(at);
    }
    let chain = std::iter::successors(Some(search.closed[at % LOOK_BACK].1), |link| {
        Some(search.links[link.previous as usize])
    });
    let cover = |link: Link| Cover {
        new: link.start,
        length: link.end - link.start,
        old: link.start.wrapping_add_signed(link.diagonal).into(),
    };
    let mut covers: Vec<_> = chain.take_while(|link| link.end > 0).map(cover).collect();
    covers.reverse();
    covers
}

impl Search<'_> {
    #[inline]
    fn change(&self, at: usize, diagonal: i32) -> Option<u8> {
        Some(self.new.get(at)?.wrapping_sub(*self.old.get(at.wrapping_add_signed(diagonal as isize))?))
    }

    fn run(&self, at: usize, diagonal: i32) -> usize {
        self.old
            .get(at.wrapping_add_signed(diagonal as isize)..)
            .map_or(0, |old| common_prefix(old, &self.new[at..]))
    }

    fn cost(&self, at: usize, diagonal: i32) -> i64 {
        let earlier = |back: usize| self.change(at.wrapping_sub(back), diagonal);
        match self.change(at, diagonal) {
            None => 2 * BEAM,
            Some(0) => MATCH,
            change if [4, 8, 24].into_iter().any(|back| earlier(back) == change) => REGULAR_MISS,
            _ if earlier(1) == Some(0) => FIRST_MISS,
            _ => FURTHER_MISS,
        }
    }

    fn opening_cost(&self, diagonal: i32) -> i64 {
        let jump = self.recent.iter().map(|recent| recent.abs_diff(diagonal)).min().unwrap_or(0);
        COVER + JUMP_BIT * i64::from(bit_length(jump.into()))
    }

    fn propose(&mut self, index: &Index, at: usize) {
        for diagonal in self.recent {
            if self.change(at, diagonal) == Some(0) && self.run(at, diagonal) >= 5 {
                self.open(at, diagonal);
            }
        }
        let mut best = None;
        index.search(&self.new[at..], |position, length| {
            let diagonal = position as i32 - at as i32;
            // What follows the first mismatch tells the true counterpart from lookalikes.
            let beyond =
                (at + length..at + length + 24).filter(|&at| self.change(at, diagonal) == Some(0)).count();
            best = best.max(Some((
                (2 * length + beyond) as i64 * LITERAL / 2 - self.opening_cost(diagonal),
                diagonal,
            )));
        });
        if let Some((0.., diagonal)) = best {
            self.open(at, diagonal);
        }
    }

    /// Starts a runner, as far back as pays.
    fn open(&mut self, at: usize, diagonal: i32) {
        if self.runners.iter().any(|runner| runner.link.diagonal == diagonal) {
            return;
        }
        let (mut start, mut cost, mut back) = (at, self.closed[at % LOOK_BACK].0, 0);
        for from in (self.floor.max(at.saturating_sub(LOOK_BACK - 1))..at).rev() {
            back += self.cost(from, diagonal);
            let total = self.closed[from % LOOK_BACK].0 + back;
            if total < cost {
                (start, cost) = (from, total);
            } else if total > cost + BEAM / 2 || self.change(from, diagonal).is_none() {
                break;
            }
        }
        self.links.push(self.closed[start % LOOK_BACK].1);
        let link = Link { start: start as u32, end: 0, diagonal, previous: self.links.len() as u32 - 1 };
        self.runners.push(Runner {
            link,
            cost: cost + self.opening_cost(diagonal),
            until: at + self.run(at, diagonal),
        });
        if self.runners.len() > MAX_RUNNERS {
            self.runners.sort_by_key(|runner| runner.cost - LITERAL * runner.until.saturating_sub(at) as i64);
            self.runners.pop();
        }
    }

    /// Moves every runner on by a byte, or the leader alone over a long match. Returns the new position.
    fn advance(&mut self, at: usize) -> usize {
        let repeats = at >= 4 && (self.new[at] == self.new[at - 1] || self.new[at] == self.new[at - 4]);
        let mut closed = self.closed[at % LOOK_BACK];
        closed.0 += if repeats { REPEATED_LITERAL } else { LITERAL };
        let (mut next, mut leader) = (at + 1, None);
        for i in 0..self.runners.len() {
            let mut runner = self.runners[i];
            if at < runner.until {
                runner.cost += MATCH;
            } else {
                runner.cost += self.cost(at, runner.link.diagonal);
                runner.until = next + self.run(next, runner.link.diagonal);
            }
            if runner.cost < closed.0 && self.change(at, runner.link.diagonal).is_some() {
                (closed, leader) = ((runner.cost, Link { end: next as u32, ..runner.link }), Some(runner));
            }
            self.runners[i] = runner;
        }
        if let Some(leader) = leader {
            let diagonal = leader.link.diagonal;
            if self.recent[0] != diagonal && leader.until >= leader.link.start as usize + 24 {
                let place = self.recent.iter().position(|&recent| recent == diagonal).unwrap_or(7);
                self.recent.copy_within(..place, 1);
                self.recent[0] = diagonal;
            }
            if leader.until >= next + SAFE_RUN {
                // The end of the run is walked, since the next cover may be better begun there.
                next = leader.until - SAFE_RUN / 4;
                self.runners.retain(|runner| runner.until >= leader.until);
                (self.floor, closed.1.end) = (next, next as u32);
            }
        }
        let in_bounds =
            |runner: &Runner| at.wrapping_add_signed(runner.link.diagonal as isize) < self.old.len();
        self.runners.retain(|runner| runner.cost < closed.0 + BEAM && in_bounds(runner));
        self.closed[next % LOOK_BACK] = closed;
        next
    }
}
