//! Turns a Compose model into the spec of a release.
