//! What a gateway tells the site of its drain and its upgrade.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{OrdersId, Passed};
use crate::names::{ProjectName, ServiceName};
use crate::trust::{GatewayId, Roster};

/// In a gateway's record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub orders: Option<OrdersId>,
    /// By `covey drain`.
    pub drained: bool,
    /// Its replicas leave without waiting for their locks.
    pub urgent: bool,
    /// It is next in an upgrade, or waits to begin its turn.
    pub due: bool,
    pub has_hook: bool,
    /// How many of the site's brokers it runs.
    pub hosted: u32,
    /// How many it is connected to. Told only during an upgrade.
    pub brokers: u32,
    pub passed: Option<Passed>,
    pub stage: Option<Stage>,
    pub hold: Option<Hold>,
    pub halt: Option<Halt>,
}

impl Status {
    /// It takes no new work, and hands over what can move.
    pub fn is_draining(&self) -> bool {
        self.drained || self.stage.is_some_and(|stage| stage != Stage::Returning)
    }

    /// It will be drained soon.
    pub fn is_due(&self) -> bool {
        self.due
    }

    /// From the start of its hook until its replicas are back, it counts as down.
    pub fn is_down(&self) -> bool {
        self.stage.is_some_and(Stage::is_down)
    }
}

/// Where a gateway is in its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Draining,
    Running(Task),
    /// Until it has been healthy for a while.
    Settling,
    Returning,
    /// It stays drained until the operator has decided.
    Failed,
}

impl Stage {
    pub fn is_down(self) -> bool {
        !matches!(self, Self::Draining | Self::Failed)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Draining => "draining",
            Self::Running(Task::Hook | Task::RebootIf) => "running its hook",
            Self::Running(Task::Reboot) => "rebooting",
            Self::Settling | Self::Running(Task::Check) => "checking its health",
            Self::Returning => "taking its replicas back",
            Self::Failed => "failed",
        })
    }
}

/// The commands of a gateway's `[upgrade]` settings, in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Task {
    Hook,
    RebootIf,
    Reboot,
    Check,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Hook => "hook",
            Self::RebootIf => "reboot_if",
            Self::Reboot => "reboot",
            Self::Check => "check",
        })
    }
}

/// What a gateway waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Hold {
    Contact,
    Away(GatewayId),
    /// It holds other orders.
    Unaware(GatewayId),
    Busy(GatewayId),
    /// That gateway would be left with no broker.
    Broker(GatewayId),
    Window,
    Rollout(ProjectName),
    /// Replicas are on their way between gateways.
    Moves(ProjectName),
    Fetch(ProjectName, ServiceName, GatewayId),
    Replacement(ProjectName, ServiceName, GatewayId),
    Stop(ProjectName, ServiceName),
    Lock(ProjectName, ServiceName),
    Jobs(usize),
    Keepers,
    Engine,
    /// With its state.
    Pod(ProjectName, ServiceName, String),
}

impl Hold {
    /// Follows "waiting for".
    pub fn describe(&self, roster: &Roster) -> String {
        let name = |gateway| roster.name(gateway);
        match self {
            Self::Contact => "contact with the site".into(),
            Self::Away(gateway) => format!("{}, which is away or has no engine", name(gateway)),
            Self::Unaware(gateway) => format!("{} to hear of the upgrade", name(gateway)),
            Self::Busy(gateway) => format!("{} to end its turn", name(gateway)),
            Self::Broker(gateway) => format!("{} to reach another broker", name(gateway)),
            Self::Window => "its switch window".into(),
            Self::Rollout(project) => format!("the rollout of {project}"),
            Self::Moves(project) => format!("replicas of {project} to move"),
            Self::Fetch(project, service, to) => format!("{} to fetch {project}/{service}", name(to)),
            Self::Replacement(project, service, to) => {
                format!("{project}/{service} to be ready on {}", name(to))
            }
            Self::Stop(project, service) => format!("{project}/{service} to stop"),
            Self::Lock(project, service) => format!("{project}/{service} to release its lock"),
            Self::Jobs(1) => "1 job to end".into(),
            Self::Jobs(count) => format!("{count} jobs to end"),
            Self::Keepers => "other gateways to take over the jobs on its disk".into(),
            Self::Engine => "its engine".into(),
            Self::Pod(project, service, state) => format!("{project}/{service}, which is {state}"),
        }
    }
}

/// Why an upgrade goes no further.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Halt {
    /// Of the orders. It holds until a later one.
    pub round: u64,
    pub gateway: GatewayId,
    pub fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    NoHook,
    Undrained(Hold),
    Command(Task, String),
    NoReboot,
    Unhealthy(Hold),
    /// The only one that other gateways report.
    Gone,
}

impl Halt {
    pub fn describe(&self, roster: &Roster) -> String {
        let name = roster.name(&self.gateway);
        match &self.fault {
            Fault::NoHook => format!("{name} has no hook"),
            Fault::Undrained(hold) => {
                format!("{name} could not be drained: it waited in vain for {}", hold.describe(roster))
            }
            Fault::Command(task, how) => format!("the `{task}` command of {name} {how}"),
            Fault::NoReboot => format!("{name} ran its `reboot` command, and did not reboot"),
            Fault::Unhealthy(hold) => {
                format!(
                    "{name} is not healthy after its hook: it waited in vain for {}",
                    hold.describe(roster)
                )
            }
            Fault::Gone => format!("{name} went away, and did not come back in time"),
        }
    }
}
