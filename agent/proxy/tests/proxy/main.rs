//! The proxy through its public interface, on loopback and in namespaces that the tests make.
#![expect(clippy::unwrap_used, reason = "the fixtures are test code too")]

mod connections;
mod framing;
mod isolation;
mod listeners;
mod names;
mod replicas;
mod requests;
mod site;
