//! The core's parts, through their public interfaces. The site simulator tests them together.

mod placement;
mod sources;
mod trust;
mod upkeep;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
