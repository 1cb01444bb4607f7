//! The images that tasks ask for.

use std::rc::Rc;

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::scenario::Spread;
use crate::seed::Random;
use crate::traces::layers::Layer;

/// As in the paper's catalogue.
const MOST_IMAGES: usize = 155;
/// Of the normal popularity, as a share of the images: 26 of 155.
const DEVIATION: f64 = 26.0 / 155.0;

/// Where an episode's images come from.
#[derive(Clone)]
pub enum Images {
    /// Of one layer each.
    Drawn { count: usize, size: Spread },
    /// Up to 155 of these, in a random order of popularity.
    Listed(Rc<[Vec<Layer>]>),
    /// Sizes, and how often each is asked for.
    Weighted(Rc<[(f64, f64)]>),
}

pub struct Catalogue {
    /// The size of each layer.
    pub layers: Vec<f64>,
    /// The layers of each image.
    pub images: Vec<Vec<usize>>,
    /// Cumulative. It only draws requests: no policy reads it.
    weights: Vec<f64>,
}

impl Images {
    pub fn draw(&self, random: &mut Random) -> Catalogue {
        let apart = |sizes: Vec<f64>| ((0..sizes.len()).map(|layer| vec![layer]).collect(), sizes);
        let (images, layers): (Vec<_>, _) = match self {
            Self::Drawn { count, size } => apart((0..*count).map(|_| size.draw(random).round()).collect()),
            Self::Weighted(images) => apart(images.iter().map(|&(size, _)| size.round()).collect()),
            Self::Listed(images) => {
                let mut chosen: Vec<_> = images.sample(random, MOST_IMAGES).collect();
                chosen.shuffle(random);
                renumber(&chosen)
            }
        };
        let count = images.len() as f64;
        let weight = |image: usize| match self {
            Self::Weighted(images) => images[image].1,
            _ => (-0.5 * (((image as f64 + 0.5) / count - 0.5) / DEVIATION).powi(2)).exp(),
        };
        let cumulative = (0..images.len()).scan(0.0, |sum, image| {
            *sum += weight(image);
            Some(*sum)
        });
        Catalogue { layers, weights: cumulative.collect(), images }
    }
}

/// Each image's distinct layers, counted from 0, and the size of each layer.
fn renumber(images: &[&Vec<Layer>]) -> (Vec<Vec<usize>>, Vec<f64>) {
    let mut all: Vec<_> = images.iter().copied().flatten().collect();
    all.sort_by_key(|layer| layer.id);
    all.dedup_by_key(|layer| layer.id);
    let numbers = |image: &&Vec<Layer>| {
        let mut numbers: Vec<_> =
            image.iter().map(|layer| all.partition_point(|l| l.id < layer.id)).collect();
        numbers.sort_unstable();
        numbers.dedup();
        numbers
    };
    (images.iter().map(numbers).collect(), all.iter().map(|layer| layer.size.0 as f64).collect())
}

impl Catalogue {
    pub fn request(&self, random: &mut Random) -> usize {
        let point = random.random::<f64>() * self.weights.last().unwrap_or(&0.0);
        self.weights.partition_point(|&sum| sum <= point).min(self.images.len() - 1)
    }

    /// What earlier requests left in a cache: `count` images, unless too few are ever asked for.
    pub fn distinct(&self, count: usize, random: &mut Random) -> Vec<usize> {
        let mut images = Vec::new();
        for _ in 0..100 * count {
            let image = self.request(random);
            if !images.contains(&image) {
                images.push(image);
            }
            if images.len() == count {
                break;
            }
        }
        images
    }
}
