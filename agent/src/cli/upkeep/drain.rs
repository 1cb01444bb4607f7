//! `covey drain` and `covey undrain`.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use covey_shared::pods::PodState;
use covey_shared::trust::GatewayId;
use covey_shared::upkeep::{self, Hold, RETURN_PATIENCE, Stage};
use covey_shared::wire::Record;
use tokio::time::Instant;

use super::preview::{Forecast, listed};
use super::view::{self, Course};
use crate::cli::{note, print, report};
use crate::operator::Session;
use crate::run::upkeep::Span;

#[derive(clap::Args)]
pub struct Target {
    /// Its name, or the start of its key
    gateway: String,
    /// Return once the site has heard of it
    #[arg(long, short)]
    detach: bool,
    /// Give up waiting after this long without progress; the site carries on
    #[arg(long, value_name = "TIME", default_value = "5m")]
    timeout: Span,
}

#[derive(clap::Args)]
pub struct Drain {
    #[command(flatten)]
    target: Target,
    /// Print what would move and what would stay, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Wait for no application's lock
    #[arg(long)]
    now: bool,
}

impl Drain {
    pub async fn run(self, session: &mut Session) -> Result<()> {
        let id = session.gateway_named(&self.target.gateway)?;
        let name = session.roster.name(&id);
        if self.dry_run {
            let lines = Forecast::of(session, id, &BTreeSet::new()).lines("stays");
            let heading = match () {
                () if !session.records.contains_key(&id) => {
                    format!("{name} is away, and would be drained when it is back")
                }
                () if lines.is_empty() => format!("{name} runs no replica"),
                () => format!("Draining {name} would do this:"),
            };
            return print(listed(heading, lines));
        }
        // One that fails here already is no loss if it fails elsewhere.
        let statuses = session.records.get(&id).into_iter().flat_map(|record| &record.projects);
        let pods = statuses.flat_map(|(project, status)| status.pods.iter().map(move |pod| (project, pod)));
        let failing = pods.filter(|(_, pod)| matches!(pod.state, PodState::Failing(_)));
        let failing: BTreeSet<_> =
            failing.map(|(project, pod)| (project.clone(), pod.key.service.clone())).collect();

        let drain = upkeep::Drain { urgent: self.now };
        session.order(|orders| _ = orders.drained.insert(id, drain)).await?;
        if session.gateways().iter().all(|record| record.id() == id || record.upkeep.is_draining()) {
            note("every gateway is drained now, so new replicas and jobs have nowhere to go");
        }
        if self.target.detach {
            return print(format_args!("{name} is being drained; `covey status` shows how far it is"));
        }
        report(format_args!("Draining {name}"));
        let matters =
            |project: &_, service: &_| !failing.iter().any(|(of, it)| (of, it) == (project, service));
        if !self
            .target
            .wait(session, id, true, |session, record| view::leaving(session, record, matters))
            .await?
        {
            return print(format_args!("{name} is away, and will be drained when it is back"));
        }
        print(listed(
            format!("{name} is drained; `covey undrain {name}` puts it back to work"),
            view::staying(session, id),
        ))
    }
}

impl Target {
    pub async fn undrain(self, session: &mut Session) -> Result<()> {
        let id = session.gateway_named(&self.gateway)?;
        let (name, stage) =
            (session.roster.name(&id), session.records.get(&id).and_then(|it| it.upkeep.stage));
        // Its hook outlasted the upgrade, and then failed.
        let is_left_over = stage == Some(Stage::Failed) && !Course::is_under_way(session);
        if !view::is_drained(session, id) && !is_left_over {
            ensure!(
                stage.is_none(),
                "{name} is drained by an upgrade, which also puts it back\n  help: see `covey status`, and `covey upgrade --help` to resume or cancel"
            );
            return print(format_args!("{name} is not drained"));
        }
        session
            .order(|orders| {
                orders.drained.remove(&id);
                if is_left_over {
                    orders.set_upgrade(None);
                }
            })
            .await?;
        if stage.is_some() && !is_left_over {
            return print(format_args!("{name} will take work again once it has been upgraded"));
        }
        let start = Instant::now();
        let awaited = |session: &Session, _: &Record| {
            let gateways = session.gateways();
            let project = view::projects(session, &gateways).into_iter().find(|it| it.is_awaited(id));
            project.filter(|_| start.elapsed() < RETURN_PATIENCE).map(|it| Hold::Moves(it.project()))
        };
        match self.detach || self.wait(session, id, false, awaited).await? {
            true => print(format_args!("{name} takes work again")),
            false => print(format_args!("{name} is away, and will take work again when it is back")),
        }
    }

    /// Until the gateway follows the orders and nothing holds it. False if it is away.
    async fn wait(
        &self,
        session: &mut Session,
        id: GatewayId,
        drained: bool,
        hold: impl Fn(&Session, &Record) -> Option<Hold>,
    ) -> Result<bool> {
        let watched = session.watch(|session, lines| {
            if view::is_drained(session, id) != drained {
                bail!("another command has {}drained {}", if drained { "un" } else { "" }, self.gateway);
            }
            let Some(record) = session.records.get(&id) else { return Ok(Some(false)) };
            let hold =
                if record.upkeep.drained == drained { hold(session, record) } else { Some(Hold::Contact) };
            let Some(hold) = hold else { return Ok(Some(true)) };
            lines.show(session, id, format!("waiting for {}", hold.describe(&session.roster)));
            lines.check_progress(self.timeout.0).map(|()| None)
        });
        watched.await
    }
}
