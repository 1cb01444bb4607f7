//! The brokers: a connection to each, the built-in one, and blobs in pieces for those who have no other way.

pub mod built_in;
mod connection;
mod link;
pub mod pieces;

pub use connection::tls_config;
pub use link::{Arrival, Link};
