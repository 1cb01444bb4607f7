//! What the site has run lately: how long each kind of job takes, and which images may be wanted again.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Recipe, Work};
use crate::digest::Digest;
use crate::placement::policy::Popularity;
use crate::spec::Service;
use crate::units::Time;

const MOST_KINDS: usize = 256;
const MOST_IMAGES: usize = 16;

/// The latest come first.
#[derive(Default)]
pub struct History {
    lives: VecDeque<(Digest, Duration)>,
    images: VecDeque<(Digest, Work)>,
    popularity: Popularity<Digest>,
}

fn image_of(service: &Service) -> Digest {
    service.images.values().next().map(|image| image.config.digest).unwrap_or_default()
}

fn put_first<T>(list: &mut VecDeque<(Digest, T)>, most: usize, key: Digest, value: T) {
    list.retain(|(other, _)| *other != key);
    list.push_front((key, value));
    list.truncate(most);
}

impl History {
    /// `took` is `None` for a run that failed, whose length says little.
    pub fn note(&mut self, work: &Work, took: Option<Duration>) {
        if let Some(took) = took {
            let kind = work.kind();
            let life = self.took(kind).map_or(took, |before| (before / 4 * 3).saturating_add(took / 4));
            put_first(&mut self.lives, MOST_KINDS, kind, life);
        }
        if let Some(recipe) = work.own() {
            put_first(&mut self.images, MOST_IMAGES, image_of(&recipe.template.service), work.clone());
        }
    }

    pub fn count(&mut self, service: &Service, now: Time) {
        self.popularity.note(image_of(service), now);
    }

    pub fn popularity(&self, service: &Service, now: Time) -> f32 {
        self.popularity.of(&image_of(service), now)
    }

    fn took(&self, kind: Digest) -> Option<Duration> {
        self.lives.iter().find(|(other, _)| *other == kind).map(|(_, life)| *life)
    }

    /// The declared duration, else what earlier runs took.
    pub fn life(&self, kind: Digest, service: &Service) -> Option<Duration> {
        service.duration.or_else(|| self.took(kind))
    }

    /// A job from `covey run` for each image.
    pub fn images(&self) -> impl Iterator<Item = (&Work, Recipe<'_>)> {
        self.images.iter().filter_map(|(_, work)| Some((work, work.own()?)))
    }
}
