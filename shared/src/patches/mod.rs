//! New versions of a running service's files: which go first, and whether they stay.
//!
//! The priority follows the Docker Swarm Orchestration Component (DSOC) of "Efficient Patching for
//! Coordinating Edge Applications".

mod patch;
mod priority;
mod progress;
mod queue;
mod terms;

pub use patch::*;
pub use priority::*;
pub use progress::*;
pub use queue::*;
pub use terms::*;

#[cfg(test)]
mod tests;
