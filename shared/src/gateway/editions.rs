//! Takes signed models from operators and neighbours, and passes them on.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Action, Event, Gateway};
use crate::clock::Clock;
use crate::digest::Digest;
use crate::models::{Edition, Held, Message, Task};
use crate::trust::{PublicKey, Signed, Unchecked};
use crate::units::Time;
use crate::wire;

/// The operator's own copy is usually on its way.
const ASK_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Editions {
    held: BTreeMap<Task, Signed<Edition>>,
    /// When to ask a neighbour that is ahead, and how often that has been done.
    asking: Option<(Time, u32)>,
}

impl Gateway {
    /// True if it is the latest of its task.
    pub(super) fn take_edition(&mut self, edition: Unchecked) -> bool {
        let site = &self.setup.site;
        let is_next = |edition: &Signed<Edition>| {
            edition.site == site.id()
                && self.editions.held.get(&edition.task).is_none_or(|held| held.id() < edition.id())
        };
        let Some(edition) = site.open::<Edition>(edition).ok().filter(is_next) else { return false };
        let (task, model) = (edition.task, edition.model.as_ref());
        let running = self.advisor.install(task, model).map(|()| model.map(|model| Digest::of(&model.onnx)));
        self.actions.push(Action::Tell(Event::Model { task, running: running.clone() }));
        self.record.models.insert(task, Held { id: edition.id(), running });
        self.editions.held.insert(task, edition);
        true
    }

    /// True if it could change a decision.
    pub(super) fn hear_of_models(&mut self, from: PublicKey, message: Message) -> bool {
        match message {
            Message::Edition(edition) => {
                let is_news = self.take_edition(edition);
                if is_news {
                    let all = self.editions.held.values().map(|edition| edition.unchecked().clone());
                    self.actions.push(Action::KeepEditions(all.collect()));
                }
                return is_news;
            }
            Message::WantEdition(task) => {
                if let Some(edition) = self.editions.held.get(&task).map(|held| held.unchecked().clone()) {
                    self.reply(from, wire::Message::Models(Message::Edition(edition)));
                }
            }
            Message::WantDecisions { offset } if self.setup.site.is_operator(&from) => {
                self.actions.push(Action::SendDecisions { to: from, offset });
            }
            Message::WantDecisions { .. } | Message::Decisions { .. } => {}
        }
        false
    }

    /// Asks less and less often, since a later release may have written what this one cannot read.
    pub(super) fn catch_up_on_models(&mut self, clock: &Clock) {
        let theirs = self
            .members
            .live()
            .flat_map(|record| record.models.iter().map(|(task, held)| (record.id(), *task, held.id)));
        let is_ahead =
            |(_, task, id): &(_, Task, _)| self.record.models.get(task).is_none_or(|own| own.id < *id);
        let ahead: Vec<_> = theirs.filter(is_ahead).collect();
        if ahead.is_empty() {
            self.editions.asking = None;
            return;
        }
        let (due, turn) = self.editions.asking.get_or_insert((clock.now + ASK_AFTER, 0));
        if clock.reached(*due) {
            let (holder, task, _) = ahead[*turn as usize % ahead.len()];
            (*due, *turn) = (clock.now + ASK_AFTER * (1 << (*turn).min(10)), turn.wrapping_add(1));
            clock.reached(*due);
            self.reply(holder, wire::Message::Models(Message::WantEdition(task)));
        }
    }
}
