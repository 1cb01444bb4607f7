//! Draining gateways and upgrading them.
