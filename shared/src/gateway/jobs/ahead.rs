//! Copies likely images from neighbours while the link is idle, and says what jobs need kept.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::custody::luggage;
use super::{Jobs, Scene};
use crate::digest::Digest;
use crate::gateway::supplies::{Errand, Lack};
use crate::jobs::{Recipe, Work};
use crate::placement::is_eligible;
use crate::placement::policy::{Fetcher, Holder, Wanted, fetch_ahead};
use crate::pods::EngineView;
use crate::spec::{Blob, Image, Platform};
use crate::units::Bytes;
use crate::wire::Record;

/// Of the store's limit, for past outputs and again for the images of past jobs.
const SHARE_OF_STORE: u64 = 4;

#[derive(Default)]
pub(super) struct Ahead {
    /// Images by their configs' digests: the one on its way, and those that would not come.
    fetching: Option<Digest>,
    given_up: BTreeSet<Digest>,
}

/// What pruning must leave alone.
#[derive(Default)]
pub(in crate::gateway) struct Kept {
    pub blobs: BTreeSet<Digest>,
    pub tags: BTreeSet<String>,
}

impl Kept {
    fn add(&mut self, image: &Image) {
        self.blobs.extend(image.digests());
        self.tags.insert(image.tag());
    }
}

/// An image that the engine lacks.
struct Prospect<'a> {
    recipe: Recipe<'a>,
    image: &'a Image,
    kind: Digest,
    /// What the store lacks of it, in the form that a neighbour has.
    missing: Vec<Blob>,
    holders: Vec<Holder>,
}

impl Jobs {
    /// The latest first, for as long as they fit.
    fn past_images(
        &self,
        platform: &Platform,
        limit: Bytes,
    ) -> impl Iterator<Item = (&Work, Recipe<'_>, &Image)> {
        let images = self.history.images().filter_map(move |(work, recipe)| {
            Some((work, recipe, recipe.template.service.images.get(platform)?))
        });
        let images: Vec<_> = images.collect();
        within(images.into_iter(), limit, |(.., image)| image.blobs(0).map(|blob| blob.size).sum())
    }

    pub fn kept(&self, platform: &Platform, limit: Bytes) -> Kept {
        let (mut kept, mut outputs) = (Kept::default(), Vec::new());
        for held in self.held.values() {
            let Some(outcome) = held.state().outcome() else {
                kept.blobs.extend(luggage(&held.entry.job).iter().map(|blob| blob.digest));
                continue;
            };
            let blobs = outcome.output.iter().filter_map(|parcel| parcel.blob());
            if held.askers.wait() {
                kept.blobs.extend(blobs.clone().map(|blob| blob.digest));
            }
            if outcome.runner == Some(self.me) && blobs.clone().next().is_some() {
                outputs.push((held.entry.serial, blobs));
            }
        }
        outputs.sort_by_key(|(serial, _)| std::cmp::Reverse(*serial));
        let outputs =
            within(outputs.into_iter(), limit, |(_, blobs)| blobs.clone().map(|blob| blob.size).sum());
        kept.blobs.extend(outputs.flat_map(|(_, blobs)| blobs).map(|blob| blob.digest));
        self.runs.values().filter_map(|run| run.pod.as_ref()).for_each(|pod| kept.add(&pod.image));
        self.past_images(platform, limit).for_each(|(.., image)| kept.add(image));
        kept
    }

    pub fn is_fetching_ahead(&self) -> bool {
        self.ahead.fetching.is_some()
    }

    pub(super) fn fetch_ahead(&mut self, scene: &mut Scene) {
        let (context, own) = (scene.context, scene.context.own);
        // A copy that is not asked for again is called off, so work that needs the link has it at once.
        let is_free =
            !own.member.cloud && !own.upkeep.is_draining() && !scene.supplies.fetches.is_in_demand();
        let Some(engine) = context.engine.filter(|_| is_free) else {
            return self.ahead.fetching = None;
        };
        let prospects = self.prospects(engine, scene);
        let under_way = prospects.iter().find(|it| Some(it.image.config.digest) == self.ahead.fetching);
        let chosen = under_way.or_else(|| prospects.get(self.choose(&prospects, scene)?));
        let fetching = chosen.map(|prospect| (prospect.image.config.digest, bring(prospect, scene)));
        self.ahead.fetching = fetching.map(|(image, _)| image);
        if let Some((image, false)) = fetching {
            self.ahead.given_up.insert(image);
        }
    }

    fn prospects<'a>(&'a self, engine: &EngineView, scene: &Scene<'a>) -> Vec<Prospect<'a>> {
        let (own, others) = (scene.context.own, scene.context.others);
        let platform = &own.member.platform;
        let releases = scene.projects.values().filter_map(|project| project.current());
        let templates = releases.flat_map(Recipe::all).filter_map(|recipe| {
            let (project, name) = (recipe.release.project.clone(), recipe.name.clone());
            let work = Work::Template { project, name, generation: 0 };
            Some((work, recipe, recipe.template.service.images.get(platform)?))
        });
        let past = self.past_images(platform, scene.store_limit);
        let all = templates.chain(past.map(|(work, recipe, image)| (work.clone(), recipe, image)));
        let is_loaded =
            |tag: String| engine.tags.contains(&tag) && !scene.supplies.shelf.unsynced.contains_key(&tag);
        let lacking = all.filter(|(_, recipe, image)| {
            !is_loaded(image.tag())
                && !self.ahead.given_up.contains(&image.config.digest)
                && is_eligible(&recipe.template.group(recipe.name), own).is_ok()
        });
        let prospect = |(work, recipe, image): (Work, Recipe<'a>, &'a Image)| {
            let fetches = &scene.supplies.fetches;
            let layers =
                image.layers.iter().skip(engine.present(image)).filter(|layer| !fetches.holds_layer(layer));
            let blobs =
                layers.map(|layer| layer.blob).chain(Some(image.config).filter(|it| !fetches.holds(it)));
            let missing: Vec<_> = blobs.collect();
            let holder = |record: &&Record| {
                let has = |blob: &Blob| record.stock.held.contains(&blob.digest.prefix());
                let can_send = record.profile.address.is_some() && missing.iter().all(has);
                (record.has_loaded(image) || record.stock.offers(image.config.digest)).then_some(Holder {
                    speed: record.readings.speed,
                    upgrade: record.upgrade(),
                    can_send,
                })
            };
            let holders: Vec<_> =
                others.iter().filter(|it| !it.upkeep.is_draining()).filter_map(holder).collect();
            let can_come = missing.is_empty() || holders.iter().any(|holder| holder.can_send);
            can_come.then(|| Prospect { recipe, image, kind: work.kind(), missing, holders })
        };
        lacking.filter_map(prospect).collect()
    }

    fn choose(&self, prospects: &[Prospect], scene: &Scene) -> Option<usize> {
        let (own, fetches) = (scene.context.own, &scene.supplies.fetches);
        if prospects.is_empty() || !fetches.is_idle() || scene.supplies.is_loading {
            return None;
        }
        let room = scene.store_limit - fetches.held().values().copied().sum();
        let fetcher = Fetcher {
            speed: own.readings.speed,
            upgrade: own.upgrade(),
            link: fetches.link(),
            queued: fetches.queued(),
            disk: scene.store_limit,
            // The engine unpacks a copy of its own.
            free_disk: room.min(Bytes(scene.host.disk_free?.0 / 4)),
        };
        let wanted = prospects.iter().map(|Prospect { recipe, kind, missing, holders, .. }| Wanted {
            popularity: self.history.popularity(&recipe.template.service, scene.now()),
            missing: missing.iter().map(|blob| blob.size).sum(),
            duration: self.history.life(*kind, &recipe.template.service),
            holders,
        });
        fetch_ahead(&fetcher, &wanted.collect::<Vec<_>>()).map(|fetch| fetch.index)
    }
}

/// False if it will not come. With no origin, a blob can come only straight from a neighbour.
fn bring(prospect: &Prospect, scene: &mut Scene) -> bool {
    let Some(mut pod) = prospect.recipe.pod(&scene.context.own.member.platform) else { return false };
    (pod.vault, pod.service) = (Some(Arc::default()), Arc::default());
    let errand = &mut Errand {
        context: scene.context,
        release: &pod.release,
        vault: None,
        expected: Vec::new(),
        is_urgent: false,
        needed: &mut BTreeSet::new(),
        actions: scene.actions,
    };
    let lack = match &prospect.missing[..] {
        [] => scene.supplies.supply(&pod, errand),
        missing => missing.iter().filter_map(|blob| scene.supplies.fetch(*blob, None, errand)).max(),
    };
    matches!(lack, None | Some(Lack::UnderWay))
}

/// The first always, and then those that fit a share of the store.
fn within<T>(
    all: impl Iterator<Item = T>,
    limit: Bytes,
    size: impl Fn(&T) -> Bytes,
) -> impl Iterator<Item = T> {
    let mut total = Bytes(0);
    all.enumerate().map_while(move |(at, item)| {
        total = total + size(&item);
        (at == 0 || total.0 <= limit.0 / SHARE_OF_STORE).then_some(item)
    })
}
