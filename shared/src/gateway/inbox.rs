//! Messages from other gateways and from operators, and who may send which.

use std::time::Duration;

use super::project::Project;
use super::{Action, Asker, Event, Gateway, Ledger};
use crate::clock::Clock;
use crate::membership::neighbours;
use crate::trust::PublicKey;
use crate::units::Time;
use crate::wire::{Audience, Dossier, Message, Record};

/// What a record speaks of is usually on its way already.
const IN_THE_POST: Duration = Duration::from_millis(300);
const ASK_AGAIN: Duration = Duration::from_secs(2);
const MOST_STRANGERS_TOLD: usize = 16;

impl Gateway {
    pub(super) fn reply(&mut self, to: PublicKey, message: Message) {
        self.actions.push(Action::Send(Audience::One(to), message));
    }

    fn is_cloud(&self, key: &PublicKey) -> bool {
        self.roster.get(key).is_some_and(|member| member.cloud)
    }

    /// True if it could change a decision.
    pub(super) fn hear(&mut self, from: PublicKey, message: Message, now: Time) -> bool {
        let (is_member, is_operator) = (self.roster.get(&from).is_some(), self.setup.site.is_operator(&from));
        match message {
            Message::Beat(beat) if from == self.me => {
                let is_ours = beat.version.incarnation == self.record.version.incarnation;
                self.voice.hello |= is_ours && self.members.hear_echo(&beat, now);
                return self.voice.hello;
            }
            // Anything else under our own key comes from a command that is run on this gateway.
            Message::Record(_) | Message::Hello { .. } | Message::WantKey { .. } if from == self.me => {
                return false;
            }
            Message::Beat(beat) => {
                let view = self.view();
                self.voice.hello |= self.members.hear_beat(from, &beat, view, now);
                return self.voice.hello;
            }
            Message::Record(record) if record.id() == from => return self.hear_record(*record, now),
            Message::Hello { record, roster } if record.id() == from => {
                if !self.hear_record(*record, now) {
                    return false;
                }
                self.reply(from, Message::Record(Box::new(self.voice.published.clone())));
                let live = self.members.live().map(Record::id).chain([self.me]);
                if roster != self.roster.digest() && neighbours(from, live).contains(&self.me) {
                    self.reply(from, Message::Roster(self.roster.members().cloned().collect()));
                    // It may know of gateways that we do not.
                    self.reply(from, Message::WantRoster);
                }
            }
            Message::NotAdmitted(why) => self.actions.push(Action::Tell(Event::NotAdmitted(why))),
            // It may come before its sender's record, and each entry carries its own proof.
            Message::Roster(members) => self.roster.merge(&self.setup.site, &members),
            Message::WantRoster if is_member => {
                self.reply(from, Message::Roster(self.roster.members().cloned().collect()))
            }
            Message::Project(_) | Message::Scale(..) if self.is_cloud(&from) => return false,
            Message::Project(dossier) if is_member || is_operator => self.hear_dossier(*dossier),
            Message::WantProject { project, have } if is_member || is_operator => {
                if let Some(known) = self.projects.get(&project) {
                    self.reply(
                        from,
                        Message::Project(Box::new(known.ledger.papers.dossier(&project, &have))),
                    );
                }
            }
            Message::WantKey { project, locker } if is_member => self.pass_on_key(from, project, locker),
            Message::Key { project, locker, key } if is_member || is_operator => {
                if let Some(project) = self.projects.get_mut(&project) {
                    project.take_key(locker, key, &self.setup.identity);
                }
            }
            Message::Survey { nonce, facts, roster } if is_member || is_operator => {
                let asker = Asker::Operator { key: from, nonce, roster };
                if facts.is_empty() {
                    return self.learn_facts(asker, facts, now);
                }
                self.actions.push(Action::Probe { asker, facts });
            }
            Message::WantProgress(project) if is_member || is_operator => {
                if let Some(known) = self.projects.get(&project).filter(|known| !known.needed.is_empty()) {
                    let progress = self.supplies.fetches.progress(&known.needed);
                    self.reply(from, Message::Progress { project, progress });
                }
                return false;
            }
            Message::Models(message) if is_member || is_operator => {
                return self.hear_of_models(from, message);
            }
            Message::Scale(service, note) if is_member => {
                return self.hear_of_scale(from, service, *note, now);
            }
            Message::Upkeep(message) if is_member || is_operator => self.hear_of_upkeep(from, message, now),
            Message::Job(message) => return self.hear_of_jobs(from, message, now),
            Message::Project(dossier) if !dossier.releases.is_empty() => {
                if self.strangers.len() < MOST_STRANGERS_TOLD && self.strangers.insert(from) {
                    self.actions.push(Action::Tell(Event::Stranger(from)));
                }
                return false;
            }
            _ => return false,
        }
        true
    }

    fn hear_record(&mut self, mut record: Record, now: Time) -> bool {
        match self.roster.admit(&self.setup.site, &record.member) {
            Ok(false) => {}
            Ok(true) => self.actions.push(Action::Tell(Event::Enrolled(record.member.name.to_string()))),
            Err(why) => {
                self.reply(record.id(), Message::NotAdmitted(why));
                return false;
            }
        }
        record.member.cloud = self.is_cloud(&record.id());
        if let Some(last) = record.lost.get(&self.me).filter(|last| self.voice.published.version <= **last) {
            // The state folder may have been restored from a backup.
            if last.incarnation > self.record.version.incarnation || *last > self.voice.published.version {
                self.record.version.incarnation = last.incarnation.saturating_add(1);
            }
            self.voice.speak_up = true;
        }
        let (from, downloaded) = (record.id(), record.downloaded.filter(|_| !record.member.cloud));
        let is_news = self.members.hear_record(record, now);
        if is_news {
            self.supplies.shelf.meter.hear(from, downloaded);
        }
        is_news || self.voice.speak_up
    }

    fn hear_dossier(&mut self, dossier: Dossier) {
        let name = dossier.project.clone();
        let project = self
            .projects
            .entry(name.clone())
            .or_insert_with(|| Project::new(name.clone(), Ledger::default()));
        let before = project.target();
        for (digest, why) in project.ledger.papers.merge(&self.setup.site, dossier) {
            let refused = Some((digest, why.to_string()));
            if std::mem::replace(&mut project.status.refused, refused.clone()) != refused {
                self.actions.push(Action::Tell(Event::Refused { project: name.clone(), why }));
            }
        }
        if project.target() != before {
            project.status.refused = None;
            self.supplies.forget_setbacks();
        }
    }

    /// Asks a gateway that holds something newer of a project for it.
    pub(super) fn catch_up(&mut self, clock: &Clock) {
        let mut ahead = std::collections::BTreeMap::<_, Vec<_>>::new();
        for record in self.members.live().filter(|record| !record.member.cloud) {
            for (name, status) in record.projects.iter().filter(|(_, status)| status.target.is_some()) {
                let project = self
                    .projects
                    .entry(name.clone())
                    .or_insert_with(|| Project::new(name.clone(), Ledger::default()));
                if project.lags_behind(status) {
                    ahead.entry(name).or_default().push(record.id());
                }
            }
        }
        for (name, project) in &mut self.projects {
            let Some(holders) = ahead.get(name) else {
                project.asking = None;
                continue;
            };
            let (due, turn) = project.asking.get_or_insert((clock.now + IN_THE_POST, 0));
            if let Some(holder) =
                holders.iter().cycle().nth(*turn % holders.len()).filter(|_| clock.reached(*due))
            {
                (*due, *turn) = (clock.now + ASK_AGAIN, *turn + 1);
                clock.reached(*due);
                let want =
                    Message::WantProject { project: name.clone(), have: project.ledger.papers.digests() };
                self.actions.push(Action::Send(Audience::One(*holder), want));
            }
        }
    }
}
