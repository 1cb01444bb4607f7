//! The operator's side: keys, a view of the site through its brokers, and making and following releases.

pub mod deltas;
pub mod follow;
pub mod home;
pub mod images;
mod missing;
mod offline;
pub mod preview;
pub mod problems;
pub mod release;
mod session;

pub use session::Session;
