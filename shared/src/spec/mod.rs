//! What a release asks for, once the Compose file has been read and its images resolved.
//!
//! These types are stored as JSON inside signed releases. A new field needs a default that is left out when
//! written, so that stored releases still open and an unchanged service keeps its hash.

mod groups;
mod image;
mod project;
mod service;
mod template;

pub use groups::*;
pub use image::*;
pub use project::*;
pub use service::*;
pub use template::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
