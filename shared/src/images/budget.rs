//! What the site has downloaded over its uplink in a month.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::trust::GatewayId;
use crate::units::Bytes;

/// Months since the year 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Month(pub u32);

/// Each gateway counts for itself. What it last said still counts while it is away.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    month: Month,
    spent: BTreeMap<GatewayId, Bytes>,
}

impl Meter {
    /// `None` is a clock that is unset, and changes nothing. One that was set too far ahead can be set back.
    pub fn turn_to(&mut self, month: Option<Month>) {
        if let Some(month) = month.filter(|month| *month > self.month || month.0 + 1 < self.month.0) {
            *self = Self { month, spent: BTreeMap::new() };
        }
    }

    pub fn spend(&mut self, gateway: GatewayId, bytes: Bytes) {
        if bytes > Bytes(0) {
            let spent = self.spent.entry(gateway).or_default();
            *spent = *spent + bytes;
        }
    }

    pub fn hear(&mut self, gateway: GatewayId, reading: Option<(Month, Bytes)>) {
        self.spent
            .extend(reading.filter(|(month, _)| *month == self.month).map(|(_, spent)| (gateway, spent)));
    }

    pub fn reading(&self, gateway: &GatewayId) -> Option<(Month, Bytes)> {
        Some((self.month, *self.spent.get(gateway)?))
    }

    pub fn total(&self) -> Bytes {
        self.spent.values().copied().sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trust::PublicKey;

    #[test]
    fn a_month_sums_the_site_and_only_a_new_month_clears_it() {
        let (mut meter, [me, other]) = (Meter::default(), [1, 2].map(|byte| PublicKey([byte; 32])));
        meter.turn_to(Some(Month(100)));
        meter.spend(me, Bytes(5));
        for reading in [(Month(100), Bytes(7)), (Month(100), Bytes(7)), (Month(99), Bytes(50))] {
            meter.hear(other, Some(reading));
        }
        for month in [None, Some(Month(99)), Some(Month(100))] {
            meter.turn_to(month);
            assert_eq!(meter.total(), Bytes(12));
        }
        meter.turn_to(Some(Month(101)));
        assert_eq!((meter.total(), meter.reading(&me)), (Bytes(0), None));
    }
}
