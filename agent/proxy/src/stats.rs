//! What the autoscaler learns of a route's requests.

use std::time::Duration;

/// The upper bounds of [`Stats::latencies`]: 1 ms, doubling up to about 8 s.
pub const LATENCY_BOUNDS: [Duration; 14] = {
    let mut bounds = [Duration::ZERO; 14];
    let mut index = 0;
    while index < bounds.len() {
        bounds[index] = Duration::from_millis(1 << index);
        index += 1;
    }
    bounds
};

/// Totals since a route entered the table. Summed over a site, they count each request once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Requests that this gateway's replicas answered, wherever they entered the site.
    pub requests: u64,
    /// The time that those took to the head of the response, in all.
    pub latency: Duration,
    /// How many fell under each of [`LATENCY_BOUNDS`] and not the one before; the last holds the rest.
    pub latencies: [u64; LATENCY_BOUNDS.len() + 1],
    /// Requests that entered here and that no replica answered.
    pub failed: u64,
}

impl Stats {
    pub(crate) fn record(&mut self, latency: Duration) {
        self.requests += 1;
        self.latency += latency;
        self.latencies[LATENCY_BOUNDS.partition_point(|bound| *bound < latency)] += 1;
    }
}
