//! Autoscaling.
