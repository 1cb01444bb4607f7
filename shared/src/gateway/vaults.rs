//! Opens the lockers of a gateway's pods, and passes keys on to gateways that joined after a release was sealed.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::project::{Crew, Project};
use super::{Action, Gateway};
use crate::clock::{Backoff, Clock};
use crate::digest::Digest;
use crate::names::ProjectName;
use crate::pods::Pod;
use crate::trust::{GatewayId, Identity, Locker, Wrapped};
use crate::wire::{Audience, Message};

impl Crew {
    pub fn unlock(&mut self, passed_on: &BTreeMap<Digest, Wrapped>, identity: &Identity) {
        for pod in self.pods.iter_mut().filter(|pod| pod.vault.is_none()) {
            pod.unlock(passed_on, identity);
        }
    }
}

impl Pod {
    pub(super) fn unlock(&mut self, passed_on: &BTreeMap<Digest, Wrapped>, identity: &Identity) {
        self.vault = match self.release.locker(&self.key.service) {
            Some(locker) => locker.key(identity, passed_on).and_then(|key| locker.open(&key)).map(Arc::new),
            None => Some(Arc::default()),
        };
    }
}

impl Project {
    pub fn ask_for_keys(&mut self, clock: &Clock, actions: &mut Vec<Action>) {
        let pods = self.next.pods.iter().chain(&self.spare.pods).chain(&self.templates.crew.pods);
        let locked = pods.filter(|pod| pod.vault.is_none());
        let mut lockers: Vec<_> =
            locked.filter_map(|pod| pod.release.locker(&pod.key.service)).map(Locker::id).collect();
        lockers.dedup();
        let asking = &mut self.asking_for_keys;
        if lockers.is_empty() {
            *asking = Backoff::default();
        } else if asking.is_over(clock) {
            asking.fail(clock.now);
            asking.is_over(clock);
            let want =
                |locker| Action::Send(Audience::All, Message::WantKey { project: self.name.clone(), locker });
            actions.extend(lockers.into_iter().map(want));
        }
    }

    pub fn take_key(&mut self, id: Digest, key: Wrapped, identity: &Identity) {
        let mut lockers = self.ledger.papers.releases().iter().flat_map(|release| &release.vault);
        let fits = |locker: &Locker| identity.unwrap_secret(&key).and_then(|key| locker.open(&key)).is_some();
        if !self.ledger.keys.contains_key(&id) && lockers.any(|locker| locker.id() == id && fits(locker)) {
            self.ledger.keys.insert(id, key);
        }
    }
}

impl Gateway {
    pub(super) fn pass_on_key(&mut self, asker: GatewayId, project: ProjectName, id: Digest) {
        let key = self.projects.get(&project).zip(self.members.record(&asker)).and_then(|(known, record)| {
            let key =
                known.ledger.papers.locker_for(id, record)?.key(&self.setup.identity, &known.ledger.keys)?;
            self.roster.get(&asker)?.enrolment.seal_key.wrap(&key, &mut self.rng)
        });
        if let Some(key) = key {
            self.reply(asker, Message::Key { project, locker: id, key });
        }
    }
}
