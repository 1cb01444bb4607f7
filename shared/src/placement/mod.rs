//! Which gateway runs what. `admit` says what is allowed, `room` scores it, and the rest choose.

mod admit;
mod choice;
mod homes;
pub mod policy;
mod preflight;
mod room;
mod seats;

pub use admit::*;
pub use homes::*;
pub use preflight::*;
pub use room::*;
pub use seats::*;
