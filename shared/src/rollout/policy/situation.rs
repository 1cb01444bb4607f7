//! The candidates taken together: what the model is told, what its answer means, and the rule.

use super::{Candidate, INTERRUPTION_COST, Rest, Row, SECOND_COST};

pub const INPUTS: usize = 24;
pub const OUTPUTS: usize = 4;

/// Each from -1 to 1: the size of the wave; how far jobs that will outlast one wave, and three, are written
/// off; and how far gateways that switch quickly go first.
pub type Action = [f32; OUTPUTS];

/// The rule keeps this much more room than the site's jobs take.
const HEADROOM: f32 = 1.1;

pub struct Situation {
    rows: Vec<Row>,
    most: usize,
    /// Any row, for the columns that all share.
    site: Row,
}

impl Situation {
    pub fn new(candidates: &[Candidate], rest: &Rest, most: u32) -> Self {
        let rows = Row::all(candidates, rest, most);
        Self {
            most: (most.max(1) as usize).min(rows.len()),
            site: rows.first().copied().unwrap_or_default(),
            rows,
        }
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// The largest wave, if there is nothing to weigh.
    pub fn unhindered(&self) -> Option<Vec<usize>> {
        (self.rows.len() < 2 || self.sum(|row| row.jobs) == 0.0).then(|| (0..self.most).collect())
    }

    /// What it would cost to switch every candidate now.
    pub fn cost_at_once(&self) -> f32 {
        SECOND_COST * self.longest_downtime() + INTERRUPTION_COST * self.sum(|row| row.doomed)
    }

    /// The model's input, from 0 to 1. Most are ratios, which mean the same on a site of any size.
    pub fn summary(&self) -> [f32; INPUTS] {
        let Row { rest_gateways, rest_room, rest_jobs, grace, .. } = self.site;
        let count = self.rows.len() as f32;
        let (jobs, doomed, room) =
            (self.sum(|row| row.jobs), self.sum(|row| row.doomed), self.sum(|row| row.room));
        let (downtime, longest) = (self.sum(Row::downtime) / count, self.longest_downtime());
        let (demand, life) = (self.demand(), ratio(self.sum(|row| row.remaining), jobs));
        let mut loads: Vec<_> = self.rows.iter().map(|row| row.jobs).collect();
        loads.sort_by(f32::total_cmp);
        let emptiest = |share: f32| {
            let part = (share * count).ceil().max(1.0);
            ratio(loads.iter().take(part as usize).sum::<f32>() / part, jobs / count)
        };
        [
            count.recip(),
            count / (count + rest_gateways),
            balance(count + rest_gateways, 15.0),
            self.most as f32 / count,
            log_balance(SECOND_COST * downtime, INTERRUPTION_COST * (jobs + rest_jobs)),
            log_balance(SECOND_COST * longest, INTERRUPTION_COST * doomed),
            log_balance(downtime, life),
            log_balance(downtime, 10.0),
            log_balance(jobs + rest_jobs, 5.0 * (count + rest_gateways)),
            balance(jobs, rest_jobs),
            ratio(doomed, jobs),
            ratio(self.sum(|row| row.doomed_later), doomed),
            ratio(self.sum(|row| row.doomed_last), doomed),
            log_balance(
                SECOND_COST * downtime,
                INTERRUPTION_COST * self.sum(|row| row.doomed - row.doomed_later),
            ),
            ratio(demand, room + rest_room),
            balance(rest_room, demand),
            ratio(room + rest_room - demand, room),
            emptiest(0.0),
            emptiest(0.25),
            emptiest(0.5),
            emptiest(0.75),
            ratio(downtime, longest),
            ratio(self.sum(|row| row.drain) / count, downtime),
            balance(grace, life),
        ]
        .map(|input| input.clamp(0.0, 1.0))
    }

    pub fn by_action(&self, [size, weights @ ..]: Action) -> Vec<usize> {
        let mut order = self.order(weights);
        // The margin brings both ends within reach of a squashed output.
        let size = ((0.5 + 0.6 * size) * self.most as f32).round() as usize;
        order.truncate(size.max(self.idle(&order)).max(1).min(self.most));
        order
    }

    /// The emptiest gateways go, while the others have room for the site's jobs, and while waiting for a
    /// gateway's jobs would cost more than it saves.
    pub fn by_rule(&self) -> Vec<usize> {
        let mut order = self.order([0.0; 3]);
        let saving = |row: &Row| INTERRUPTION_COST * (row.doomed - row.doomed_later);
        let wave = SECOND_COST * self.longest_downtime();
        let worth_waiting = self.sum(saving) > wave;
        let size = self.spared(&order, |row| !worth_waiting || saving(row) <= wave / self.rows.len() as f32);
        order.truncate(size.max(1).min(self.most));
        order
    }

    /// No model may hold these back.
    fn idle(&self, order: &[usize]) -> usize {
        self.spared(order, |row| row.jobs == 0.0)
    }

    /// How many from the front of `order` are `ready`, and can be spared together.
    fn spared(&self, order: &[usize], ready: impl Fn(&Row) -> bool) -> usize {
        let mut spare = self.sum(|row| row.room) + self.site.rest_room - HEADROOM * self.demand();
        let rows = order.iter().filter_map(|&at| self.rows.get(at));
        rows.take_while(|row| {
            spare -= row.room;
            spare >= 0.0 && ready(row)
        })
        .count()
    }

    fn order(&self, [later, last, quick_first]: [f32; 3]) -> Vec<usize> {
        let (jobs, downtime) = (self.sum(|row| row.jobs), self.sum(Row::downtime));
        let rank = |row: &Row| {
            let written_off = 1.5 * (later * row.doomed_later + last * row.doomed_last);
            let harm = ratio(row.jobs + row.doomed - written_off, jobs);
            if row.jobs == 0.0 { f32::MIN } else { harm + quick_first * ratio(row.downtime(), downtime) }
        };
        let mut ranked: Vec<_> = self.rows.iter().map(rank).enumerate().collect();
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        ranked.into_iter().map(|(at, _)| at).collect()
    }

    /// The CPU of all the site's jobs.
    fn demand(&self) -> f32 {
        self.sum(|row| row.jobs_cpu) + self.site.rest_jobs_cpu
    }

    fn longest_downtime(&self) -> f32 {
        self.rows.iter().map(Row::downtime).fold(0.0, f32::max)
    }

    fn sum(&self, column: impl Fn(&Row) -> f32) -> f32 {
        self.rows.iter().map(column).sum()
    }
}

fn ratio(part: f32, whole: f32) -> f32 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// A half where the two are equal.
fn balance(one: f32, other: f32) -> f32 {
    ratio(one, one + other)
}

/// Like [`balance`], for amounts that may be orders of magnitude apart.
fn log_balance(one: f32, other: f32) -> f32 {
    balance(one.sqrt(), other.sqrt())
}
