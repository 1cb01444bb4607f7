//! Rollouts: the proposer's plan, its waves and its verdict, and the gate that guards each stop.

mod gate;
mod pace;
mod plan;
pub mod policy;
mod standing;
mod verdict;
mod waves;
mod windows;

pub use gate::*;
pub use pace::*;
pub use plan::*;
pub use standing::*;
pub use verdict::*;
pub use waves::*;
pub use windows::*;
