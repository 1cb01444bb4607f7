//! The brokers: a connection to each, the built-in one, and blobs in pieces for those who have no other way.

pub mod built_in;
mod connection;
pub mod door;
mod link;
pub mod pieces;
pub mod requests;

pub use connection::tls_config;
pub use link::{Arrival, Link};

/// What a device has published. A payload past every limit comes as its size alone.
pub struct Request {
    pub topic: String,
    pub payload: Result<Vec<u8>, covey_shared::units::Bytes>,
    pub via: covey_shared::jobs::Via,
}
