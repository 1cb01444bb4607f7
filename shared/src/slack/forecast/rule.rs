//! What is kept back without the model.

use super::history::{Amounts, History, amounts};
use super::pool::{Series, highest};
use super::{HORIZON, PRICE};

/// Of a new pod's unused reservation, and of one that is about to join the pool.
const YOUNG_MARGINS: (f32, f32) = (0.25, 0.05);
/// The next rise is seldom exactly an earlier one.
const LEEWAY: f32 = 0.01;

/// A pod in its first hour keeps its peak so far, and a share of the rest that falls with its age.
pub fn young(pod: &History) -> Amounts {
    let (first, last) = YOUNG_MARGINS;
    let margin = first + (last - first) * pod.span().div_duration_f32(HORIZON);
    [0, 1].map(|resource| {
        let peak = pod.bins().iter().map(|bin| bin[resource]).fold(pod.now()[resource], f32::max);
        peak + margin * (amounts(pod.reservation())[resource] - peak)
    })
}

/// The margin that would have cost least so far, if each rise past it costs [`PRICE`].
pub fn margin(series: &Series, ahead: usize) -> f32 {
    let mut rises = series.rises(ahead);
    rises.sort_by(|a, b| b.total_cmp(a));
    let cost = |&(passed, rise): &(usize, &f32)| rise + PRICE * passed as f32 / rises.len() as f32;
    let cheapest = rises.iter().enumerate().min_by(|a, b| cost(a).total_cmp(&cost(b)));
    cheapest.map_or(highest(&series.past) - series.now, |(_, &rise)| rise).max(0.0) + LEEWAY
}
