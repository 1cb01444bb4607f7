//! The core's side of the learned models. Models propose, and plain code permits.

mod advisor;
mod edition;
mod experience;

pub use advisor::*;
pub use edition::*;
pub use experience::*;
