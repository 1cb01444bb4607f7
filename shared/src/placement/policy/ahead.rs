//! Which image an idle gateway copies from a neighbour before any work asks for it.
//!
//! A copy pays if this gateway is faster than those that hold the image, or if they may all be away when it
//! is next wanted. The image that saves most for each second of the link goes first.

use std::time::Duration;

use super::{Upgrade, estimate};
use crate::units::Bytes;

/// An image that a neighbour keeps counts as this many requests, even before the first is seen.
const PRIOR: f32 = 2.0;
/// A copy must save this many seconds of latency for each second that it holds the link.
const WORTHWHILE: f32 = 0.1;
/// Copies leave one part in this many of the disk free.
const RESERVE: u64 = 10;

/// The gateway that asks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fetcher {
    pub speed: Option<f32>,
    pub upgrade: Upgrade,
    /// What it downloads in a second.
    pub link: Option<Bytes>,
    /// What it has yet to download. Its link is idle only when this is zero.
    pub queued: Bytes,
    /// The room for images, and how much of that is free.
    pub disk: Bytes,
    pub free_disk: Bytes,
}

/// An image that work may ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wanted<'a> {
    /// From [`super::Popularity`].
    pub popularity: f32,
    /// What the fetcher lacks of it.
    pub missing: Bytes,
    /// Of its work, on a gateway of speed 1.
    pub duration: Option<Duration>,
    pub holders: &'a [Holder],
}

/// Another gateway that is up, and has an image or is fetching it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Holder {
    pub speed: Option<f32>,
    pub upgrade: Upgrade,
    /// It has the whole image, and can send it now.
    pub can_send: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fetch {
    pub index: usize,
    /// The seconds of latency that the copy should save, if the recent requests come again.
    pub saves: f32,
}

/// Never uses the site's uplink, and never evicts an image. The caller gives the copy up as soon as work needs
/// the link for another image: copies that hold up such downloads lose most of what they gain.
pub fn fetch_ahead(gateway: &Fetcher, images: &[Wanted]) -> Option<Fetch> {
    if gateway.queued > Bytes(0) || gateway.upgrade == Upgrade::Next {
        return None;
    }
    let room = gateway.free_disk - Bytes(gateway.disk.0 / RESERVE);
    let possible = images.iter().enumerate().filter(|(_, image)| {
        (Bytes(1)..=room).contains(&image.missing) && image.holders.iter().any(|holder| holder.can_send)
    });
    let rated = possible.map(|(index, image)| {
        let download = estimate::transfer(image.missing, gateway.link);
        let saves = (image.popularity + PRIOR) * saving(gateway, image, download);
        (saves / download, Fetch { index, saves })
    });
    let worthwhile = rated.filter(|&(rate, _)| rate >= WORTHWHILE);
    worthwhile.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, fetch)| fetch)
}

/// The seconds by which one request is expected to be quicker once the gateway has the image.
fn saving(gateway: &Fetcher, image: &Wanted, download: f32) -> f32 {
    let run = |speed| estimate::run(image.duration, speed);
    let here = run(gateway.speed);
    // The chance that each holder is away or no better, and the next best among those that are slower.
    let (mut unmatched, mut slower) = (1.0, Vec::new());
    for holder in image.holders {
        match run(holder.speed) - here {
            delay if delay > 0.0 => slower.push((delay.min(download), absence(holder.upgrade))),
            _ => unmatched *= absence(holder.upgrade),
        }
    }
    slower.sort_by(|a, b| b.0.total_cmp(&a.0));
    let delay = slower.iter().fold(download, |worse, (delay, away)| (1.0 - away) * delay + away * worse);
    (1.0 - absence(gateway.upgrade)) * unmatched * delay
}

/// The chance that a gateway is away or full when a request comes.
fn absence(upgrade: Upgrade) -> f32 {
    match upgrade {
        Upgrade::None | Upgrade::Done => 0.02,
        Upgrade::Due => 0.1,
        Upgrade::Next => 0.3,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEER: Holder = Holder { speed: None, upgrade: Upgrade::None, can_send: true };
    const SLOW: Holder = Holder { speed: Some(0.5), ..PEER };

    fn idle() -> Fetcher {
        Fetcher { disk: Bytes::mib(10_000), free_disk: Bytes::mib(5000), ..Fetcher::default() }
    }

    fn image(popularity: f32, holders: &[Holder]) -> Wanted<'_> {
        Wanted { popularity, missing: Bytes::mib(500), duration: None, holders }
    }

    fn next(gateway: Fetcher, images: &[Wanted]) -> Option<usize> {
        fetch_ahead(&gateway, images).map(|fetch| fetch.index)
    }

    #[test]
    fn the_most_popular_image_on_slower_gateways_goes_first() {
        assert_eq!(
            next(idle(), &[image(1.0, &[SLOW]), image(5.0, &[SLOW]), image(9.0, &[SLOW, PEER])]),
            Some(1)
        );
    }

    #[test]
    fn an_image_is_copied_off_its_only_holder_before_an_upgrade() {
        let leaving = Holder { upgrade: Upgrade::Next, ..PEER };
        assert_eq!(next(idle(), &[image(1.0, &[leaving])]), Some(0));
        assert_eq!(next(idle(), &[image(1.0, &[leaving, PEER])]), None);
    }

    #[test]
    fn a_copy_needs_an_idle_link_a_spare_disk_and_a_neighbour_that_can_send() {
        let images = [image(9.0, &[SLOW])];
        assert_eq!(next(Fetcher { queued: Bytes(1), ..idle() }, &images), None);
        assert_eq!(next(Fetcher { free_disk: Bytes::mib(1400), ..idle() }, &images), None);
        assert_eq!(next(idle(), &[image(9.0, &[]), image(9.0, &[Holder { can_send: false, ..SLOW }])]), None);
    }
}
