//! Feeds the core its measurements, and the state of the maintenance windows.

use std::sync::Arc;
use std::time::Duration;

use covey_shared::gateway::Input;
use covey_shared::images::Month;
use covey_shared::rollout::{Openings, Window};
use covey_shared::scale::site::Served;

use super::{Drivers, Signal};
use crate::resources::{Cgroups, Host, Reports};
use crate::settings::{Settings, Text};

const PERIOD: Duration = Duration::from_secs(2);
/// An earlier date is that of a gateway that has no clock of its own and has not been told the time.
const FIRST_YEAR: i16 = 2026;

pub async fn run(drivers: Arc<Drivers>, host: Host) {
    let mut sensors = (host, Cgroups::default(), Reports::default());
    loop {
        let processes = drivers.processes.borrow().clone();
        let sample = move || {
            let usage = Input::Usage { host: sensors.0.sample(), containers: sensors.1.sample(&processes) };
            (usage, Input::AppReports(sensors.2.sample(&processes)), sensors)
        };
        let Ok((usage, reports, used)) = tokio::task::spawn_blocking(sample).await else { return };
        sensors = used;
        let totals = drivers.proxy.stats().into_iter();
        let totals = totals.map(|(route, it)| (route, Served { requests: it.requests, latency: it.latency }));
        let inputs = vec![usage, reports, Input::Served(totals.collect()), calendar(&drivers.settings)];
        drivers.signals.send(Signal::Inputs(inputs)).await.ok();
        let has_guests = !drivers.guests.caps.borrow().is_empty();
        tokio::time::sleep(if has_guests { PERIOD / 2 } else { PERIOD }).await;
    }
}

pub fn calendar(settings: &Settings) -> Input {
    let now = Some(jiff::ZonedDateTime::now()).filter(|now| now.year() >= FIRST_YEAR);
    let moment = now.as_ref().map(|now| {
        (now.weekday().to_monday_zero_offset() as u32, now.hour() as u32 * 60 + now.minute() as u32)
    });
    let is_open = |window: &Option<Text<Window>>| {
        window
            .as_ref()
            .is_none_or(|window| moment.is_some_and(|(weekday, minute)| window.contains(weekday, minute)))
    };
    let openings =
        Openings { download: is_open(&settings.download_window), switch: is_open(&settings.switch_window) };
    Input::Calendar(openings, now.map(|now| Month(now.year() as u32 * 12 + now.month() as u32)))
}
