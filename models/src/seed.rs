//! Reproducible randomness.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

pub type Random = ChaCha8Rng;

/// Each purpose has its own stream, so no seed evaluates a model on what it was trained on.
#[derive(Clone, Copy)]
pub enum Purpose {
    Training,
    Validation,
    Evaluation,
}

pub fn random(seed: u64, purpose: Purpose) -> Random {
    let mut random = Random::seed_from_u64(seed);
    random.set_stream(purpose as u64);
    random
}
