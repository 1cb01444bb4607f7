//! `covey upgrade`: signs the route, and watches the gateways walk it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use covey_shared::trust::GatewayId;
use covey_shared::upkeep::{Drain, Orders, Stage, Upgrade};
use humantime::format_duration;
use rand::Rng;

use super::orders::Lines;
use super::preview::{Forecast, listed};
use super::view::{self, Course, Place};
use crate::cli::{note, print, printable, report};
use crate::operator::Session;
use crate::run::upkeep::Span;

const GRACE: Duration = Duration::from_secs(5 * 60);
const PATIENCE: Duration = Duration::from_secs(15 * 60);
/// On top of the patience, so that the gateways' own verdict comes first where there is one.
const SILENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Command {
    /// The gateways, in order [default: all that have a hook]
    #[arg(value_name = "GATEWAY", conflicts_with_all = ["resume", "cancel"])]
    gateways: Vec<String>,
    /// Print the order and what would be interrupted, and change nothing
    #[arg(long, conflicts_with_all = ["resume", "cancel"])]
    dry_run: bool,
    /// Leave this gateway out, and go on although it is away; can be repeated
    #[arg(long, value_name = "GATEWAY")]
    skip: Vec<String>,
    /// Go on with the last upgrade, and try again where it failed
    #[arg(long)]
    resume: bool,
    /// Begin no further gateway; a hook that runs is seen through
    #[arg(long, conflicts_with_all = ["resume", "skip", "now", "grace", "patience"])]
    cancel: bool,
    /// Wait for no maintenance window or application's lock
    #[arg(long)]
    now: bool,
    /// How long running jobs get to finish on each gateway [default: 5m]
    #[arg(long, value_name = "TIME")]
    grace: Option<humantime::Duration>,
    /// How long a gateway gets to hand over a replica, to come back, and to be healthy [default: 15m]
    #[arg(long, value_name = "TIME")]
    patience: Option<Span>,
    /// Return once the site has heard of it; the gateways carry on by themselves either way
    #[arg(long, short)]
    detach: bool,
}

impl Command {
    pub async fn run(self, session: &mut Session) -> Result<()> {
        if self.cancel {
            return cancel(session).await;
        }
        let skipped = self.skip.iter().map(|name| session.gateway_named(name)).collect::<Result<_>>()?;
        if self.resume {
            self.resume(session, skipped).await?;
        } else {
            let (upgrade, text) = self.plan(session, skipped)?;
            if self.dry_run {
                return print(text);
            }
            report(text);
            session.order(|orders| orders.set_upgrade(Some(upgrade))).await?;
        }
        if self.detach {
            return print("The gateways carry on by themselves; `covey status` shows how far they are");
        }
        let id = Course::of(session).map(|course| course.upgrade.id);
        print(session.watch(|session, lines| look(session, id, lines)).await?)
    }

    /// The upgrade, and what to tell the operator before it begins.
    fn plan(&self, session: &mut Session, skipped: BTreeSet<GatewayId>) -> Result<(Upgrade, String)> {
        if let Some(course) = Course::of(session).filter(|course| course.current.is_some()) {
            bail!(
                "an upgrade {}\n  help: go on with `covey upgrade --resume`, or end it with `covey upgrade --cancel`",
                course.halt.map_or("is under way".into(), |halt| {
                    format!("has halted: {}", printable(&halt.describe(&session.roster)))
                })
            );
        }
        let (absent, mut remarks) = (absent(session, &skipped)?, Vec::new());
        let (mut stops, hookless): (Vec<_>, Vec<_>) = self
            .candidates(session)?
            .into_iter()
            .filter(|id| !skipped.contains(id))
            .filter_map(|id| Some((session.records.get(&id)?, Forecast::of(session, id, &BTreeSet::new()))))
            .partition(|(record, _)| record.upkeep.has_hook);
        let mut hookless: Vec<_> =
            hookless.iter().map(|(record, _)| record.member.name.to_string()).collect();
        hookless.sort();
        let (hookless, help) = (
            hookless.join(", "),
            "set `hook` under `[upgrade]` in a gateway's settings, and restart its agent",
        );
        if !hookless.is_empty() {
            ensure!(
                self.gateways.is_empty() && !stops.is_empty(),
                "there is no upgrade hook on {hookless}\n  help: {help}"
            );
            remarks.push(format!("Left out, with no hook: {hookless}"));
        }
        ensure!(!stops.is_empty(), "no gateway is left to upgrade");
        if self.gateways.is_empty() {
            // A bad hook should meet the gateway that the site misses least.
            stops.sort_by_key(|(record, forecast)| {
                (record.upkeep.hosted, forecast.stays.len(), &record.member.name)
            });
        }
        let brokers = session.home.site.charter.brokers.len();
        let sole_broker =
            stops.iter().map(|(it, _)| it).find(|it| it.upkeep.hosted as usize >= brokers).map(|it| it.id());
        let mut parts =
            vec![format!("Upgrading site {}, one gateway at a time:", session.home.site.charter.name)];
        for (number, (record, forecast)) in (1..).zip(&stops) {
            let broker = (sole_broker == Some(record.id())).then(|| {
                "the site's only broker is interrupted: meanwhile containers keep running, and nothing fails over".into()
            });
            let lines = forecast.lines("is interrupted").into_iter().chain(broker);
            parts.push(listed(format!("{number}. {}", record.member.name), lines));
        }
        let names =
            |ids: &BTreeSet<_>| ids.iter().map(|id| session.roster.name(id)).collect::<Vec<_>>().join(", ");
        remarks.extend((!skipped.is_empty()).then(|| format!("Left out, as asked: {}", names(&skipped))));
        let route = stops.iter().map(|(record, _)| record.id()).collect();
        let upgrade = Upgrade {
            id: session.rng.next_u64(),
            route,
            skipped,
            absent,
            sole_broker,
            grace: GRACE,
            patience: PATIENCE,
            urgent: false,
        };
        Ok((self.adjust(upgrade), [parts, remarks].concat().join("\n")))
    }

    fn candidates(&self, session: &Session) -> Result<Vec<GatewayId>> {
        let mut named = Vec::new();
        for name in &self.gateways {
            let id = session.gateway_named(name)?;
            ensure!(!named.contains(&id), "{name} is named twice");
            ensure!(
                session.records.get(&id).is_some_and(|it| it.engine_up),
                "{name} is away or has no engine, so it cannot be upgraded"
            );
            named.push(id);
        }
        Ok(if named.is_empty() {
            session.gateways().iter().map(|record| record.id()).collect()
        } else {
            named
        })
    }

    fn adjust(&self, upgrade: Upgrade) -> Upgrade {
        Upgrade {
            grace: self.grace.map_or(upgrade.grace, Into::into),
            patience: self.patience.map_or(upgrade.patience, |patience| patience.0),
            urgent: upgrade.urgent || self.now,
            ..upgrade
        }
    }

    async fn resume(&self, session: &mut Session, mut skipped: BTreeSet<GatewayId>) -> Result<()> {
        let course = Course::of(session)
            .context("there is no upgrade to resume\n  help: begin one with `covey upgrade`")?;
        if course.current.is_none() {
            return Ok(());
        }
        let before = course.upgrade;
        let excused = skipped.iter().chain(&before.absent).copied().collect();
        // One that is in its turn may be rebooting, and the gateways wait for it in any case.
        let absent = match course.halt.is_some() || !skipped.is_empty() {
            true => absent(session, &excused)?,
            false => before.absent.clone(),
        };
        let failed = failed(session, Some(&skipped));
        skipped.retain(|id| !course.places.contains(&(*id, Place::Upgraded)));
        skipped.extend(&before.skipped);
        let upgrade = self.adjust(Upgrade { skipped, absent, ..before.clone() });
        if upgrade != *before || course.halt.is_some() {
            conclude(session, Some(upgrade), failed).await?;
        }
        Ok(())
    }
}

/// The gateways that are down. The operator must have named each, or two would be down without anybody's leave.
fn absent(session: &Session, excused: &BTreeSet<GatewayId>) -> Result<BTreeSet<GatewayId>> {
    let up: Vec<_> = session.records.values().filter(|record| record.engine_up).collect();
    let down: BTreeSet<_> = session.roster.ids().filter(|id| up.iter().all(|it| it.id() != *id)).collect();
    let is_on_site = |id: &&GatewayId| session.roster.get(id).is_some_and(|member| !member.cloud);
    let mut missed: Vec<_> =
        down.difference(excused).filter(is_on_site).map(|id| session.roster.name(id)).collect();
    // A gateway that was flashed again leaves its old key behind.
    missed.retain(|name| up.iter().all(|it| it.member.name.as_str() != name));
    ensure!(
        missed.is_empty(),
        "an upgrade takes down one gateway at a time, and these are away or have no engine: {}\n  help: bring them back, or go on without them with --skip {}",
        missed.join(", "),
        missed.join(" --skip ")
    );
    Ok(down)
}

/// The gateways that have failed in the upgrade, or those of them that are `among`.
fn failed(session: &Session, among: Option<&BTreeSet<GatewayId>>) -> BTreeSet<GatewayId> {
    let own = session.records.values().filter(|it| it.upkeep.stage == Some(Stage::Failed)).map(|it| it.id());
    let blamed = Course::of(session)
        .and_then(|course| course.current.filter(|id| course.halt.is_some_and(|it| it.gateway == *id)));
    own.chain(blamed).filter(|id| among.is_none_or(|among| among.contains(id))).collect()
}

/// Nobody has seen a failed gateway healthy since its hook, so it stays drained.
async fn conclude(
    session: &mut Session,
    upgrade: Option<Upgrade>,
    failed: BTreeSet<GatewayId>,
) -> Result<()> {
    let change = |orders: &mut Orders| {
        orders.set_upgrade(upgrade);
        orders.drained.extend(failed.iter().map(|id| (*id, Drain::default())));
    };
    session.order(change).await?;
    for name in failed.iter().map(|id| session.roster.name(id)) {
        note(format_args!("{name} stays drained; `covey undrain {name}` puts it back to work"));
    }
    Ok(())
}

async fn cancel(session: &mut Session) -> Result<()> {
    let Some(course) = Course::of(session).filter(|course| course.current.is_some()) else {
        return print("No upgrade is under way");
    };
    let upgraded = course.names(session, Place::Upgraded);
    conclude(session, None, failed(session, None)).await?;
    for record in session.records.values().filter(|record| record.upkeep.is_down()) {
        note(format_args!("{} has begun its hook, and sees its turn through", record.member.name));
    }
    let upgraded = if upgraded.is_empty() { "none".into() } else { upgraded.join(", ") };
    print(format_args!("The upgrade is cancelled; upgraded before that: {upgraded}"))
}

/// Shows the upgrade `id`, and gives the last word once it has finished.
fn look(session: &Session, id: Option<u64>, lines: &mut Lines) -> Result<Option<String>> {
    let course = Course::of(session).filter(|course| Some(course.upgrade.id) == id);
    let course = course.context("another command has cancelled the upgrade")?;
    for (gateway, _) in course.places.iter().filter(|(_, place)| *place == Place::Upgraded) {
        if lines.has_shown(*gateway) {
            lines.show(session, *gateway, "upgraded".into());
        }
    }
    let Some(current) = course.current else {
        let (upgraded, skipped) =
            (course.names(session, Place::Upgraded), course.names(session, Place::Skipped));
        let list =
            |verb, names: Vec<String>| (!names.is_empty()).then(|| format!("; {verb} {}", names.join(", ")));
        let lists = list("upgraded", upgraded).into_iter().chain(list("skipped", skipped));
        return Ok(Some(format!("The upgrade has finished{}", lists.collect::<String>())));
    };
    if let Some(halt) = course.halt {
        let name = session.roster.name(&halt.gateway);
        bail!(
            "the upgrade has halted: {}\n  help: try again with `covey upgrade --resume`, go on with `--resume --skip {name}`, or `--cancel`",
            printable(&halt.describe(&session.roster))
        );
    }
    lines.show(session, current, view::activity(session, current));
    ensure!(
        lines.silence() < course.upgrade.patience.saturating_add(SILENCE),
        "no gateway has answered for {}, in the turn of {}\n  help: check that gateway and the network, then `covey upgrade --resume`",
        format_duration(course.upgrade.patience),
        session.roster.name(&current)
    );
    Ok(None)
}
