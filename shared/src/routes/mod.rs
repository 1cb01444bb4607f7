//! Where traffic for a service goes.

mod table;

pub use table::*;
