//! Lending what rigid pods reserve but do not use to elastic pods.

pub mod forecast;
mod lending;
pub mod peer;
mod pools;
mod tenant;

pub use lending::*;
pub use pools::Ground;
pub use tenant::*;

#[cfg(test)]
mod tests;
