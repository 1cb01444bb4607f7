//! Arrivals of tasks.
