//! Reads Compose files as Docker Compose does.
