//! Getting images onto a gateway, so that each blob crosses the uplink once per site, and as a delta where it can.

mod budget;
mod fetches;
mod sources;
mod ways;

pub use budget::*;
pub use fetches::*;
pub use sources::*;
pub use ways::*;
