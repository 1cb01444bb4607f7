//! Makes the containers of one project on one gateway match the pods that it should run.

mod container;
mod dependencies;
mod health;
mod keeper;
mod pod;
mod retire;
mod round;
mod states;
mod steps;

pub use container::*;
pub use keeper::*;
pub use pod::*;
pub use steps::*;
