//! Randomness for keys and nonces.

use anyhow::{Result, anyhow};
use rand::SeedableRng;
use rand_chacha::ChaCha20Rng;

pub fn seed() -> Result<[u8; 32]> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| anyhow!("the system gives no random numbers: {error}"))?;
    Ok(seed)
}

pub fn rng() -> Result<ChaCha20Rng> {
    seed().map(ChaCha20Rng::from_seed)
}
