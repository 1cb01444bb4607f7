//! Small binary deltas between image layers, or any files. `docs/delta-format.md` has the format.
//!
//! [`create`] lines the new file up with the old ones, which gives a plan, and then codes what the
//! plan does not explain, in independent segments. [`apply`] streams the result in bounded memory.

// Fields are packed with shifts and masks throughout, where more brackets would only hide them.
#![allow(clippy::precedence)]

mod apply;
mod create;
mod deflate;
mod entropy;
mod error;
mod format;
mod layer;
mod options;
mod plan;
mod predict;
mod program;
mod tier;

pub use apply::{apply, resume};
pub use create::create;
pub use error::Error;
pub use format::header::{Content, Header, inspect};
pub use options::{Options, Summary};

fn joined<T>(thread: std::thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
