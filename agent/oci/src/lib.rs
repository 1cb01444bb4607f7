//! Registries, credentials and image archives.
