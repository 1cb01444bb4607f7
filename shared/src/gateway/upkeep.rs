//! This gateway's part in drains and upgrades.

use super::Gateway;
use crate::clock::Clock;
use crate::trust::PublicKey;
use crate::units::Time;
use crate::upkeep::{Input, Message, Stored};

pub(super) struct Upkeep {
    pub stored: Stored,
}

impl Upkeep {
    pub fn new(stored: Stored) -> Self {
        Self { stored }
    }
}

impl Gateway {
    pub(super) fn hear_of_upkeep(&mut self, _from: PublicKey, _message: Message, _now: Time) {}

    pub(super) fn learn_of_upkeep(&mut self, _input: Input, _now: Time) {}

    /// True if another pass could decide more.
    pub(super) fn keep_up(&mut self, _clock: &Clock) -> bool {
        false
    }
}
