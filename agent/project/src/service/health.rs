//! The `healthcheck` key.

use std::time::Duration;

use covey_compose::Error;
use serde_json::Value;

use super::Outline;
use crate::body::Body;
use crate::model::Key;

const PERIODS: [(&str, &str); 4] = [
    ("interval", "Interval"),
    ("timeout", "Timeout"),
    ("start_period", "StartPeriod"),
    ("start_interval", "StartInterval"),
];

pub fn read(key: &Key, outline: &mut Outline) -> Result<(), Error> {
    let mut check = Body::copied(key, &[("test", "Test")]);
    if key.at("disable").flag() {
        check.set("Test", vec!["NONE"]);
    }
    check.set("Retries", key.at("retries").count()?);
    for (name, field) in PERIODS {
        let Some(period) = key.at(name).duration()?.filter(|period| !period.is_zero()) else { continue };
        let nanos = i64::try_from(period.as_nanos()).ok().filter(|_| period >= Duration::from_millis(1));
        check.set(field, nanos.ok_or_else(|| key.at(name).unexpected("a duration of at least 1ms"))?);
    }
    if !key.at("start_period").is_set() {
        key.at("start_interval").forbid("has no effect without `start_period`", "add `start_period`")?;
    }
    outline.config.set("Healthcheck", check);
    Ok(())
}

/// Whether the engine's form of a health check runs anything. `None` leaves it to the image.
pub fn runs(check: &Value) -> Option<bool> {
    check["Test"][0].as_str().map(|kind| kind != "NONE")
}
