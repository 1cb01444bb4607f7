//! Keeps each job on disk, and its holders in step. Once they agree, nothing more is sent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::answers::Askers;
use super::leading::Lead;
use super::{Jobs, Scene};
use crate::clock::{Backoff, Clock};
use crate::jobs::{Action, Ending, Entry, Job, JobKey, Message, Outcome, Receipt, Stage, Stamp, State, Work};
use crate::spec::{Blob, Origin};
use crate::trust::GatewayId;
use crate::units::Time;
use crate::wire::Record;

/// Ended jobs that a gateway remembers, and how many more it lets pile up before it forgets the oldest.
const REMEMBERED: usize = 512;
const FORGOTTEN_AT_ONCE: usize = 32;

pub(super) struct Held {
    pub entry: Entry,
    /// [`Work::kind`].
    pub kind: crate::digest::Digest,
    /// When it came, unless that was before this start.
    pub since: Option<Time>,
    on_disk: Option<Stamp>,
    is_saving: bool,
    failed_saves: Backoff,
    pub is_whole: bool,
    pub peers: BTreeMap<GatewayId, Peer>,
    /// Its end has been told, or came before this start. A holder that does not know will ask.
    is_old_news: bool,
    pub lead: Lead,
    pub askers: Askers,
}

/// Another gateway that has the job, or should.
#[derive(Default)]
pub(super) struct Peer {
    pub has: Option<Receipt>,
    /// It is no holder, and has asked to be kept informed.
    pub watches: bool,
    /// It has sent a state, and waits to hear that this gateway has it.
    pub awaits_receipt: bool,
    sent: Option<(Stamp, Retry)>,
}

/// When to say again what may have been lost.
#[derive(Clone, Copy, Default)]
pub(super) struct Retry {
    tries: u32,
    due: Time,
}

impl Retry {
    const FIRST: Duration = Duration::from_millis(500);

    pub fn is_due(&mut self, clock: &Clock) -> bool {
        let is_due = clock.reached(self.due);
        if is_due {
            self.due = clock.now + Self::FIRST * (1 << (self.tries / 2).min(4));
            self.tries = self.tries.saturating_add(1);
            clock.reached(self.due);
        }
        is_due
    }
}

impl Held {
    pub fn new(entry: Entry, since: Option<Time>) -> Self {
        let (failed_saves, peers, lead, askers) = Default::default();
        Self {
            kind: entry.job.task().work.kind(),
            is_whole: luggage(&entry.job).is_empty(),
            entry,
            since,
            on_disk: None,
            is_saving: false,
            failed_saves,
            peers,
            is_old_news: false,
            lead,
            askers,
        }
    }

    pub fn from_disk(entry: Entry) -> Self {
        let stamp = entry.state.stamp();
        Self { on_disk: Some(stamp), is_old_news: stamp.has_ended, ..Self::new(entry, None) }
    }

    pub fn state(&self) -> &State {
        &self.entry.state
    }

    pub fn work(&self) -> &Work {
        &self.entry.job.task().work
    }

    pub fn is_open(&self) -> bool {
        self.state().outcome().is_none()
    }

    pub fn is_durable(&self) -> bool {
        self.on_disk == Some(self.state().stamp())
    }

    pub fn amend(&mut self, me: GatewayId, change: impl FnOnce(&mut State)) {
        let state = &mut self.entry.state;
        change(state);
        (state.round, state.author) = (state.round.saturating_add(1), me);
    }

    /// An end with no output.
    pub fn end(&mut self, me: GatewayId, ending: Ending) {
        let (runner, ran, output) = (self.state().runner(), Duration::ZERO, Default::default());
        self.amend(me, |state| state.stage = Stage::Ended(Outcome { ending, runner, ran, output }));
    }

    /// Its run has gone with its gateway.
    pub fn lose(&mut self, me: GatewayId) {
        if self.state().losses >= self.entry.job.task().terms.retries {
            return self.end(me, Ending::Lost);
        }
        self.amend(me, |state| (state.stage, state.losses) = (Stage::Queued, state.losses + 1));
    }

    pub fn merge(&mut self, theirs: State) {
        if theirs.stamp() > self.state().stamp() {
            self.entry.state = theirs;
        }
    }

    /// Of a cloud agent's state, only how the run that it was given has ended.
    pub fn take_report(&mut self, me: GatewayId, runner: GatewayId, theirs: State) {
        let is_its_run = self.state().berth().is_some_and(|berth| berth.runner == runner);
        if is_its_run && theirs.attempt == self.state().attempt && theirs.berth().is_none() {
            self.amend(me, |state| {
                (state.stage, state.round) = (theirs.stage, state.round.max(theirs.round));
                (state.losses, state.evictions) = (theirs.losses, theirs.evictions);
                state.unable.extend(theirs.unable.into_iter().filter(|(gateway, _)| *gateway == runner));
            });
        }
    }

    /// It could not start here. Another gateway gets a try, unless the fault is plainly the job's own.
    pub fn fail(&mut self, me: GatewayId, reason: String) {
        let has_retries = self.state().unable.len() < self.entry.job.task().terms.retries as usize;
        if Ending::blames_the_command(&reason) || !has_retries {
            return self.end(me, Ending::Failed(reason));
        }
        self.amend(me, |state| {
            state.stage = Stage::Queued;
            state.unable.push((me, reason));
        });
    }

    pub fn saved(&mut self, stamp: Option<Stamp>, now: Time) {
        self.is_saving = false;
        match stamp {
            Some(_) => (self.on_disk, self.failed_saves) = (stamp, Backoff::default()),
            None => self.failed_saves.fail(now),
        }
    }

    /// The first live keeper. With none, the runner or whoever else has the job stands in.
    pub fn leader(&self, scene: &Scene) -> Option<GatewayId> {
        let mut line = self.state().holders().chain([scene.context.me()]);
        line.find(|id| {
            scene.record(*id).is_some_and(|record| !record.member.cloud && !record.jobs.cannot_write)
        })
    }

    /// Whether a live gateway is known to have this very state. One that has restarted may have moved on.
    pub fn is_in_step(&self, gateway: GatewayId, scene: &Scene) -> bool {
        let receipt = self.peers.get(&gateway).and_then(|peer| peer.has).zip(scene.record(gateway));
        receipt.is_some_and(|(has, record)| {
            has.stamp == self.state().stamp()
                && (has.stamp.has_ended
                    || (has.incarnation >= record.version.incarnation
                        && (has.is_whole || !self.state().keepers.contains(&gateway))))
        })
    }

    /// The live gateways that have all of it on disk, if they are two or all that there are.
    pub fn copies(&self, scene: &Scene) -> Option<u32> {
        let has_it = |id| self.peers.get(&id).and_then(|peer| peer.has).is_some_and(|has| has.is_whole);
        let others = scene.gateways().map(|record| record.id()).filter(|id| *id != scene.context.me());
        let keepers = others.filter(|id| self.state().keepers.contains(id) && has_it(*id));
        let copies = keepers.count() + usize::from(self.on_disk.is_some() && self.is_whole);
        (scene.is_informed && copies >= scene.gateways().take(2).count().max(1)).then_some(copies as u32)
    }

    fn save(&mut self, scene: &mut Scene) {
        if !self.is_durable() && !self.is_saving && self.failed_saves.is_over(scene.context.clock) {
            self.is_saving = true;
            scene.act(Action::Save(Box::new(self.entry.clone())));
        }
    }

    /// A keeper fetches what only the submitter had. True if the last of it has just come.
    fn gather(&mut self, scene: &mut Scene) -> bool {
        if self.is_whole || !self.is_open() || !self.state().keepers.contains(&scene.context.me()) {
            return false;
        }
        let lacking = luggage(&self.entry.job).into_iter().filter(|blob| !self.fetch(*blob, scene));
        self.is_whole = lacking.count() == 0;
        self.is_whole
    }

    /// True if it is here. The first keeper gets it from the operator, and everybody else from a neighbour.
    pub fn fetch(&self, blob: Blob, scene: &mut Scene) -> bool {
        let is_first = !self.state().has_arrived && self.leader(scene) == Some(scene.context.me());
        let operator = self.entry.job.operator().filter(|_| is_first);
        scene.supplies.fetch_parcel(blob, operator, scene.context, scene.actions)
    }

    /// Who must still hear of this state. The leader tells every holder, and the others tell the leader.
    fn readers(&self, scene: &Scene) -> BTreeSet<GatewayId> {
        let (me, state, mut readers) = (scene.context.me(), self.state(), BTreeSet::new());
        let is_holder = |gateway| state.holders().any(|id| id == gateway);
        if !self.is_old_news {
            let (leader, is_leaving) = (self.leader(scene), !is_holder(me) && self.is_open());
            readers.extend(state.holders().filter(|_| leader == Some(me) || is_leaving).chain(leader));
        }
        for (id, peer) in &self.peers {
            let older = peer.has.map(|has| has.stamp).filter(|theirs| *theirs < state.stamp());
            // One that has lost its part, or waits for an end, may count on this gateway alone to say so.
            let is_left_behind = older.is_some_and(|it| !it.has_ended) && !(is_holder(*id) && self.is_open());
            readers.extend(
                (peer.watches || is_left_behind || (peer.awaits_receipt && older.is_some())).then_some(id),
            );
        }
        readers.retain(|id| *id != me && !self.is_in_step(*id, scene));
        readers
    }

    fn tell(&mut self, key: JobKey, scene: &mut Scene) {
        let is_content =
            |peer: &Peer| !peer.awaits_receipt && peer.has.map_or(!peer.watches, |has| has.stamp.has_ended);
        if self.is_old_news && self.peers.values().all(is_content) {
            return;
        }
        let (readers, stamp) = (self.readers(scene), self.state().stamp());
        self.is_old_news |= stamp.has_ended && readers.is_empty();
        let copy =
            Receipt { incarnation: scene.context.own.version.incarnation, stamp, is_whole: self.is_whole };
        for record in readers.into_iter().filter_map(|id| scene.record(id)).collect::<Vec<_>>() {
            let peer = self.peers.entry(record.id()).or_default();
            let (_, mut retry) =
                peer.sent.filter(|(sent, _)| *sent == stamp).unwrap_or((stamp, Retry::default()));
            if retry.is_due(scene.context.clock) {
                let job = peer.has.is_none().then(|| (record.jobs.epoch, Box::new(self.entry.job.clone())));
                let state = Box::new(self.entry.state.clone());
                scene.send(record.id(), Message::Sync { key, job, state, copy, watches: self.askers.wait() });
            }
            peer.sent = Some((stamp, retry));
        }
        for (id, peer) in &mut self.peers {
            // One that is behind hears the newer state until it has it, holder or not.
            if peer.awaits_receipt && peer.has.is_none_or(|has| has.stamp >= stamp) {
                peer.awaits_receipt = false;
                scene.send(*id, Message::Synced(key, Some(copy)));
            }
        }
    }

    /// It has no part in the job any more, and those who do have it.
    fn is_handed_over(&self, scene: &Scene) -> bool {
        let (me, state) = (scene.context.me(), self.state());
        self.is_open()
            && !self.is_saving
            && !self.askers.wait()
            && state.holders().all(|id| id != me)
            && state.keepers.iter().all(|id| self.is_in_step(*id, scene))
    }
}

/// The blobs that no registry has.
pub(super) fn luggage(job: &Job) -> BTreeSet<Blob> {
    let task = job.task();
    let images = task.work.own().into_iter().flat_map(|recipe| recipe.template.service.images.values());
    let built = images.filter(|image| image.origin == Origin::Operator).flat_map(|image| image.blobs(0));
    built.chain(task.input.blob()).collect()
}

impl Jobs {
    pub(super) fn hold(&mut self, job: Job, state: State, now: Time) -> &mut Held {
        self.serial += 1;
        let (key, entry) = (job.key(), Entry { serial: self.serial, job, state });
        self.held.entry(key).or_insert(Held::new(entry, Some(now)))
    }

    pub(super) fn keep(&mut self, scene: &mut Scene) {
        for (key, held) in &mut self.held {
            if held.gather(scene) {
                held.peers.values_mut().for_each(|peer| peer.awaits_receipt |= peer.has.is_some());
            }
            // Jobs are forgotten in the order in which they ended.
            if !held.is_open() && !held.is_saving && held.on_disk.is_none_or(|stamp| !stamp.has_ended) {
                self.serial += 1;
                held.entry.serial = self.serial;
            }
            held.save(scene);
            if held.is_durable() {
                held.tell(*key, scene);
            }
        }
        self.forget(scene);
    }

    fn forget(&mut self, scene: &mut Scene) {
        let idle =
            || self.held.iter().filter(|(key, held)| !self.runs.contains_key(key) && held.is_durable());
        let mut keys: Vec<_> =
            idle().filter(|(_, held)| held.is_handed_over(scene)).map(|(key, _)| *key).collect();
        if self.held.len() >= REMEMBERED + FORGOTTEN_AT_ONCE {
            let mut ended: Vec<_> = idle().filter(|(_, held)| !held.is_open()).collect();
            if ended.len() >= REMEMBERED + FORGOTTEN_AT_ONCE {
                ended.sort_by_key(|(_, held)| std::cmp::Reverse(held.entry.serial));
                keys.extend(ended.into_iter().skip(REMEMBERED).map(|(key, _)| *key));
            }
        }
        // Nobody has heard of these from this gateway, and their submitters will try another.
        let is_stuck = |held: &Held| {
            held.failed_saves.failures > 0
                && !held.is_saving
                && held.on_disk.is_none()
                && held.peers.is_empty()
        };
        if scene.gateways().any(|other| other.id() != self.me && other.can_keep_jobs()) {
            keys.extend(self.held.iter().filter(|(_, held)| is_stuck(held)).map(|(key, _)| *key));
        }
        if !keys.is_empty() {
            self.held.retain(|key, _| !keys.contains(key));
            self.turn_epoch();
            scene.act(Action::Forget(keys));
        }
    }

    /// Whether a job would have a copy less if this gateway went down now, and need not.
    pub(super) fn is_handing_over(&self, scene: &Scene) -> bool {
        let can_take = |id: &&GatewayId| scene.record(**id).is_some_and(Record::can_keep_jobs);
        let takers = scene.gateways().filter(|record| record.can_keep_jobs()).take(2).count();
        let is_safe = |held: &Held| {
            let has_it = |id: &&GatewayId| {
                // Only the leader hears from all. It lets a keeper go once the others have the job.
                held.is_in_step(**id, scene) || (takers < 2 && held.leader(scene) != Some(self.me))
            };
            held.state().keepers.iter().filter(can_take).filter(has_it).count() >= takers
        };
        self.held.values().any(|held| held.is_open() && !is_safe(held))
    }
}
