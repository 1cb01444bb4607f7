//! Lending what rigid pods reserve but do not use to elastic pods.

pub mod forecast;
mod lending;
pub mod peer;

pub use lending::*;
