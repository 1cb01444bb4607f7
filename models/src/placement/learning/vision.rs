//! OCS's vision transformer (Eqs. 18 to 21), small enough to train on one core.

use anyhow::Result;
use candle_core::{Tensor, Var};

use crate::network::attention::softmax;
use crate::network::train::{Perceptron, matrix};
use crate::placement::scenario::{Episode, Task};
use crate::seed::Random;

/// Cells along a patch, and patches along the site.
const PATCH: usize = 4;
const ACROSS: usize = 3;
const PATCHES: usize = ACROSS * ACROSS;
/// A patch's cells, and then its position one-hot, which makes the embedding learn a position encoding.
const TOKEN: usize = PATCH * PATCH + PATCHES;
/// The paper's is 768.
const HIDDEN: usize = 16;
const HEADS: usize = 2;
pub const OUTPUTS: usize = 10;

/// By patch: 1 where a gateway is, 2 where the task is.
pub struct Grid([[u8; PATCH * PATCH]; PATCHES]);

impl Grid {
    pub fn of(episode: &Episode, task: &Task) -> Self {
        let mut patches = [[0; _]; _];
        for (place, mark) in
            episode.gateways.iter().map(|gateway| (gateway.place, 1)).chain([(task.place, 2)])
        {
            let [x, y] = place.map(|metres| (metres / episode.side * (PATCH * ACROSS) as f64) as usize);
            patches[y / PATCH * ACROSS + x / PATCH][y % PATCH * PATCH + x % PATCH] = mark;
        }
        Self(patches)
    }

    fn tokens(&self) -> impl Iterator<Item = [f32; TOKEN]> {
        self.0.iter().enumerate().map(|(at, cells)| {
            std::array::from_fn(|i| {
                cells.get(i).map_or(f32::from(i == cells.len() + at), |&mark| mark.into())
            })
        })
    }
}

/// One encoder block.
pub struct Transformer {
    embed: Perceptron,
    attend: Perceptron,
    merge: Perceptron,
    feed: Perceptron,
    read: Perceptron,
}

impl Transformer {
    pub fn new(random: &mut Random) -> Result<Self> {
        Ok(Self {
            embed: Perceptron::new(&[TOKEN, HIDDEN], random)?,
            attend: Perceptron::new(&[HIDDEN, 3 * HIDDEN], random)?,
            merge: Perceptron::new(&[HIDDEN, HIDDEN], random)?,
            feed: Perceptron::new(&[HIDDEN, 2 * HIDDEN, HIDDEN], random)?,
            read: Perceptron::new(&[PATCHES * HIDDEN, OUTPUTS], random)?,
        })
    }

    pub fn variables(&self) -> Vec<Var> {
        [&self.embed, &self.attend, &self.merge, &self.feed, &self.read].map(Perceptron::variables).concat()
    }

    pub fn forward(&self, grids: &[&Grid]) -> Result<Tensor> {
        let tokens: Vec<_> = grids.iter().flat_map(|grid| grid.tokens()).collect();
        let signal = self.embed.forward(&matrix(&tokens)?)?;

        let parts = self.attend.forward(&normalise(&signal)?)?;
        let heads = |part: usize| {
            let part = parts.narrow(1, part * HIDDEN, HIDDEN)?;
            part.reshape((grids.len(), PATCHES, HEADS, HIDDEN / HEADS))?.transpose(1, 2)?.contiguous()
        };
        let affinities = (heads(0)?.matmul(&heads(1)?.t()?)? / ((HIDDEN / HEADS) as f64).sqrt())?;
        let heard = softmax(&affinities)?.matmul(&heads(2)?)?.transpose(1, 2)?.reshape(signal.shape())?;
        let signal = (self.merge.forward(&heard)? + signal)?;

        let signal = (self.feed.forward(&normalise(&signal)?)? + signal)?;
        self.read.forward(&signal.reshape((grids.len(), PATCHES * HIDDEN))?)
    }
}

/// Layer normalisation. The linear layer that follows stands in for its gain and bias.
fn normalise(signal: &Tensor) -> Result<Tensor> {
    let centred = signal.broadcast_sub(&signal.mean_keepdim(1)?)?;
    Ok(centred.broadcast_mul(&(centred.sqr()?.mean_keepdim(1)? + 1e-5)?.sqrt()?.recip()?)?)
}
