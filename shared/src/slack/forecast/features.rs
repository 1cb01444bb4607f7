//! The model's input and output. Amounts are shares of the pool's reservations, relative to current use.

use std::ops::RangeInclusive;

use super::LogScale;
use super::history::{BINS, HOUR};
use super::pool::{Pool, RECENT, Series, highest};

const EACH: usize = 42;
/// The figures of CPU, those of memory, the history's length and the time ahead.
pub const WIDTH: usize = 2 * EACH + 2;
pub const PLAUSIBLE: RangeInclusive<f32> = -3.0..=3.0;

/// Shares are resolved down to about this.
pub const GRAIN: f32 = 0.002;
pub const SHARES: LogScale = LogScale { top: 1.0 / GRAIN };
/// Where an output of zero lies on that scale. Training starts there, at a margin of 8%.
pub const CENTRE: f32 = 0.6;
const COUNTS: LogScale = LogScale { top: BINS as f32 };
const DAY: usize = 24 * HOUR;

/// Each value is from 0 to 1. `ahead` is in bins, and at least 1.
pub fn row(pool: &Pool, ahead: usize) -> [f32; WIDTH] {
    let mut values = Vec::with_capacity(WIDTH);
    for series in &pool.series {
        values.extend(levels(series));
        values.extend(swings(series));
        values.extend(repeats(series, ahead));
        values.extend(spans(series, ahead));
        values.extend(members(series));
    }
    values.extend([pool.series[0].past.len(), ahead].map(|bins| COUNTS.squeeze(bins as f32)));
    debug_assert_eq!(values.len(), WIDTH);
    std::array::from_fn(|at| values.get(at).map_or(0.0, |value| value.clamp(0.0, 1.0)))
}

/// The share to keep back above current use.
pub fn margin(output: f32) -> f32 {
    SHARES.stretch(output + CENTRE) * GRAIN
}

/// What a model that knew the future would answer to a rise of `share`.
pub fn output(share: f32) -> f32 {
    size(share) - CENTRE
}

fn size(share: f32) -> f32 {
    SHARES.squeeze(share.max(0.0) / GRAIN)
}

fn signed(share: f32) -> f32 {
    SHARES.squeeze_signed(share / GRAIN)
}

fn lowest(values: &[f32]) -> f32 {
    values.iter().copied().fold(1.0, f32::min)
}

fn mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len().max(1) as f32
}

fn deviation(values: &[f32]) -> f32 {
    let centre = mean(values);
    (values.iter().map(|value| (value - centre).powi(2)).sum::<f32>() / values.len().max(1) as f32).sqrt()
}

/// Where use stands against its past.
fn levels(series: &Series) -> impl Iterator<Item = f32> {
    let now = series.now;
    let peaks = [3, HOUR, RECENT, 6 * HOUR, DAY, BINS].map(|bins| size(highest(series.last(bins)) - now));
    let means = [2, 4, HOUR, DAY].map(|bins| signed(mean(series.last(bins)) - now));
    let troughs = [HOUR, BINS].map(|bins| size(now - lowest(series.last(bins))));
    [size(now)].into_iter().chain(peaks).chain(means).chain(troughs)
}

/// How restless it is, and when and how often it made its largest steps up.
fn swings(series: &Series) -> [f32; 7] {
    let steps: Vec<_> =
        series.past.array_windows().map(|[after, before]| (after - before).max(0.0)).collect();
    let last = |bins| steps.get(..bins).unwrap_or(&steps);
    let large = 0.4 * highest(&steps);
    let since = steps.iter().position(|&step| step >= large).unwrap_or(BINS);
    [
        size(mean(last(HOUR))),
        size(mean(last(DAY))),
        size(highest(last(HOUR / 2))),
        size(highest(last(RECENT))),
        size(deviation(series.last(RECENT))),
        COUNTS.squeeze(since as f32),
        COUNTS.squeeze(steps.iter().filter(|&&step| step >= large).count() as f32),
    ]
}

/// What the coming span held one period ago, for the periods that scheduled jobs have.
fn repeats(series: &Series, ahead: usize) -> impl Iterator<Item = f32> {
    let span = |lag: usize| series.past.get(lag.saturating_sub(ahead + 1)..lag).unwrap_or_default();
    let rise = |lag: usize| span(lag).last().map_or(0.0, |start| highest(span(lag)) - start);
    let peaks = [2, 4, 6, 12, 24, 48].map(|hours| size(highest(span(hours * HOUR)) - series.now));
    let twice = [2, 3, 4, 6, 8, 12, 24].map(|hours| rise(hours * HOUR).min(rise(2 * hours * HOUR)));
    peaks.into_iter().chain([rise(DAY), rise(2 * DAY), highest(&twice)].map(size))
}

/// How high use went, and how far it rose, in earlier spans as long as the coming one.
fn spans(series: &Series, ahead: usize) -> impl Iterator<Item = f32> {
    let peaks = series.past.chunks(ahead).take(48).map(highest).collect();
    let rises = series.rises(ahead);
    let lately = quantiles(rises.iter().copied().take(8).collect(), [0.5, 1.0]).map(size);
    let peaks = quantiles(peaks, [0.5, 0.75, 0.9]).map(|peak| signed(peak - series.now));
    peaks.into_iter().chain(quantiles(rises, [0.5, 0.75, 0.9, 1.0]).map(size)).chain(lately)
}

fn quantiles<const N: usize>(mut values: Vec<f32>, ranks: [f32; N]) -> [f32; N] {
    values.sort_unstable_by(f32::total_cmp);
    let last = values.len().saturating_sub(1) as f32;
    ranks.map(|rank| values.get((rank * last).round() as usize).copied().unwrap_or(0.0))
}

/// What the sum hides: how far the pods could rise one by one.
fn members(series: &Series) -> [f32; 4] {
    [
        series.sum(|pod| pod.recent_peak - pod.now),
        series.sum(|pod| (pod.recent_peak - pod.now).powi(2)).sqrt(),
        series.sum(|pod| pod.peak - pod.now),
        series.pods.iter().map(|pod| pod.peak - pod.now).fold(0.0, f32::max),
    ]
    .map(size)
}
