//! The pace of rollouts.
