//! How much each image has been asked for lately.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::units::Time;

const HALF_LIFE: Duration = Duration::from_secs(3600);
/// Past this many images, the least popular is forgotten.
const MOST_IMAGES: usize = 512;

/// Counts requests, each of which weighs half as much an hour later.
#[derive(Clone, Debug)]
pub struct Popularity<Image>(BTreeMap<Image, (f32, Time)>);

impl<Image> Default for Popularity<Image> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<Image: Ord + Clone> Popularity<Image> {
    pub fn note(&mut self, image: Image, now: Time) {
        let count = self.of(&image, now) + 1.0;
        if self.0.len() >= MOST_IMAGES && !self.0.contains_key(&image) {
            let least = self.all(now).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(image, _)| image.clone());
            least.and_then(|image| self.0.remove(&image));
        }
        self.0.insert(image, (count, now));
    }

    pub fn of(&self, image: &Image, now: Time) -> f32 {
        self.0.get(image).map_or(0.0, |&entry| faded(entry, now))
    }

    pub fn all(&self, now: Time) -> impl Iterator<Item = (&Image, f32)> {
        self.0.iter().map(move |(image, &entry)| (image, faded(entry, now)))
    }
}

fn faded((count, then): (f32, Time), now: Time) -> f32 {
    count * (-(now - then).div_duration_f32(HALF_LIFE)).exp2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_fade_and_only_the_popular_outlast_a_flood() {
        let (mut popularity, start) = (Popularity::default(), Time::default());
        (0..4).for_each(|_| popularity.note(0, start));
        (1..2000).for_each(|image| popularity.note(image, start + HALF_LIFE));
        assert_eq!(popularity.of(&0, start + HALF_LIFE), 2.0);
        assert_eq!(popularity.all(start + HALF_LIFE).count(), MOST_IMAGES);
    }
}
