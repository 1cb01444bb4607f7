//! Follows a job: its state from its leader, and its output from its runner.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use covey_shared::jobs::{Ending, Message, Outcome, Parcel, RunId, Stage, View};
use covey_shared::spec::Blob;
use covey_shared::trust::GatewayId;
use covey_shared::wire;
use futures_util::TryStreamExt;
use tokio::time::Instant;

use super::printer::Printer;
use super::{ASK_AGAIN, PATIENCE};
use crate::cli::{note, printable};
use crate::operator::Session;

/// Repairs what was missed. The gateways hold a question for as long.
const WATCH_AGAIN: Duration = Duration::from_secs(10);
/// A wait for a gateway is worth a note after this.
const LONG_WAIT: Duration = Duration::from_secs(2);
const SILENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    Accepted,
    /// Printing its output meanwhile.
    Ended,
    Cancelled,
}

pub struct Follower<'a> {
    session: &'a mut Session,
    pub view: View,
    printers: [Printer; 2],
    /// The attempt that the printers are at, and when to ask for more of it.
    attempt: u32,
    read_at: Instant,
    waiting_since: Instant,
    noted: BTreeSet<String>,
}

impl<'a> Follower<'a> {
    pub fn new(session: &'a mut Session, view: View) -> Self {
        let (now, printers, attempt) = (Instant::now(), Printer::pair(), view.state.attempt);
        Self { session, view, printers, attempt, read_at: now, waiting_since: now, noted: BTreeSet::new() }
    }

    pub async fn follow(&mut self, until: Until) -> Result<()> {
        let (key, mut heard) = (self.view.key, Instant::now());
        // Only the leader knows whether it is accepted, and only it tells of changes.
        let mut ask_at = heard;
        while self.view.state.outcome().is_none()
            && !(until == Until::Accepted && self.view.accepted.is_some())
        {
            let now = Instant::now();
            if now - heard > if until == Until::Cancelled { 2 * PATIENCE } else { SILENCE } {
                let id = &self.view.id;
                bail!(
                    "no gateway says what has become of the job\n  help: ask later with `covey jobs result {id}`"
                );
            }
            if now >= ask_at {
                self.session.tell(if until == Until::Cancelled {
                    Message::Cancel(key)
                } else {
                    Message::Watch(key)
                });
                ask_at = now
                    + if until == Until::Ended && now - heard < 2 * WATCH_AGAIN {
                        WATCH_AGAIN
                    } else {
                        ASK_AGAIN
                    };
            }
            if until == Until::Ended {
                self.ask_for_output();
                self.remark();
            }
            match self.session.hear_of_jobs(ask_at.min(now + LONG_WAIT / 2)).await {
                Some((_, Message::View(view))) if view.key == key => {
                    heard = Instant::now();
                    self.take(*view);
                }
                Some((from, Message::Output { run, offsets, stdout, stderr }))
                    if until == Until::Ended && Some((from, run, offsets)) == self.place() =>
                {
                    self.printers[0].print(&stdout).await?;
                    self.printers[1].print(&stderr).await?;
                    self.read_at = Instant::now();
                }
                _ => {}
            }
        }
        match self.view.state.outcome().filter(|_| until == Until::Ended).cloned() {
            Some(outcome) => self.print_rest(&outcome).await,
            None => Ok(()),
        }
    }

    fn take(&mut self, view: View) {
        if view.state.stamp() < self.view.state.stamp() {
            return;
        }
        let (before, now) = (&self.view.state, &view.state);
        if let Some(gateway) = before.runner().map(|runner| self.session.roster.name(&runner)) {
            if now.evictions > before.evictions {
                note(format_args!("the job was evicted from {gateway}, and runs again"));
            } else if now.losses > before.losses {
                note(format_args!("the job's run on {gateway} was lost, and it runs again"));
            }
        }
        if now.stage != Stage::Queued {
            self.waiting_since = Instant::now();
        }
        if std::mem::replace(&mut self.attempt, now.attempt) != now.attempt {
            self.printers.iter_mut().for_each(Printer::next_attempt);
            self.read_at = Instant::now();
        }
        self.view = view;
    }

    /// Where the next output is.
    fn place(&self) -> Option<(GatewayId, RunId, [u64; 2])> {
        let run = RunId { key: self.view.key, attempt: self.attempt };
        Some((self.view.state.berth()?.runner, run, self.printers.each_ref().map(Printer::offset)))
    }

    fn ask_for_output(&mut self) {
        if let Some((runner, run, offsets)) = self.place().filter(|_| Instant::now() >= self.read_at) {
            self.session.send_to(runner, &wire::Message::Job(Message::Read { run, offsets }));
            self.read_at = Instant::now() + WATCH_AGAIN;
        }
    }

    /// Says once what the job is waiting for.
    fn remark(&mut self) {
        let (session, view) = (&self.session, &self.view);
        let runner = view.state.berth().and_then(|berth| session.records.get(&berth.runner));
        let trouble = runner.and_then(|runner| Some((runner, runner.jobs.run(view.key)?.trouble.as_ref()?)));
        let (topic, remark) = match trouble {
            _ if self.waiting_since.elapsed() < LONG_WAIT => return,
            Some((runner, trouble)) => (
                trouble.clone(),
                format!("the job is held up on {}: {}", runner.member.name, printable(trouble)),
            ),
            None if view.refusals.is_empty() => return,
            None => (
                view.state.attempt.to_string(),
                format!("the job waits for a gateway\n{}", session.reasons(&view.refusals)),
            ),
        };
        if self.noted.insert(topic) {
            note(remark);
        }
    }

    async fn print_rest(&mut self, outcome: &Outcome) -> Result<()> {
        let has_output =
            matches!(outcome.ending, Ending::Exited(_)) || outcome.output != <[Parcel; 2]>::default();
        for (at, parcel) in outcome.output.iter().enumerate().filter(|_| has_output) {
            self.printers[at].end_at(parcel.size().0);
            while self.printers[at].offset() < parcel.size().0 {
                let offset = self.printers[at].offset();
                match parcel {
                    Parcel::Inline(bytes) => self.printers[at].print(&bytes[offset as usize..]).await?,
                    Parcel::Stored(blob) => self.pull(*blob, at, outcome.runner).await?,
                }
            }
        }
        Ok(())
    }

    /// Ends early if the printer starts over.
    async fn pull(&mut self, blob: Blob, at: usize, runner: Option<GatewayId>) -> Result<()> {
        let (session, printer, deadline) =
            (&mut *self.session, &mut self.printers[at], Instant::now() + ASK_AGAIN);
        let holder = loop {
            // Another gateway may have the same bytes as an input, and is about to let them go.
            let holder = runner.and_then(|runner| session.records.get(&runner));
            if let Some(holder) = holder.filter(|record| record.stock.offers(blob.digest)) {
                break holder.id();
            }
            if !session.listen(deadline).await {
                let (name, id) =
                    (runner.map(|id| session.roster.name(&id)).unwrap_or_default(), &self.view.id);
                if runner.is_some_and(|runner| session.records.contains_key(&runner)) {
                    bail!("{name} no longer keeps the job's output, of {}", blob.size);
                }
                bail!(
                    "the job's output is on {name}, which is away\n  help: ask later with `covey jobs result {id}`"
                );
            }
        };
        let mut pieces = session.pull(holder, blob, printer.offset());
        loop {
            let piece = tokio::select! {
                piece = pieces.try_next() => piece.context("cannot get the job's output")?,
                _ = session.listen(Instant::now() + SILENCE) => continue,
            };
            let Some(piece) = piece else { return Ok(()) };
            printer.print(&piece).await?;
            if printer.offset() == 0 {
                return Ok(());
            }
        }
    }
}
