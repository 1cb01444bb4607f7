//! `x-covey.job`, which makes a service a template for jobs.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use covey_compose::Error;
use covey_shared::jobs::{Credentials, Parcel};
use covey_shared::names::{DeviceName, ServiceName};
use covey_shared::spec::{Access, Content, Opening, Service, Spec, Storage, Template, Terms};
use covey_shared::units::Bytes;
use serde_json::json;

use crate::model::Key;
use crate::service::Outline;

const KEYS: [&str; 10] = [
    "cloud",
    "devices",
    "grace",
    "max_input",
    "max_output",
    "queue",
    "queue_timeout",
    "rate",
    "retries",
    "timeout",
];
const GRACE: Duration = Duration::from_secs(60);
const LONGEST_QUEUE: u32 = 256;
const MOST_DEVICES: usize = 1000;
/// As process 1, most programs ignore the stop signal.
const STOP_SECONDS: u64 = 2;

/// Keys that a job cannot have, with what to do about each.
const REFUSED: [(&str, &str); 8] = [
    ("ports", "a job takes its input on standard input; use a service to listen"),
    ("container_name", "remove it: several jobs may run at once"),
    ("depends_on", "remove it: a job starts when it is asked for"),
    ("links", "use the service's own name"),
    ("volumes_from", "remove it: a job runs on any gateway"),
    ("restart", "use `x-covey.job.retries`"),
    ("scale", "use `x-covey.job.queue`"),
    ("tty", "remove it: a terminal would mix the job's two outputs"),
];

/// A template as far as the Compose file tells.
pub struct Sketch {
    template: Template,
    devices: Vec<DeviceName>,
    cloud: Option<bool>,
}

/// `None` for a service that is no template.
pub fn read(key: &Key, outline: &mut Outline) -> Result<Option<Sketch>, Error> {
    let job = key.at("x-covey").at("job");
    if job.peek().is_boolean() && !job.flag() || !job.is_set() {
        return Ok(None);
    }
    if !job.peek().is_boolean() {
        job.is_map_of(&KEYS, "{timeout: 30s, devices: [camera-1]}")?;
    }
    refuse_what_lasts(key, &outline.service)?;
    key.at("healthcheck").skip("a job is judged by its exit code");
    outline.config.insist("Healthcheck", json!({"Test": ["NONE"]}));
    if outline.config.get("StopTimeout").is_none() {
        outline.config.set("StopTimeout", STOP_SECONDS);
    }
    outline.service.spread = true;

    let names = job.at("devices");
    if names.is_set() && names.peek().as_array().is_none_or(|names| names.len() > MOST_DEVICES) {
        return Err(names
            .refuse("is not a list of names", format_args!("list up to {MOST_DEVICES}, as in [camera-1]")));
    }
    let devices =
        names.items().into_iter().map(|name| name.name(&name.parse::<String>("a name")?.unwrap_or_default()));
    let devices = devices.collect::<Result<Vec<_>, _>>()?;
    let usual = Opening::default();
    let opening = Opening {
        devices: BTreeMap::new(),
        max_input: size(&job.at("max_input"), Opening::LARGEST_PAYLOAD)?.unwrap_or(usual.max_input),
        rate: rate(&job.at("rate"))?.unwrap_or(usual.rate),
        queue: count(&job.at("queue"), 1, LONGEST_QUEUE)?.unwrap_or(usual.queue),
    };
    let terms = terms(&job, !devices.is_empty())?;
    let cloud = job.at("cloud").parse("true or false")?;
    let grace = job.at("grace").duration()?.unwrap_or(GRACE).min(Terms::LONGEST);
    Ok(Some(Sketch {
        template: Template { service: Service::default(), terms, opening, grace },
        devices,
        cloud,
    }))
}

fn terms(job: &Key, is_open: bool) -> Result<Terms, Error> {
    let usual = Terms::default();
    let largest = if is_open { Opening::LARGEST_PAYLOAD } else { Parcel::LARGEST };
    Ok(Terms {
        timeout: time(&job.at("timeout"))?.unwrap_or(usual.timeout),
        queue_timeout: time(&job.at("queue_timeout"))?.unwrap_or(usual.queue_timeout),
        retries: count(&job.at("retries"), 0, Terms::MOST_RETRIES)?.unwrap_or(usual.retries),
        max_output: size(&job.at("max_output"), largest)?.unwrap_or(usual.max_output.min(largest)),
        ..usual
    })
}

fn refuse_what_lasts(key: &Key, service: &Service) -> Result<(), Error> {
    const PROBLEM: &str = "cannot be set for a job";
    for (name, help) in REFUSED {
        if key.at(name).peek() != false {
            key.at(name).forbid(PROBLEM, help)?;
        }
    }
    for name in ["replicas", "mode", "restart_policy", "update_config", "rollback_config"] {
        key.at("deploy").at(name).forbid(PROBLEM, "remove it: each request runs one container, once")?;
    }
    for name in ["autoscale", "lock"] {
        key.at("x-covey").at(name).forbid(PROBLEM, "remove it")?;
    }
    let keeps_data = |(storage, access): &(Storage, Access)| match storage {
        Storage::Volume(_) => true,
        Storage::Shipped(_) => *access == Access::Write,
        Storage::Bind(_) => false,
    };
    if service.storage.iter().any(keeps_data) || !service.container.anonymous_volumes.is_empty() {
        let help =
            "a job runs on any gateway; use `tmpfs`, a path with :ro, or an absolute path and a constraint";
        return Err(key.at("volumes").refuse("would keep a job's data on one gateway", help));
    }
    Ok(())
}

/// What only the other services can tell.
pub fn check(
    key: &Key,
    services: &BTreeMap<ServiceName, Outline>,
    sketches: &BTreeMap<ServiceName, Sketch>,
) -> Result<(), Error> {
    for (name, Outline { service, .. }) in services {
        let key = key.at(name.as_str());
        if let Some(job) = service.depends_on.keys().find(|other| sketches.contains_key(other)) {
            let problem = format_args!("needs \"{job}\", which is a job template and runs only on request");
            return Err(key.refuse(problem, "remove the dependency"));
        }
        if sketches.contains_key(name) && !service.container.joins.is_empty() {
            return Err(key.refuse("is a job, and shares a namespace with a service", "give it its own"));
        }
    }
    Ok(())
}

impl Sketch {
    pub fn finish(mut self, mut service: Service, spec: &Spec, salt: &[u8; 32]) -> Template {
        // The engine makes the image's volumes, and removes them with the container.
        service.container.anonymous_volumes.clear();
        // Secrets leave the site only on request, and its services, paths and hardware are out of the cloud's reach.
        let is_local = service.container.files.iter().any(|file| matches!(file.content, Content::Secret(_)))
            || service.hardware
            || service.storage.iter().any(|(storage, _)| matches!(storage, Storage::Bind(_)))
            || spec.shares_a_network(&service);
        self.template.terms.cloud = self.cloud.unwrap_or(!is_local);
        let pass = |device: DeviceName| (device.clone(), Credentials::derive(salt, &device).pass);
        self.template.opening.devices = self.devices.into_iter().map(pass).collect();
        Template { service, ..self.template }
    }
}

fn time(key: &Key) -> Result<Option<Duration>, Error> {
    match key.duration()? {
        Some(time) if time.is_zero() || time > Terms::LONGEST => {
            Err(key.unexpected("a time above zero, up to 30d"))
        }
        time => Ok(time),
    }
}

fn count(key: &Key, least: u32, most: u32) -> Result<Option<u32>, Error> {
    let expected = format!("a whole number from {least} to {most}");
    match key.parse(&expected)? {
        Some(count) if !(least..=most).contains(&count) => Err(key.unexpected(&expected)),
        count => Ok(count),
    }
}

fn size(key: &Key, largest: Bytes) -> Result<Option<Bytes>, Error> {
    let expected = format!("a size such as 64KiB, up to {largest}");
    match key.parse::<ByteSize>(&expected)? {
        Some(size) if size.0 > largest.0 => Err(key.unexpected(&expected)),
        size => Ok(size.map(|size| Bytes(size.0))),
    }
}

fn rate(key: &Key) -> Result<Option<(u32, Duration)>, Error> {
    const EXPECTED: &str = "a rate such as 5/s, 60/m or 100/h, of 1 to 10000";
    let Some(text) = key.parse::<String>(EXPECTED)? else { return Ok(None) };
    let rate = text.split_once('/').and_then(|(count, unit)| {
        let count = count.trim().parse().ok().filter(|count| (1..=10_000).contains(count))?;
        Some((count, humantime::parse_duration(&format!("1{}", unit.trim())).ok()?))
    });
    let rate = rate.filter(|(_, period)| [1, 60, 3600, 86_400].map(Duration::from_secs).contains(period));
    rate.map(Some).ok_or_else(|| key.unexpected(EXPECTED))
}
