//! Why the controller chose a size. `covey explain` prints these.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::Millicores;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// The size is held, because nothing tells the load.
    LoadUnknown,
    /// The size is held, because no replica is ready.
    NoneReady,
    Planned(Outlook),
}

/// Loads are the CPU that requests need, over all replicas.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outlook {
    pub load: Millicores,
    /// What the limits are sized for.
    pub next_tick: Millicores,
    /// What the replicas are counted for.
    pub after_start_up: Millicores,
    /// Whether the model made the forecast, and not the plain rule.
    pub by_model: bool,
    /// The CPU time of a request.
    pub cost: Option<Duration>,
    /// At the chosen size, if the load stays.
    pub latency: Option<Duration>,
    pub constraint: Option<Constraint>,
}

/// What decided the size, beside the forecast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Constraint {
    Maximum,
    Minimum,
    Saturated,
    OutOfReach { best: Duration },
    Starting,
    SpareReplicas,
    Watching,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::LoadUnknown => f.write_str("held, because its CPU use is unknown"),
            Self::NoneReady => f.write_str("held, because no replica is ready"),
            Self::Planned(outlook) => outlook.fmt(f),
        }
    }
}

impl fmt::Display for Outlook {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let load = |work: Millicores| match self.cost.filter(|cost| !cost.is_zero()) {
            Some(cost) => format!("{:.0} req/s", f64::from(work.0) / 1000.0 / cost.as_secs_f64()),
            None => work.to_string(),
        };
        write!(
            f,
            "load {}; the {} allows for {} in the next tick and {} before a new replica could be ready",
            load(self.load),
            if self.by_model { "model" } else { "plain rule" },
            load(self.next_tick),
            load(self.after_start_up)
        )?;
        if let Some(cost) = self.cost {
            write!(f, "; a request costs {cost:.1?} of CPU")?;
        }
        if let Some(latency) = self.latency {
            write!(f, "; expected latency {latency:.1?}")?;
        }
        self.constraint.map_or(Ok(()), |constraint| write!(f, "; {constraint}"))
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Maximum => f.write_str("held at the maximum of replicas and CPU"),
            Self::Minimum => f.write_str("held at the minimum of replicas and CPU"),
            Self::Saturated => f.write_str("it used all of its CPU, so the true load may be higher"),
            Self::OutOfReach { best } => {
                write!(f, "no size meets the latency target, and the best would give {best:.1?}")
            }
            Self::Watching => f.write_str("the limit stays until the service has been watched for a while"),
            Self::Starting => f.write_str("some replicas are not ready yet"),
            Self::SpareReplicas => f.write_str("spare replicas stay until the load has been low for a while"),
        }
    }
}
