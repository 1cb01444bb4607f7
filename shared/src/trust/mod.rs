//! Keys, and all that is signed or sealed with them.

mod keys;

pub use keys::*;
