//! Reads the site's orders, delivers new ones, and shows what comes of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use covey_shared::trust::{GatewayId, Signed};
use covey_shared::upkeep::{self, Orders, OrdersId};
use covey_shared::wire::Message;
use tokio::time::Instant;

use crate::cli::{printable, report};
use crate::operator::Session;

const TICK: Duration = Duration::from_millis(250);
const ASK_AGAIN: Duration = Duration::from_secs(2);
const DELIVERY: Duration = Duration::from_secs(30);
/// Repairs what was missed. It grows while nothing changes, as when a window is awaited.
const SURVEY_AGAIN: std::ops::Range<Duration> = Duration::from_secs(10)..Duration::from_secs(120);

/// A line for each gateway, printed when it changes.
pub struct Lines {
    shown: BTreeMap<GatewayId, String>,
    changed: Instant,
    /// When a gateway last answered a survey.
    answered: Instant,
}

impl Lines {
    pub fn show(&mut self, session: &Session, gateway: GatewayId, line: String) {
        if self.shown.get(&gateway) != Some(&line) {
            report(format_args!("{}: {}", session.roster.name(&gateway), printable(&line)));
            self.shown.insert(gateway, line);
            self.changed = Instant::now();
        }
    }

    pub fn has_shown(&self, gateway: GatewayId) -> bool {
        self.shown.contains_key(&gateway)
    }

    pub fn check_progress(&self, timeout: Duration) -> Result<()> {
        ensure!(
            self.changed.elapsed() < timeout,
            "nothing has changed for {}, so this command gives up; the site carries on\n  help: follow it with `covey status`",
            humantime::format_duration(timeout)
        );
        Ok(())
    }

    /// For how long no gateway has answered.
    pub fn silence(&self) -> Duration {
        self.answered.elapsed().saturating_sub(self.pause())
    }

    fn pause(&self) -> Duration {
        (self.changed.elapsed() / 4).clamp(SURVEY_AGAIN.start, SURVEY_AGAIN.end)
    }
}

impl Session {
    pub(super) fn orders_id(&self) -> Option<OrdersId> {
        self.orders.as_ref().map(Signed::<Orders>::id)
    }

    fn holders_of_newer_orders(&self) -> impl Iterator<Item = GatewayId> {
        self.records
            .values()
            .filter(|record| record.upkeep.orders > self.orders_id())
            .map(|record| record.id())
    }

    fn ask_for_orders(&self) {
        for holder in self.holders_of_newer_orders().take(2) {
            self.send_to(holder, &Message::Upkeep(upkeep::Message::WantOrders));
        }
    }

    /// Gets the latest orders that the surveyed gateways hold.
    pub(in crate::cli) async fn read_orders(&mut self) -> Result<()> {
        let (start, lags) = (Instant::now(), |this: &Self| this.holders_of_newer_orders().next().is_some());
        while lags(self) {
            if start.elapsed() > DELIVERY {
                bail!(
                    "the gateways did not send their drains and upgrades in a form that this covey can read\n  help: try again, with the gateways' version of covey"
                );
            }
            self.ask_for_orders();
            let again = Instant::now() + ASK_AGAIN;
            while lags(self) && self.listen(again).await {}
        }
        Ok(())
    }

    /// Signs the next orders, and returns once the live gateways have them, or at least one does and the rest are slow.
    pub(super) async fn order(&mut self, change: impl FnOnce(&mut Orders)) -> Result<()> {
        let mut orders = Orders::after(self.orders.as_deref(), &self.home.site);
        change(&mut orders);
        let signed = Signed::new(&orders, &self.home.identity)?;
        let (id, start) = (Some(signed.id()), Instant::now());
        let message = Message::Upkeep(upkeep::Message::Orders(signed.unchecked().clone()));
        self.orders = Some(signed);
        let holders = |this: &Self| this.records.values().filter(|record| record.upkeep.orders >= id).count();
        while holders(self) == 0 {
            ensure!(
                start.elapsed() < DELIVERY,
                "not delivered: no gateway has confirmed it\n  help: see what the site has with `covey status`, and try again"
            );
            self.send(&message);
            let again = Instant::now() + ASK_AGAIN;
            while holders(self) < self.records.len() && self.listen(again).await {}
        }
        self.read_orders().await?;
        self.put_away();
        ensure!(
            self.orders_id() == id,
            "another operator changed the drains or the upgrade at the same time\n  help: look at `covey status`, and try again"
        );
        Ok(())
    }

    /// Keeps up with the site until `look` gives an outcome.
    pub(super) async fn watch<T>(
        &mut self,
        mut look: impl FnMut(&Self, &mut Lines) -> Result<Option<T>>,
    ) -> Result<T> {
        let start = Instant::now();
        let mut lines = Lines { shown: BTreeMap::new(), changed: start, answered: start };
        let (mut surveyed, mut asked) = (start, start);
        loop {
            let tick = Instant::now() + TICK;
            while Instant::now() < tick && self.listen(tick).await {}
            if let Some(outcome) = look(self, &mut lines).transpose() {
                self.put_away();
                return outcome;
            }
            if !std::mem::take(&mut self.reports).is_empty() {
                lines.answered = Instant::now();
            }
            if surveyed.elapsed() >= lines.pause() {
                self.ask_for_reports(&BTreeSet::new());
                surveyed = Instant::now();
            }
            if asked.elapsed() >= ASK_AGAIN {
                self.ask_for_orders();
                let projects: BTreeSet<_> =
                    self.records.values().flat_map(|it| it.projects.keys()).cloned().collect();
                projects.iter().for_each(|project| _ = self.catch_up(project));
                asked = Instant::now();
            }
        }
    }
}
