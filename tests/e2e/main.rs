//! End-to-end tests on real engines, a module for each topic. They need root; see docs/testing.md.

mod images;
mod rig;

use std::time::Duration;

/// Long enough for anything that should happen at all, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);
