//! Submits a job, asks the site about jobs, and follows one to its end.

mod follow;
mod printer;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use covey_shared::jobs::{JobKey, Message, Order, Rejection, Task, Unfit, View};
use covey_shared::membership::weight;
use covey_shared::names::JobId;
use covey_shared::trust::{GatewayId, PublicKey, Signed};
use covey_shared::wire;
use rand::Rng;
use tokio::time::Instant;

pub use self::follow::{Follower, Until};
use super::Session;
use crate::cli::printable;

const ASK_AGAIN: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(6);
/// Sends of an order to one gateway before the next is tried, and to all before giving up.
const SENDS_TO_ONE: usize = 3;
const SENDS: usize = 30;

impl Session {
    fn tell(&self, message: Message) {
        self.send(&wire::Message::Job(message));
    }

    /// The next message about jobs. `None` if something else came first, or the deadline.
    async fn hear_of_jobs(&mut self, deadline: Instant) -> Option<(PublicKey, Message)> {
        self.job_message = None;
        self.listen(deadline).await;
        self.job_message.take()
    }

    /// The latest that any live gateway knows of each job, the oldest first.
    pub async fn list_jobs(&mut self, ended: u32, id: Option<&JobId>) -> Result<Vec<View>> {
        let (nonce, start) = (self.rng.next_u64(), Instant::now());
        let (mut silent, mut views): (BTreeSet<_>, BTreeMap<_, View>) =
            (self.records.keys().copied().collect(), BTreeMap::new());
        let mut ask_at = start;
        while !silent.is_empty() && start.elapsed() < PATIENCE {
            if Instant::now() >= ask_at {
                self.tell(Message::List { nonce, ended, id: id.cloned() });
                ask_at += ASK_AGAIN;
            }
            if let Some((from, Message::Listing { nonce: theirs, views: more })) =
                self.hear_of_jobs(ask_at).await
                && theirs == nonce
                && silent.remove(&from)
            {
                for view in more {
                    let rank = |view: &View| (view.state.stamp(), !view.refusals.is_empty(), view.age);
                    if views.get(&view.key).is_none_or(|known| rank(known) < rank(&view)) {
                        views.insert(view.key, view);
                    }
                }
            }
        }
        for gateway in silent {
            crate::cli::note(format_args!("{} did not list its jobs", self.roster.name(&gateway)));
        }
        let mut views: Vec<_> = views.into_values().collect();
        views.sort_by_key(|view| (view.age.is_some(), std::cmp::Reverse(view.age)));
        Ok(views)
    }

    /// Offers a job until a gateway has taken it in, or has shown that the site knows its id.
    pub async fn submit(&mut self, task: Task, mut is_fresh: bool) -> Result<View> {
        let key = JobKey::of_operator(&task.id);
        let mut gateways: Vec<_> = self.records.values().filter(|record| !record.member.cloud).collect();
        gateways.sort_by_key(|record| (!record.can_keep_jobs(), weight(&key.0, &record.id())));
        let mut epochs: Vec<_> = gateways.iter().map(|record| (record.id(), record.jobs.epoch)).collect();
        let gateways = epochs.len();
        for send in 0..SENDS {
            let turn = (send / SENDS_TO_ONE).checked_rem(epochs.len());
            let (gateway, epoch) = turn.map(|at| &mut epochs[at]).context("only cloud agents are live")?;
            let order = Order {
                site: self.home.site.id(),
                gateway: *gateway,
                epoch: *epoch,
                is_fresh,
                task: task.clone(),
            };
            let order = Signed::new(&order, &self.home.identity).context("the job cannot be sent")?;
            self.send_to(*gateway, &wire::Message::Job(Message::Submit(order.unchecked().clone())));
            if !std::mem::take(&mut is_fresh) {
                self.tell(Message::Watch(key));
            }
            let deadline = Instant::now() + ASK_AGAIN;
            while Instant::now() < deadline {
                match self.hear_of_jobs(deadline).await {
                    Some((_, Message::View(view))) if view.key == key => return Ok(*view),
                    Some((from, Message::Rejected(about, why))) if from == *gateway => match why {
                        Rejection::Stale { epoch: current } if about == key => {
                            *epoch = current;
                            break;
                        }
                        Rejection::CannotWrite
                            if about == key && send + SENDS_TO_ONE < gateways * SENDS_TO_ONE =>
                        {
                            break;
                        }
                        Rejection::Unfit(reasons) if about == key => {
                            bail!("no gateway can run the job\n{}", self.reasons(&reasons))
                        }
                        why if about == key || matches!(why, Rejection::Unreadable(_)) => {
                            bail!(
                                "{} refused the job: {}",
                                self.roster.name(&from),
                                printable(&why.to_string())
                            )
                        }
                        _ => {}
                    },
                    _ => {}
                }
            }
        }
        bail!(
            "no gateway has confirmed the job\n  help: see whether it came with `covey jobs show {}`",
            task.id
        )
    }

    /// Cancels a job that may or may not have come, and waits a moment for word that it had.
    pub async fn withdraw(&mut self, key: JobKey) {
        let deadline = Instant::now() + ASK_AGAIN;
        self.tell(Message::Cancel(key));
        while Instant::now() < deadline {
            match self.hear_of_jobs(deadline).await {
                Some((_, Message::View(view))) if view.key == key && view.state.outcome().is_some() => break,
                Some((_, Message::View(view))) if view.key == key => self.tell(Message::Cancel(key)),
                _ => {}
            }
        }
    }

    /// A line for each gateway.
    pub fn reasons(&self, refusals: &[(GatewayId, Unfit)]) -> String {
        let line = |(gateway, why): &(_, Unfit)| {
            format!("  {}: {}", self.roster.name(gateway), printable(&why.to_string()))
        };
        refusals.iter().map(line).collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join("\n")
    }
}
