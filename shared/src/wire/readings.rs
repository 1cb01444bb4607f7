//! What the placement policy needs to know of a gateway, and how it reads a record.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Record;
use crate::placement::policy::{Candidate, Upgrade};
use crate::spec::{Image, Service};
use crate::units::{Bytes, Resources};

/// Gateways with the same value of this label are next to each other.
const LOCATION: &str = "location";
const NEXT_DOOR: Duration = Duration::from_millis(1);

/// Taken whenever the record changes for another reason.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Readings {
    /// Of one core, where 1 is a core at 1.5 GHz.
    pub speed: Option<f32>,
    /// Per second, from its fastest source.
    pub link: Option<Bytes>,
    /// What it has yet to download.
    pub queued: Bytes,
    /// To the broker and back.
    pub round_trip: Option<Duration>,
    /// Those that it gave its engine, by the prefixes of their configs' digests. The store may have let them go.
    pub images: BTreeSet<u64>,
}

impl Record {
    /// For work that needs the images of `services`, and whose input is on the gateway `from`.
    pub fn candidate<'a>(
        &self,
        services: impl IntoIterator<Item = &'a Service>,
        free: Resources,
        from: Option<&Self>,
    ) -> Candidate {
        let images = services.into_iter().filter_map(|service| service.images.get(&self.member.platform));
        let layers = images.filter(|image| !self.has_loaded(image)).flat_map(|image| &image.layers);
        let missing: BTreeSet<_> =
            layers.filter(|layer| !self.stock.holds_layer(layer)).map(|layer| layer.blob).collect();
        Candidate {
            capacity: self.profile.capacity,
            free,
            speed: self.readings.speed,
            link: self.readings.link,
            missing: missing.iter().map(|blob| blob.size).sum(),
            queued: self.readings.queued,
            upgrade: self.upgrade(),
            round_trip: from.and_then(|from| self.round_trip(from)),
        }
    }

    pub fn has_loaded(&self, image: &Image) -> bool {
        self.readings.images.contains(&image.config.digest.prefix())
    }

    pub fn upgrade(&self) -> Upgrade {
        if self.upkeep.is_due() { Upgrade::Next } else { Upgrade::None }
    }

    fn round_trip(&self, other: &Self) -> Option<Duration> {
        let location = self.profile.labels.get(LOCATION);
        match () {
            () if self.id() == other.id() => Some(Duration::ZERO),
            () if location.is_some() && location == other.profile.labels.get(LOCATION) => Some(NEXT_DOOR),
            () => Some(self.readings.round_trip?.saturating_add(other.readings.round_trip?)),
        }
    }
}
