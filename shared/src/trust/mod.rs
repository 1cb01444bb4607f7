//! Keys, and all that is signed or sealed with them.

mod keys;
mod roster;
mod signed;
mod site;
mod token;
mod vault;

pub use keys::*;
pub use roster::*;
pub use signed::*;
pub use site::*;
pub use token::*;
pub use vault::*;
