//! The agent's log. Each line is a change; what merely goes on is said once.

use std::collections::BTreeSet;

use std::time::{Duration, Instant};

use covey_shared::gateway::Event;
use covey_shared::rollout::Verdict;

use covey_shared::trust::Site;

use tracing::{info, warn};

/// The built-in broker may be this agent's own, and still starting.
const BROKER_START: Duration = Duration::from_secs(1);

pub struct Journal {
    /// Each broker's name, and whether it is connected. `None` until that is known.
    brokers: Vec<(String, Option<bool>)>,
    said: BTreeSet<String>,
    started: Instant,
}

impl Journal {
    pub fn new(site: &Site) -> Self {
        Self {
            brokers: site.charter.brokers.iter().map(|broker| (broker.to_string(), None)).collect(),
            said: BTreeSet::new(),
            started: Instant::now(),
        }
    }

    /// True if it is a change.
    pub fn broker(&mut self, index: usize, trouble: Option<String>) -> bool {
        let Some((name, connected)) = self.brokers.get_mut(index) else { return false };
        if connected.is_none() && trouble.is_some() && self.started.elapsed() < BROKER_START {
            return false;
        }
        let changed = connected.replace(trouble.is_none()) != Some(trouble.is_none());
        match trouble.filter(|_| changed) {
            Some(trouble) => warn!(
                "cannot reach the broker at {name}: {trouble}; containers keep running, and it is tried again"
            ),
            None if changed => info!("connected to the broker at {name}"),
            None => {}
        }
        changed
    }

    pub fn once(&mut self, warning: String) {
        if self.said.len() < 256 && self.said.insert(warning.clone()) {
            warn!("{warning}");
        }
    }

    pub fn event(&mut self, event: Event) {
        match event {
            Event::Enrolled(name) => info!("gateway {name} is a member of the site"),
            Event::Lost(name) => warn!("gateway {name} has gone silent"),
            Event::Evicted { pod, why } => info!("evicted {pod}: {why}"),
            Event::NotAdmitted(why) => self.once(format!("a neighbour does not admit this gateway: {why}")),
            Event::Stranger(key) => warn!(
                "refused a release from key {key}, which is neither an operator nor a gateway of this site"
            ),
            Event::Refused { project, why } => warn!("refused a release of {project}: {why}"),
            Event::Model { task, running: Ok(Some(model)) } => info!("the {task} model is {}", model.short()),
            Event::Model { task, running: Ok(None) } => info!("the {task} model is the built-in one"),
            Event::Model { task, running: Err(why) } => warn!("kept the built-in {task} model: {why}"),
            Event::Switched { project, release } => info!("{project}: switching to {release}"),
            Event::Verdict { project, release, verdict } => match verdict {
                Verdict::Pending => info!("{project}: preparing {release}"),
                Verdict::Committed => info!("{project}: {release} is committed"),
                Verdict::Halted(failure) => warn!("{project}: {release} is halted: {:?}", failure.reason),
                Verdict::Undone(failure) => {
                    warn!("{project}: {release} is being rolled back: {:?}", failure.reason)
                }
            },
        }
    }
}
