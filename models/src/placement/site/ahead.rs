//! Lets each idle gateway fetch ahead, through the agent's own rule.
//!
//! A copy runs at the slower of the two links, and a gateway sends one at a time. It takes its room on the
//! disk at once, and what it has received is lost if a task needs the link or either end goes down.

use std::time::Duration;

use covey_shared::placement::policy::{Fetcher, Holder, Wanted, fetch_ahead};
use covey_shared::units::Bytes;

use super::Site;
use super::store::Source;

impl Site<'_> {
    pub(super) fn fetch_ahead(&mut self) {
        let (images, seen) = (&self.episode.catalogue.images, &self.episode.tasks[..self.arrived]);
        let total: f64 = seen.iter().map(|task| task.duration).sum();
        let duration = Duration::try_from_secs_f64(total / seen.len() as f64).ok();
        let popularity: Vec<_> =
            (0..images.len()).map(|image| self.popularity.of(&image, self.time())).collect();
        let mut holdings: Vec<_> = images.iter().map(|image| self.holding(image)).collect();
        let mut holders = self.holders(&holdings);

        for (gateway, host) in self.episode.gateways.iter().enumerate() {
            let store = &self.stores[gateway];
            let Some(upgrade) = self.upgrade(gateway).filter(|_| store.is_idle()) else { continue };
            let fetcher = Fetcher {
                speed: Some(host.speed as f32),
                upgrade,
                link: Some(Bytes(host.link as u64)),
                queued: Bytes(0),
                disk: Bytes(host.disk as u64),
                free_disk: Bytes(store.free as u64),
            };
            let wanted = (0..images.len()).map(|at| Wanted {
                popularity: popularity[at],
                missing: Bytes(store.absent(&images[at]) as u64),
                duration,
                holders: &holders[at],
            });
            let Some(fetch) = fetch_ahead(&fetcher, &wanted.collect::<Vec<_>>()) else { continue };

            let senders = holdings[fetch.index].iter().zip(&holders[fetch.index]);
            let senders = senders.filter(|(_, holder)| holder.can_send).map(|(&(sender, _), _)| sender);
            let Some(sender) = senders.max_by(|&a, &b| self.rate(a).total_cmp(&self.rate(b))) else {
                continue;
            };
            let source = Source { neighbour: Some(sender), rate: self.rate(sender).min(self.rate(gateway)) };
            self.stores[gateway].request(&images[fetch.index], source, self.now);
            holdings[fetch.index].push((gateway, false));
            holders = self.holders(&holdings);
        }
    }

    /// The gateways that are up and have the image or are fetching it, and whether it is complete there.
    fn holding(&self, image: &[usize]) -> Vec<(usize, bool)> {
        let stores = self.stores.iter().enumerate();
        let holding = stores.filter(|(at, store)| store.absent(image) == 0.0 && self.upgrade(*at).is_some());
        holding.map(|(at, store)| (at, store.has(image))).collect()
    }

    fn holders(&self, holdings: &[Vec<(usize, bool)>]) -> Vec<Vec<Holder>> {
        let mut is_sending = vec![false; self.stores.len()];
        self.stores.iter().flat_map(|store| store.neighbours()).for_each(|sender| is_sending[sender] = true);
        let holder = |&(gateway, is_complete): &(usize, bool)| Holder {
            speed: Some(self.episode.gateways[gateway].speed as f32),
            upgrade: self.upgrade(gateway).unwrap_or_default(),
            can_send: is_complete && !is_sending[gateway],
        };
        holdings.iter().map(|holding| holding.iter().map(holder).collect()).collect()
    }
}
