//! The model's input: a row for each gateway, with every value from 0 to 1.
//!
//! Recorded decisions hold these rows, so a column never changes its meaning.

use super::estimate::{self, Latency};
use super::{Candidate, Upgrade, Work};

pub const WIDTH: usize = 16;
pub type Row = [f32; WIDTH];

/// A column that holds an amount from 0 to `most`, on a scale that is logarithmic above `unit`.
#[derive(Clone, Copy)]
pub struct Amount {
    pub column: usize,
    unit: f32,
    most: f32,
}

impl Amount {
    fn write(self, row: &mut Row, amount: f32) {
        // `max` also turns NaN into zero.
        row[self.column] = ((amount.max(0.0) / self.unit).ln_1p() / self.span()).min(1.0);
    }

    pub fn read(self, row: &Row) -> f32 {
        (row[self.column] * self.span()).exp_m1() * self.unit
    }

    fn span(self) -> f32 {
        (self.most / self.unit).ln_1p()
    }
}

/// By what share the estimated latency exceeds the least among the candidates.
pub const EXCESS: Amount = Amount { column: 0, unit: 0.1, most: 20.0 };
/// Seconds, as in [`Latency`].
pub const ROUND_TRIP: Amount = Amount { column: 1, unit: 0.001, most: 2.0 };
pub const INPUT: Amount = Amount { column: 2, unit: 0.1, most: 600.0 };
pub const QUEUE: Amount = Amount { column: 3, unit: 2.0, most: 3600.0 };
pub const DOWNLOAD: Amount = Amount { column: 4, unit: 2.0, most: 3600.0 };
pub const RUN: Amount = Amount { column: 5, unit: 2.0, most: 3600.0 };
/// Bytes a second.
pub const LINK: Amount = Amount { column: 6, unit: 1e5, most: 1.25e8 };
pub const POPULARITY: Amount = Amount { column: 7, unit: 1.0, most: 200.0 };
/// Against the fastest candidate.
pub const SPEED: usize = 8;
/// Shares of the gateway's capacity.
pub const FREE_CPU: usize = 9;
pub const FREE_MEMORY: usize = 10;
pub const DEMAND_CPU: usize = 11;
pub const DEMAND_MEMORY: usize = 12;
/// 1 or 0.
pub const DUE: usize = 13;
pub const NEXT: usize = 14;
pub const DONE: usize = 15;

pub fn rows(work: &Work, gateways: &[Candidate], latencies: &[Latency]) -> Vec<Row> {
    let least = latencies.iter().map(Latency::total).fold(f32::INFINITY, f32::min);
    let fastest = gateways.iter().map(|gateway| estimate::speed(gateway.speed)).fold(0.0, f32::max);
    let row = |(gateway, latency): (&Candidate, &Latency)| {
        let mut row = [0.0; WIDTH];
        EXCESS.write(&mut row, latency.total() / least - 1.0);
        ROUND_TRIP.write(&mut row, latency.round_trip);
        INPUT.write(&mut row, latency.input);
        QUEUE.write(&mut row, latency.queue);
        DOWNLOAD.write(&mut row, latency.download);
        RUN.write(&mut row, latency.run);
        LINK.write(&mut row, estimate::link_rate(gateway.link));
        POPULARITY.write(&mut row, work.popularity);
        row[SPEED] = estimate::speed(gateway.speed) / fastest;
        for (amount, [cpu, memory]) in
            [(gateway.free, [FREE_CPU, FREE_MEMORY]), (work.demand, [DEMAND_CPU, DEMAND_MEMORY])]
        {
            row[cpu] = share(amount.cpu.0.into(), gateway.capacity.cpu.0.into());
            row[memory] = share(amount.memory.0, gateway.capacity.memory.0);
        }
        match gateway.upgrade {
            Upgrade::None => {}
            Upgrade::Due => row[DUE] = 1.0,
            Upgrade::Next => row[NEXT] = 1.0,
            Upgrade::Done => row[DONE] = 1.0,
        }
        row
    };
    gateways.iter().zip(latencies).map(row).collect()
}

fn share(part: u64, whole: u64) -> f32 {
    (part as f32 / whole.max(1) as f32).min(1.0)
}
