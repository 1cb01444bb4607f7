//! The cap on the uplink's rate, which the gateways that are downloading share.

use std::time::Duration;

use covey_shared::units::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// Time spent waiting for the source may be made up for, but no more than this.
const CATCH_UP: Duration = Duration::from_millis(200);

pub struct Pace {
    per_second: Bytes,
    /// The sharers, and when all that was taken so far is paid for.
    state: Mutex<(u32, Instant)>,
}

impl Pace {
    pub fn new(per_second: Bytes) -> Self {
        Self { per_second, state: Mutex::new((1, Instant::now())) }
    }

    /// How much to ask for at a time. The kernel takes all that was asked for at the link's full rate.
    pub fn slice(&self) -> u64 {
        self.per_second.0.max(128 << 10)
    }

    pub fn share_among(&self, gateways: u32) {
        self.state.lock().0 = gateways;
    }

    pub async fn pay_for(&self, bytes: usize) {
        let paid = {
            let (sharers, paid) = &mut *self.state.lock();
            let earliest = Instant::now().checked_sub(CATCH_UP).unwrap_or(*paid);
            *paid = earliest.max(*paid)
                + Duration::from_secs_f64(bytes as f64 * f64::from(*sharers) / self.per_second.0 as f64);
            *paid
        };
        sleep_until(paid).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn downloads_on_one_gateway_and_on_several_share_one_rate() {
        let (pace, start) = (Pace::new(Bytes(1000)), Instant::now());
        tokio::join!(pace.pay_for(1000), pace.pay_for(2000));
        assert_eq!(start.elapsed().as_secs(), 3);
        pace.share_among(4);
        pace.pay_for(1000).await;
        assert_eq!(start.elapsed().as_secs(), 7);
    }
}
