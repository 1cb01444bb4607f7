//! Reinforcement learning that does not depend on the task.

pub mod off_policy;
pub mod ppo;
