//! Lending what rigid pods reserve but do not use to elastic pods.

pub mod peer;
