//! Who is live. Each gateway watches a few neighbours, and only verdicts are told to all.

mod ring;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use ring::*;

use crate::clock::Clock;
use crate::digest::Hasher;
use crate::trust::GatewayId;
use crate::units::Time;
use crate::wire::{Beat, Record, Version};

/// Beats that may be missed in a row.
const MISSED: u32 = 3;
/// How long the others get to answer a hello, and to find a broker that has come back.
const GRACE: Duration = Duration::from_secs(6);
const LONGEST_BETWEEN_HELLOS: Duration = Duration::from_secs(300);

#[derive(Debug)]
struct Known {
    record: Record,
    /// The latest version in a record or a beat.
    version: Version,
    heard: Time,
    live_since: Option<Time>,
    /// Their view while it differs from ours, with the number of beats for which both have stood still.
    disagreement: Option<(u64, u64, u32)>,
}

#[derive(Debug)]
pub struct Members {
    me: GatewayId,
    period: Duration,
    known: BTreeMap<GatewayId, Known>,
    watched: BTreeMap<GatewayId, Time>,
    /// Our own verdicts.
    lost: BTreeMap<GatewayId, Version>,
    /// When our last beat to come back was sent. Others' silence proves something only up to then.
    echoed: Time,
    sent: BTreeMap<u64, Time>,
    /// When contact with the site began. Silence before it is our own.
    contact: Option<Time>,
    /// A hello whose answers are still awaited.
    roll_call: Option<Time>,
    hello_pause: Duration,
    last_hello: Time,
    /// Of our last beat.
    pub round_trip: Option<Duration>,
}

impl Members {
    pub fn new(me: GatewayId, period: Duration) -> Self {
        let (known, watched, lost, sent) = Default::default();
        let (echoed, last_hello) = Default::default();
        let hello_pause = GRACE;
        Self {
            me,
            period,
            known,
            watched,
            lost,
            echoed,
            sent,
            contact: None,
            roll_call: None,
            hello_pause,
            last_hello,
            round_trip: None,
        }
    }

    /// The records of the other live gateways.
    pub fn live(&self) -> impl Iterator<Item = &Record> {
        self.known.values().filter(|known| known.live_since.is_some()).map(|known| &known.record)
    }

    pub fn record(&self, gateway: &GatewayId) -> Option<&Record> {
        self.known.get(gateway).filter(|known| known.live_since.is_some()).map(|known| &known.record)
    }

    pub fn is_live(&self, gateway: &GatewayId) -> bool {
        self.live_since(gateway).is_some()
    }

    pub fn live_since(&self, gateway: &GatewayId) -> Option<Time> {
        if *gateway == self.me {
            Some(self.contact.unwrap_or_default())
        } else {
            self.known.get(gateway)?.live_since
        }
    }

    pub fn lost(&self) -> &BTreeMap<GatewayId, Version> {
        &self.lost
    }

    /// Whose beats to listen to. Our own proves that the broker works. Those of the absent cost nothing until they
    /// come, and then end a partition that neither side would otherwise hear the end of.
    pub fn listened_to(&self, roster: impl Iterator<Item = GatewayId>) -> BTreeSet<GatewayId> {
        roster.filter(|id| !self.is_live(id)).chain(self.watched.keys().copied()).chain([self.me]).collect()
    }

    /// Whether we have heard enough of the site to decide for it.
    pub fn is_informed(&self, mut roster: impl Iterator<Item = GatewayId>, clock: &Clock) -> bool {
        let Some(contact) = self.contact else { return false };
        let answered = |id| id == self.me || self.known.get(&id).is_some_and(|known| known.heard >= contact);
        clock.now - self.echoed <= self.period * 2 && (roster.all(answered) || clock.reached(contact + GRACE))
    }

    pub fn connected(&mut self, now: Time) {
        if self.contact.is_none() {
            self.contact = Some(now);
            self.echoed = now;
        }
    }

    pub fn disconnected(&mut self) {
        self.contact = None;
        self.roll_call = None;
    }

    pub fn said_hello(&mut self, now: Time) {
        self.roll_call.get_or_insert(now);
        self.last_hello = now;
    }

    /// True if it is news.
    pub fn hear_record(&mut self, record: Record, now: Time) -> bool {
        let id = record.id();
        let verdicts = self
            .live()
            .filter(|other| may_judge(other, &record))
            .map(|other| &other.lost)
            .chain([&self.lost]);
        let overruled = verdicts.filter_map(|lost| lost.get(&id)).any(|last| record.version <= *last);
        if let Some(known) = self.known.get_mut(&id).filter(|known| record.version <= known.record.version) {
            // An answer to our hello repeats what we had.
            if record.version == known.record.version
                && self.roll_call.is_some_and(|asked| known.heard < asked)
            {
                known.heard = now;
                known.live_since = known.live_since.or((!overruled).then_some(now));
                return true;
            }
            return false;
        }
        for (gateway, version) in &record.lost {
            if let Some(known) = self
                .known
                .get_mut(gateway)
                .filter(|known| known.record.version <= *version && may_judge(&record, &known.record))
            {
                known.live_since = None;
            }
        }
        let before = self.known.get(&id);
        let live_since = (!overruled).then(|| before.and_then(|known| known.live_since).unwrap_or(now));
        let version = before.map_or(record.version, |known| known.version.max(record.version));
        self.lost.remove(&id);
        self.known.insert(id, Known { record, version, heard: now, live_since, disagreement: None });
        true
    }

    /// True if what we know of the site must be asked for again.
    pub fn hear_beat(&mut self, from: GatewayId, beat: &Beat, our_view: u64, now: Time) -> bool {
        let Some(known) = self.known.get_mut(&from) else { return self.may_say_hello(now) };
        if beat.version <= known.version {
            return false;
        }
        (known.version, known.heard) = (beat.version, now);
        known.disagreement = match known.disagreement {
            _ if beat.view == our_view => None,
            Some((theirs, ours, beats)) if (theirs, ours) == (beat.view, our_view) => {
                Some((theirs, ours, beats + 1))
            }
            _ => Some((beat.view, our_view, 0)),
        };
        let lasting = known.disagreement.is_some_and(|(.., beats)| beats >= 2)
            || beat.silent.contains(&short(&self.me));
        if self.known.values().all(|known| known.disagreement.is_none()) {
            self.hello_pause = GRACE;
        }
        lasting && self.may_say_hello(now)
    }

    fn may_say_hello(&mut self, now: Time) -> bool {
        let due = now - self.last_hello >= self.hello_pause;
        if due {
            self.hello_pause = (self.hello_pause * 2).min(LONGEST_BETWEEN_HELLOS);
        }
        due
    }

    pub fn beat(&mut self, version: Version, view: u64, now: Time) -> Beat {
        self.sent.insert(version.sequence, now);
        if self.sent.len() > 32 {
            self.sent.pop_first();
        }
        Beat { version, view, silent: self.lost.keys().take(3).map(short).collect() }
    }

    /// True if the site was out of reach for a while, so that messages may have been missed.
    pub fn hear_echo(&mut self, beat: &Beat, now: Time) -> bool {
        let Some(sent) = self.sent.remove(&beat.version.sequence) else { return false };
        self.round_trip = Some(now - sent);
        let stalled = self.contact.is_some() && now - self.echoed > self.period * 5 / 2;
        if stalled {
            // Others' beats may be held up in the same jam, and get time to come through.
            (self.contact, self.roll_call) = (Some(now), None);
        }
        self.echoed = self.echoed.max(if stalled { now } else { sent });
        stalled
    }

    /// When the next silent gateway is due to be judged. A beat sent then comes back as the proof.
    pub fn next_verdict(&self) -> Option<Time> {
        self.deadlines().map(|(_, deadline)| deadline).min()
    }

    fn deadlines(&self) -> impl Iterator<Item = (GatewayId, Time)> {
        let watched = self.watched.iter().filter_map(|(id, since)| {
            let silence = self.known.get(id)?.heard.max(*since) + self.period * MISSED;
            Some((*id, silence.max(self.contact? + GRACE)))
        });
        let unanswered = self.roll_call.into_iter().flat_map(|asked| {
            let silent =
                self.known.iter().filter(move |(_, known)| known.live_since.is_some() && known.heard < asked);
            silent.map(move |(id, _)| (*id, asked + GRACE))
        });
        watched.chain(unanswered)
    }

    /// Gateways newly found silent.
    pub fn judge(&mut self) -> Vec<GatewayId> {
        let silent: BTreeSet<_> =
            self.deadlines().filter(|(_, due)| *due <= self.echoed).map(|(id, _)| id).collect();
        for id in &silent {
            if let Some(known) = self.known.get_mut(id) {
                known.live_since = None;
                self.lost.insert(*id, known.record.version);
            }
            self.watched.remove(id);
        }
        self.roll_call = self.roll_call.filter(|asked| self.echoed < *asked + GRACE);
        silent.into_iter().collect()
    }

    pub fn rewatch(&mut self, now: Time) {
        let mut next = neighbours(self.me, self.live().map(Record::id));
        next.extend(neighbours(self.me, self.live().filter(|record| !record.member.cloud).map(Record::id)));
        if next.iter().eq(self.watched.keys()) {
            return;
        }
        for known in self.known.values_mut() {
            known.disagreement = None;
        }
        self.watched =
            next.into_iter().map(|id| (id, self.watched.get(&id).copied().unwrap_or(now))).collect();
    }

    /// Equal on gateways that hold the same records.
    pub fn view(&self, own: Version, enrolled: usize) -> u64 {
        let versions = self.live().map(|record| (record.id(), record.version)).chain([(self.me, own)]);
        versions.fold(enrolled as u64, |view, (id, version)| {
            let mut hasher = Hasher::default();
            for part in [&id.0[..], &version.incarnation.to_le_bytes(), &version.sequence.to_le_bytes()] {
                hasher.update(part);
            }
            view ^ hasher.finish().prefix()
        })
    }
}

/// A cloud agent finds every gateway silent whenever the site's uplink is down.
fn may_judge(judge: &Record, accused: &Record) -> bool {
    !judge.member.cloud || accused.member.cloud
}

fn short(id: &GatewayId) -> u64 {
    crate::digest::Digest(id.0).prefix()
}
