//! When a gateway has a new version unpacked: the paper's equations 1 to 4.

use covey_shared::rollout::policy::UNPACK_SECONDS_PER_MEGABYTE;

use super::scenario::Episode;

#[derive(Clone)]
pub struct Downloads {
    /// Without it, every gateway takes the whole image from the registry.
    sharing: bool,
    /// For each layer and gateway, since when the copy is complete.
    complete: Vec<Vec<f64>>,
    /// A shared uplink serves one layer after another.
    uplink_free: f64,
}

impl Downloads {
    pub fn new(episode: &Episode, sharing: bool) -> Self {
        let since = |held: bool| if sharing && held { 0.0 } else { f64::INFINITY };
        let copies = |layer: usize| episode.held.iter().map(|held| since(held[layer])).collect();
        Self { sharing, complete: (0..episode.layers.len()).map(copies).collect(), uplink_free: 0.0 }
    }

    /// In megabytes.
    pub fn missing(&self, episode: &Episode, gateway: usize) -> f64 {
        let layers = episode.layers.iter().zip(&self.complete);
        layers.filter(|(_, copies)| copies[gateway].is_infinite()).map(|(layer, _)| layer.megabytes).sum()
    }

    /// Takes each missing layer from the source that delivers it soonest.
    pub fn fetch(&mut self, episode: &Episode, gateway: usize, mut now: f64) -> f64 {
        let (own, shared) = (episode.gateways[gateway], episode.scenario.mechanics.shared_uplink);
        let unpacking = self.missing(episode, gateway) * f64::from(UNPACK_SECONDS_PER_MEGABYTE) / own.speed;
        for (layer, copies) in episode.layers.iter().zip(&mut self.complete) {
            if copies[gateway].is_finite() {
                continue;
            }
            let from_registry = now.max(self.uplink_free) + layer.megabytes / episode.scenario.uplink;
            // Only a queue at the uplink is a reason to wait for a neighbour's copy.
            let from_neighbour = (episode.gateways.iter().zip(&*copies))
                .filter(|&(_, &since)| self.sharing && (shared || since <= now))
                .map(|(other, &since)| now.max(since) + layer.megabytes / own.link.min(other.link))
                .fold(f64::INFINITY, f64::min);
            if shared && from_registry < from_neighbour {
                self.uplink_free = from_registry;
            }
            now = from_registry.min(from_neighbour);
            copies[gateway] = now;
        }
        now + unpacking
    }
}
