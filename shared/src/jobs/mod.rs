//! Jobs: containers that run once, for an operator or for a device.
//!
//! A [`Job`] never changes. Its [`State`] does, and is kept by two gateways and the one that runs it. The first
//! live keeper leads: it places the job, and places it again if the runner is lost.

mod devices;
mod fit;
mod history;
mod io;
mod job;
mod state;
mod status;

pub use devices::*;
pub use fit::*;
pub use history::*;
pub use io::*;
pub use job::*;
pub use state::*;
pub use status::*;
