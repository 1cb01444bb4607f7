//! Registries, credentials and image archives.
//!
//! Blobs come from [`Registries`] or from the operator's engine ([`export`]), rest in a [`Store`], and reach a
//! gateway's engine through [`write_archive`].

mod archive;
mod config;
mod credential;
mod error;
mod layer;
mod local;
mod platform;
mod reference;
mod registry;
mod store;

pub use archive::write_archive;
pub use config::Resolved;
pub use credential::{Credential, credential, credential_in};
pub use error::{Error, Result};
pub use local::{LocalImage, build, build_arguments, export, inspect, read_archive};
pub use platform::{parse_platform, runs_on};
pub use reference::registry_host;
pub use registry::{KeptDelta, Registries};
pub use store::{Receiver, Store};
