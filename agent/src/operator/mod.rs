//! The operator's side: keys, a view of the site through its brokers, and making and following releases.

mod board;
pub mod deltas;
pub mod follow;
pub mod home;
pub mod images;
pub mod jobs;
mod missing;
mod offline;
mod outcome;
pub mod patches;
pub mod preview;
pub mod problems;
pub mod release;
mod session;

pub use session::Session;
