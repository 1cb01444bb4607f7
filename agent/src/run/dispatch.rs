//! Hands the core's actions to the drivers, each only once the state that it follows from is on disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use covey_shared::gateway::{Action, Event, Input, Stored};
use covey_shared::trust::Site;
use covey_shared::wire::{Audience, Message};
use tokio::task::JoinHandle;

use super::blobs::Fetches;
use super::journal::Journal;
use super::learning::Learning;
use super::state::State;
use super::{Drivers, blobs, engine_watch, jobs, loads, steps, upkeep};
use crate::mqtt::{Arrival, pieces};

const SAVE_AGAIN: Duration = Duration::from_secs(2);

/// A refusal that comes later is from a gateway that came later, and is the one in the wrong.
const ADMISSION: Duration = Duration::from_secs(5);

type Unsaved = (anyhow::Error, Box<Stored>);

pub struct Dispatcher {
    drivers: Arc<Drivers>,
    site: Site,
    state: State,
    journal: Journal,
    fetches: Fetches,
    queue: VecDeque<Action>,
    /// The state being written, which comes back if that fails.
    saving: Option<JoinHandle<Result<(), Unsaved>>>,
    /// False until the first write, and after one has failed. The gateway is silent then, and so counts as lost.
    is_durable: bool,

    /// It has nothing to lose by giving up.
    is_new: bool,
    first_contact: Option<Instant>,
}

impl Dispatcher {
    pub fn new(drivers: Arc<Drivers>, state: State, site: &Site, is_new: bool) -> Self {
        let (journal, fetches) = (Journal::new(site), Fetches::default());
        Self {
            drivers,
            site: site.clone(),
            state,
            journal,
            fetches,
            queue: VecDeque::new(),
            saving: None,
            is_durable: false,
            is_new,
            first_contact: None,
        }
    }

    pub fn receive(&mut self, arrival: Arrival) -> Option<Input> {
        let drivers = &self.drivers;
        match arrival {
            Arrival::Message { from, message } => return Some(Input::Message { from, message }),
            Arrival::Broker { index, trouble, connected } => {
                if trouble.is_none() {
                    drivers.reconnected.notify_one();
                    self.first_contact.get_or_insert_with(Instant::now);
                }
                return self.journal.broker(index, trouble).then_some(Input::Brokers(connected));
            }
            Arrival::WantPiece { from, blob, offset, broker }
                if drivers.members.borrow().contains(&from) || self.site.is_operator(&from) =>
            {
                tokio::spawn(pieces::answer(
                    drivers.link.clone(),
                    drivers.store.clone(),
                    from,
                    blob,
                    offset,
                    broker,
                ));
            }
            Arrival::WantPiece { .. } => {}
            Arrival::Unreadable(why) => self.journal.once(format!("a message was skipped: {why}")),
        }
        None
    }

    pub fn take(&mut self, actions: Vec<Action>) -> Result<()> {
        for action in actions {
            match action {
                // A slow SD card must not look like a power cut, nor keep traffic from a ready replica.
                Action::Send(_, Message::Beat(_)) if self.is_durable => self.perform(action)?,
                Action::Routes(_) | Action::Watch(_) | Action::Caps(_) => self.perform(action)?,
                action => self.queue.push_back(action),
            }
        }
        self.proceed()
    }

    /// Waits for the write under way, if there is one. It can be cancelled.
    pub async fn saved(&mut self) -> Result<()> {
        let Some(saving) = &mut self.saving else { return std::future::pending().await };
        let outcome = saving.await?;
        self.saving = None;
        self.is_durable = outcome.is_ok();
        if let Err((error, stored)) = outcome {
            self.journal.once(format!(
                "{error:#}; containers are looked after, and the site hears nothing until it can"
            ));
            self.save(stored, SAVE_AGAIN);
            for action in std::mem::take(&mut self.queue)
                .into_iter()
                .filter(|action| !matches!(action, Action::Send(..)))
            {
                self.perform(action)?;
            }
        }
        self.proceed()
    }

    fn proceed(&mut self) -> Result<()> {
        while self.saving.is_none()
            && let Some(action) = self.queue.pop_front()
        {
            self.perform(action)?;
        }
        Ok(())
    }

    fn save(&mut self, mut stored: Box<Stored>, after: Duration) {
        // Each is the whole state, so only the latest needs writing.
        for later in std::mem::take(&mut self.queue) {
            match later {
                Action::Persist(later) => stored = later,
                other => self.queue.push_back(other),
            }
        }
        let state = self.state.clone();
        self.saving = Some(tokio::task::spawn_blocking(move || {
            std::thread::sleep(after);
            state.save(&stored).map_err(|error| (error, stored))
        }));
    }

    fn perform(&mut self, action: Action) -> Result<()> {
        let drivers = self.drivers.clone();
        match action {
            Action::Persist(stored) => {
                self.is_new &= stored.projects.is_empty();
                self.save(stored, Duration::ZERO);
            }
            Action::Send(audience, message) => drivers.link.send(audience, &message),
            Action::Watch(gateways) => drivers.link.watch(gateways),
            Action::Routes(routes) => {
                let networks = routes.networks.keys().cloned().collect();
                drivers.proxy.update(routes);
                if *drivers.networks.borrow() != networks {
                    drivers.networks.send_replace(networks);
                }
            }
            Action::Locks(containers) => drop(drivers.locks.send_replace(containers)),
            Action::Caps(caps) => drop(drivers.guests.caps.send_replace(caps)),
            Action::Step(project, step) => drop(tokio::spawn(steps::take(drivers, project, step))),
            Action::Probe { asker, facts } => drop(tokio::spawn(engine_watch::probe(drivers, asker, facts))),
            Action::Fetch(blob, supplier) => self.fetches.start(drivers, blob, supplier),
            Action::Cancel(blob) => self.fetches.cancel(blob),
            Action::ShareUplink(sharers) => drivers.pace.iter().for_each(|pace| pace.share_among(sharers)),
            Action::Load { image, present, afresh } => {
                drop(tokio::spawn(loads::load(drivers, image, present, afresh)))
            }
            Action::Unload(tag) => drop(tokio::spawn(loads::unload(drivers, tag))),
            Action::Upkeep(action) => drop(tokio::spawn(upkeep::perform(drivers, action))),
            Action::Job(action) => jobs::perform(drivers, action),
            Action::Remember(decision) => learn(drivers, move |_, files| files.remember(&decision)),
            Action::KeepEditions(editions) => learn(drivers, move |_, files| files.keep(&editions)),
            Action::SendDecisions { to, offset } => learn(drivers, move |drivers, files| {
                files
                    .page(offset)
                    .map(|page| drivers.link.send(Audience::One(to), &Message::Models(page)))
                    .map_err(Into::into)
            }),
            Action::Retain(keep) => blobs::retain(&drivers, &keep),
            Action::Tell(Event::NotAdmitted(why))
                if self.is_new && self.first_contact.is_some_and(|since| since.elapsed() < ADMISSION) =>
            {
                bail!(
                    "the site did not admit this gateway: {why}\n  help: join with a new token from `covey token`"
                )
            }
            Action::Tell(event) => self.journal.event(event),
        }
        Ok(())
    }
}

/// No decision waits for these files.
fn learn(drivers: Arc<Drivers>, work: impl FnOnce(&Drivers, &Learning) -> Result<()> + Send + 'static) {
    tokio::task::spawn_blocking(move || {
        if let Err(error) = work(&drivers, &drivers.learning.lock()) {
            tracing::warn!("{error:#}");
        }
    });
}
