//! Where traffic for a service goes.

mod project;
mod table;

pub use project::*;
pub use table::*;
