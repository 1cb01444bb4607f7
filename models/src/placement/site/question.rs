//! What a policy is told when a task needs a gateway.

use std::time::Duration;

use covey_shared::placement::policy::{Candidate, Work};
use covey_shared::units::Bytes;

use super::Site;
use crate::placement::scenario::Physics;

/// 23 dBm, in watts.
const TRANSMIT_POWER: f64 = 0.2;
/// -174 dBm/Hz, in watts a hertz.
const NOISE_DENSITY: f64 = 3.98e-21;
/// The paper gives none.
const PATH_LOSS: f64 = 3.0;
/// The bytes that measure a round trip.
const PROBE: f64 = 131_072.0;

pub struct Question {
    pub task: usize,
    pub work: Work,
    /// The gateways that are up and have room, as the agent would know them. Never empty.
    pub candidates: Vec<Candidate>,
    /// For each candidate, what only the baselines use.
    pub offers: Vec<Offer>,
}

#[derive(Clone, Copy)]
pub struct Offer {
    pub gateway: usize,
    /// The seconds that the task's input takes (Eq. 2).
    pub upload: f64,
    /// Bytes of the image that are on the disk, and that are not even queued.
    pub present: f64,
    pub absent: f64,
    pub free_disk: f64,
}

impl Site<'_> {
    pub(super) fn question(&self, at: usize) -> Option<Question> {
        let (task, image) = (&self.episode.tasks[at], self.image(at));
        let describe = |(gateway, store): (usize, &super::Store)| {
            let upgrade = self.upgrade(gateway)?;
            if !task.demand.fits_in(self.free[gateway]) || !store.can_hold(image) {
                return None;
            }
            let (host, input_rate) = (&self.episode.gateways[gateway], self.input_rate(gateway, task.place));
            let (missing, queued) = store.outlook(image, self.now);
            let candidate = Candidate {
                capacity: host.capacity,
                free: self.free[gateway],
                speed: Some(host.speed as f32),
                link: Some(Bytes(host.link as u64)),
                missing: Bytes(missing as u64),
                queued: Bytes(queued as u64),
                upgrade,
                round_trip: Some(Duration::from_secs_f64(PROBE / input_rate)),
            };
            let (present, absent) = (store.present(image), store.absent(image));
            Some((
                candidate,
                Offer { gateway, upload: task.input / input_rate, present, absent, free_disk: store.free },
            ))
        };
        let (candidates, offers): (Vec<_>, Vec<_>) =
            self.stores.iter().enumerate().filter_map(describe).unzip();
        let work = Work {
            demand: task.demand,
            duration: Some(Duration::from_secs_f64(self.left[at] / task.stretch)),
            input: Bytes(task.input as u64),
            popularity: self.popularity.of(&task.image, self.time()),
        };
        (!offers.is_empty()).then_some(Question { task: at, work, candidates, offers })
    }

    /// Bytes a second, from a place to a gateway. Eq. 1 takes the link's bits a second for hertz.
    fn input_rate(&self, gateway: usize, [x, y]: [f64; 2]) -> f64 {
        let host = &self.episode.gateways[gateway];
        if self.episode.physics != Physics::Paper {
            return host.link;
        }
        let stays = self.active.iter().map(|&stay| &self.stays[stay]);
        let others = stays.filter(|stay| stay.gateway == gateway && stay.placed + stay.upload > self.now);
        let gain = (x - host.place[0]).hypot(y - host.place[1]).max(1.0).powf(-PATH_LOSS);
        let signal_to_noise = TRANSMIT_POWER * gain / (NOISE_DENSITY * host.link * 8.0);
        host.link / (1 + others.count()) as f64 * (1.0 + signal_to_noise).log2()
    }
}
