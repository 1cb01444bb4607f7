//! Getting images onto a gateway, so that each blob crosses the uplink once per site.

mod fetches;
mod sources;

pub use fetches::*;
pub use sources::*;
