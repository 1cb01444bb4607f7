//! The core's parts, through their public interfaces. The site simulator tests them together.

mod placement;
mod trust;
