//! Says beforehand what a drain or an upgrade would do.

use std::collections::BTreeSet;

use covey_shared::placement::{Request, place};
use covey_shared::trust::GatewayId;
use covey_shared::wire::Record;

use super::view;
use crate::operator::Session;

/// What a drain of one gateway would do, with the site as it stands.
#[derive(Default)]
pub struct Forecast {
    pub moves: Vec<String>,
    /// Services that would stay, each with why.
    pub stays: Vec<(String, String)>,
}

impl Forecast {
    /// `also` are other gateways that would be drained by then.
    pub fn of(session: &Session, gateway: GatewayId, also: &BTreeSet<GatewayId>) -> Self {
        let mut records: Vec<Record> = session.gateways().into_iter().cloned().collect();
        for record in records.iter_mut().filter(|it| it.id() == gateway || also.contains(&it.id())) {
            record.upkeep.drained = true;
        }
        let (gateways, mut forecast) = (Vec::from_iter(&records), Self::default());
        for project in view::projects(session, &gateways) {
            let (name, before) = (project.project(), &project.plan.placement);
            let after = place(&Request {
                release: project.release,
                homes: &session.papers_of(&name).homes(project.release),
                gateways: &gateways,
                before,
                steady: &BTreeSet::new(),
                slack_known: true,
                committed: project.plan.is_proven(),
                advisor: &session.advisor,
            });
            let going = project.going(gateway, &after);
            for seat in
                before.seats.iter().filter(|seat| seat.gateway == gateway && going.contains(&&seat.group))
            {
                let to = after.seats_of(&seat.group).find(|new| new.slot == seat.slot);
                let to = to.map(|new| session.roster.name(&new.gateway));
                forecast.moves.extend(to.map(|to| format!("{name}/{} moves to {to}", seat.group)));
            }
            let staying = project.staying(gateway, &after).into_iter();
            forecast.stays.extend(
                staying.map(|(service, why)| (format!("{name}/{service}"), why.describe(&session.roster))),
            );
        }
        forecast
    }

    /// `fate` is what becomes of those that stay.
    pub fn lines(&self, fate: &str) -> Vec<String> {
        let stays = self.stays.iter().map(|(service, why)| format!("{service} {fate}: {why}"));
        self.moves.iter().cloned().chain(stays).collect()
    }
}

pub fn listed(heading: String, lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().fold(heading, |text, line| format!("{text}\n  {}", crate::cli::printable(&line)))
}
