//! Which replica gets a client, and what happens when it does not answer.

mod load;
mod race;
mod route;
mod target;

pub use load::{Load, Loads};
pub use race::reach;
pub use route::{Route, Scope};
pub use target::{Claim, Place, Target};
