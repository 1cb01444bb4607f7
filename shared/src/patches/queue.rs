//! Which waiting patches start.

use super::{Colour, Priority};
use crate::units::Bytes;

/// What one patch should get of the uplink, per second.
const SHARE: Bytes = Bytes(125_000);

/// The paper's K, from the most that the site may download per second.
pub fn at_once(uplink_rate: Option<Bytes>) -> usize {
    uplink_rate.map_or(2, |rate| (rate.0 / SHARE.0).clamp(1, 8) as usize)
}

/// Indices of those that start, the most urgent first. An urgent one waits for no room.
pub fn admit(waiting: &[Priority], room: usize) -> Vec<usize> {
    let mut order: Vec<_> = waiting.iter().enumerate().filter(|(_, it)| it.colour() != Colour::Red).collect();
    order.sort_by(|(_, a), (_, b)| b.urgent.cmp(&a.urgent).then(a.value().total_cmp(&b.value())));
    let starts = order.into_iter().enumerate().filter(|(rank, (_, it))| it.urgent || *rank < room);
    starts.map(|(_, (at, _))| at).collect()
}
