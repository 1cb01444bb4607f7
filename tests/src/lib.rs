//! The rig, the site simulator, end-to-end tests and benchmarks.
