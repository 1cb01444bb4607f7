//! `x-covey.autoscale`.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use covey_compose::Error;
use covey_shared::scale::Bounds;
use covey_shared::scale::site::Autoscale;
use covey_shared::spec::{Class, Scale};
use covey_shared::units::Millicores;
use serde_json::json;

use super::Outline;
use super::deploy::MOST_REPLICAS;
use super::resources::{cpu_limit, millicores};
use crate::model::Key;

const KEYS: [&str; 5] = ["replicas", "cpus", "latency", "interval", "mode"];
const INTERVAL: Duration = Duration::from_secs(15);
const INTERVALS: RangeInclusive<Duration> = Duration::from_secs(3)..=Duration::from_secs(300);
/// The least is the engine's.
const CPUS: RangeInclusive<f32> = 0.01..=1024.0;

pub fn read(service_key: &Key, each: bool, outline: &mut Outline) -> Result<(), Error> {
    let key = service_key.at("x-covey").at("autoscale");
    if !key.is_set() {
        return Ok(());
    }
    key.is_map_of(&KEYS, "{replicas: {min: 1, max: 4}, latency: 200ms}")?;
    let service = &mut outline.service;
    let (Scale::Replicas(count), false) = (service.scale, each) else {
        let help = "remove it, or run the service without `mode: global` and --each";
        return Err(key.refuse("sizes a service for the whole site, and this one runs on each gateway", help));
    };
    if service.class == Class::Elastic {
        return Err(key.refuse("needs CPU that an elastic pod cannot count on", "remove `class: elastic`"));
    }
    for name in ["cpu_quota", "cpu_period"] {
        service_key.at(name).forbid("clashes with the limit that `x-covey.autoscale` sets", "use `cpus`")?;
    }
    let replicas = range(&key.at("replicas"), 1..=MOST_REPLICAS, 1)?;
    let cpus = range(&key.at("cpus"), CPUS, 0.1)?.map(|(min, max)| (millicores(min), millicores(max)));
    if replicas.is_none() && cpus.is_none() {
        return Err(key.refuse("has nothing to scale", "give it `replicas` or `cpus`, each with a `max`"));
    }
    let (min_replicas, max_replicas) = replicas.unwrap_or((count, count));
    let is_stated = service_key.at("scale").is_set() || service_key.at("deploy").at("replicas").is_set();
    if count == 0 || (is_stated && !(min_replicas..=max_replicas).contains(&count)) {
        let problem = format_args!("does not allow the {count} replicas that the service starts with");
        return Err(key.refuse(problem, "change or remove `deploy.replicas`"));
    }
    let limit = cpu_limit(service_key)?.map(millicores);
    let (min_cpu, max_cpu) = cpus.or(limit.zip(limit)).unwrap_or((Millicores(1000), Millicores(1000)));
    let recommend = key.at("mode").choice(&[("auto", false), ("recommend", true)])?.unwrap_or(false);
    if limit.is_some_and(|limit| limit < max_cpu) && !recommend {
        let help = "remove the service's own limit, or raise it to `max`";
        return Err(key.at("cpus").refuse("goes above the service's CPU limit", help));
    }
    if cpus.is_none() && limit.is_none() && !recommend {
        key.note(
            "each autoscaled replica is limited to one core; `autoscale.cpus` or a CPU limit changes that",
        );
    }

    let latency = key.at("latency").duration()?;
    if latency.is_some_and(|latency| latency < Duration::from_millis(1)) {
        return Err(key.at("latency").unexpected("at least 1ms"));
    }
    if latency.is_some() && !service.ports.iter().any(|port| port.http) {
        let help = "give its port `app_protocol: http`, or remove `latency` to scale on CPU use alone";
        return Err(key.at("latency").refuse("cannot be measured, since the service has no HTTP port", help));
    }
    let interval = key.at("interval").duration()?.unwrap_or(INTERVAL);
    if !INTERVALS.contains(&interval) {
        return Err(key.at("interval").unexpected("a duration from 3s to 5m"));
    }
    if !recommend {
        service.scale = Scale::Replicas(count.max(min_replicas));
        // The engine cannot take a limit away again, so the container is replaced when this goes.
        let mut labels = outline.config.get("Labels").cloned().unwrap_or_default();
        labels["covey.autoscaled"] = json!("true");
        outline.config.set("Labels", labels);
    }
    let bounds = Bounds { min_replicas, max_replicas, min_cpu, max_cpu, latency };
    service.autoscale = Some(Autoscale { bounds, interval, recommend });
    Ok(())
}

fn range<T>(key: &Key, allowed: RangeInclusive<T>, usual_min: T) -> Result<Option<(T, T)>, Error>
where
    T: std::str::FromStr + PartialOrd + Display + Copy,
{
    if !key.is_set() {
        return Ok(None);
    }
    key.is_map_of(&["min", "max"], "{min: 1, max: 4}")?;
    let expected = format!("a number from {} to {}", allowed.start(), allowed.end());
    let [min, max] = ["min", "max"].map(|end| match key.at(end).parse::<T>(&expected)? {
        Some(value) if !allowed.contains(&value) => Err(key.at(end).unexpected(&expected)),
        value => Ok(value),
    });
    let max = max?.ok_or_else(|| key.refuse("has no `max`", "say how far it may grow"))?;
    match min? {
        Some(min) if min > max => Err(key.refuse("has a `min` above its `max`", "swap them")),
        min => Ok(Some((min.unwrap_or(if usual_min < max { usual_min } else { max }), max))),
    }
}
