//! What is known of one candidate, in plain units. Records of decisions keep these rows.

use std::time::Duration;

use super::{Candidate, Rest};
use crate::units::Millicores;

/// At a speed of 1. This is the LECU paper's delta of 0.2 GHz s/MB, at 10 GHz.
pub const UNPACK_SECONDS_PER_MEGABYTE: f32 = 0.02;
/// A job that runs longer, or for an unknown time, is not worth waiting for.
pub const LONGEST_JOB_SECONDS: f32 = 3600.0;
/// 100 Mbit/s.
const USUAL_LINK: f32 = 12.5;

/// CPU is in cores, time in seconds and data in megabytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Row {
    /// The CPU that its replicas leave to jobs.
    pub room: f32,
    pub jobs: f32,
    pub jobs_cpu: f32,
    /// Those of them whose end is unknown.
    pub undeclared: f32,
    /// The sum over its jobs.
    pub remaining: f32,
    /// The jobs that a switch would interrupt now.
    pub doomed: f32,
    /// Those that it would still interrupt a wave later.
    pub doomed_later: f32,
    /// And three waves later.
    pub doomed_last: f32,
    pub missing: f32,
    pub link: f32,
    pub speed: f32,
    /// How long it would wait for its jobs.
    pub drain: f32,
    /// The rest is the same in each row of a decision: see [`Rest`].
    pub rest_gateways: f32,
    pub rest_room: f32,
    pub rest_jobs: f32,
    pub rest_jobs_cpu: f32,
    pub grace: f32,
    pub settle: f32,
    /// The most gateways that may go at once.
    pub most: f32,
}

impl Row {
    pub(super) fn all(candidates: &[Candidate], rest: &Rest, most: u32) -> Vec<Self> {
        let mut rows: Vec<_> = candidates.iter().map(|candidate| Self::new(candidate, rest, most)).collect();
        let wave = rows.iter().map(Self::downtime).sum::<f32>() / rows.len() as f32;
        for (row, candidate) in rows.iter_mut().zip(candidates) {
            row.doomed_later = outlasting(candidate, row.grace + wave);
            row.doomed_last = outlasting(candidate, row.grace + 3.0 * wave);
        }
        rows
    }

    fn new(candidate: &Candidate, rest: &Rest, most: u32) -> Self {
        let jobs_cpu = candidate.jobs.iter().map(|job| job.cpu).sum();
        let grace = rest.grace.as_secs_f32();
        let lives = candidate.jobs.iter().map(|job| life(job.remaining));
        let (remaining, longest) = lives.fold((0.0, 0.0), |(sum, most), life| (sum + life, life.max(most)));
        Self {
            room: cores(candidate.capacity - candidate.load + jobs_cpu),
            jobs: candidate.jobs.len() as f32,
            jobs_cpu: cores(jobs_cpu),
            undeclared: candidate.jobs.iter().filter(|job| job.remaining.is_none()).count() as f32,
            remaining,
            doomed: outlasting(candidate, grace),
            doomed_later: 0.0,
            doomed_last: 0.0,
            missing: candidate.missing.0 as f32 / 1e6,
            link: candidate.link.filter(|link| link.0 > 0).map_or(USUAL_LINK, |link| link.0 as f32 / 1e6),
            speed: known_speed(candidate.speed),
            drain: longest.min(grace),
            rest_gateways: rest.gateways as f32,
            rest_room: cores(rest.free + rest.jobs_cpu),
            rest_jobs: rest.jobs as f32,
            rest_jobs_cpu: cores(rest.jobs_cpu),
            grace,
            settle: rest.settle.as_secs_f32(),
            most: most as f32,
        }
    }

    /// From being chosen until it takes jobs again.
    pub fn downtime(&self) -> f32 {
        self.drain
            + self.missing * (self.link.recip() + UNPACK_SECONDS_PER_MEGABYTE / self.speed)
            + self.settle
    }

    /// The order is that of stored records, so only add to its end.
    fn columns(&mut self) -> [&mut f32; 19] {
        [
            &mut self.room,
            &mut self.jobs,
            &mut self.jobs_cpu,
            &mut self.undeclared,
            &mut self.remaining,
            &mut self.doomed,
            &mut self.doomed_later,
            &mut self.doomed_last,
            &mut self.missing,
            &mut self.link,
            &mut self.speed,
            &mut self.drain,
            &mut self.rest_gateways,
            &mut self.rest_room,
            &mut self.rest_jobs,
            &mut self.rest_jobs_cpu,
            &mut self.grace,
            &mut self.settle,
            &mut self.most,
        ]
    }

    pub fn to_vec(&self) -> Vec<f32> {
        { *self }.columns().map(|column| *column).into()
    }

    /// `None` if a column is missing, negative or not a number.
    pub fn from_slice(values: &[f32]) -> Option<Self> {
        let mut row = Self::default();
        for (at, column) in row.columns().into_iter().enumerate() {
            *column = *values.get(at).filter(|value| value.is_finite() && **value >= 0.0)?;
        }
        (row.link > 0.0 && row.speed > 0.0).then_some(row)
    }
}

#[inline]
pub(super) fn known_speed(speed: Option<f32>) -> f32 {
    speed.filter(|speed| (0.001..=1000.0).contains(speed)).unwrap_or(1.0)
}

fn cores(cpu: Millicores) -> f32 {
    cpu.0 as f32 / 1000.0
}

fn life(remaining: Option<Duration>) -> f32 {
    remaining.map_or(LONGEST_JOB_SECONDS, |time| time.as_secs_f32().min(LONGEST_JOB_SECONDS))
}

fn outlasting(candidate: &Candidate, seconds: f32) -> f32 {
    let outlasts = |life: f32| life > seconds || life >= LONGEST_JOB_SECONDS;
    candidate.jobs.iter().filter(|job| outlasts(life(job.remaining))).count() as f32
}
