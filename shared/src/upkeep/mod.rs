//! Draining gateways and upgrading them.
//!
//! The operator signs [`Orders`], and each gateway follows them by itself: `walk` decides what it does in an
//! upgrade, `turn` says when it may go down, and `remains` what it still runs.

mod orders;
mod remains;
mod status;
mod turn;
mod walk;

use std::time::Duration;

pub use orders::*;
pub use remains::*;
use serde::{Deserialize, Serialize};
pub use status::*;
pub use turn::*;
pub use walk::*;

use crate::digest::Digest;
use crate::trust::Unchecked;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    Orders(Unchecked),
    WantOrders,
}

/// What a gateway's own settings provide for. The commands themselves never leave the driver.
#[derive(Clone, Copy, Debug, Default)]
pub struct Equipment {
    pub hook: bool,
    pub reboot: bool,
    /// How long the gateway must stay healthy after its hook.
    pub settle: Duration,
}

#[derive(Debug)]
pub enum Input {
    Equipped(Equipment),
    /// This gateway runs the site's broker with this index.
    Hosting(usize),
    Ended {
        run: Digest,
        ending: Ending,
        since: Since,
    },
}

/// What has happened since a command began.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Since {
    Nothing,
    AgentRestarted,
    Rebooted,
}

/// How a command ended. One that is not set succeeds. The text says how, with its last output.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Succeeded,
    /// It ended by itself, with this exit code.
    Exited(i32, String),
    /// It could not start, or ran out of time.
    Failed(String),
    /// Something else ended it.
    CutShort(String),
}

#[derive(Debug)]
pub enum Action {
    /// Answered with [`Input::Ended`]. A `run` starts only once: asked again, as after a restart of the agent, the
    /// driver finds out what has become of it.
    Run { run: Digest, task: Task },
    /// For the log.
    Tell(String),
}
