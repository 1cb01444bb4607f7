//! What a service needs of the others: their start, their namespaces, their volumes.

use std::collections::BTreeMap;

use covey_compose::Error;
use covey_shared::names::ServiceName;
use covey_shared::spec::{Access, Condition, Dependency, Join, Restart, Scale};

use super::{Outline, health, networks};
use crate::model::Key;

const CONDITIONS: &[(&str, Condition)] = &[
    ("service_started", Condition::Started),
    ("service_healthy", Condition::Healthy),
    ("service_completed_successfully", Condition::Completed),
];

pub fn read(key: &Key, Outline { host, service, .. }: &mut Outline) -> Result<(), Error> {
    for (name, key) in key.at("depends_on").entries() {
        let condition = key.at("condition").choice(CONDITIONS)?.unwrap_or(Condition::Started);
        let dependency =
            Dependency { condition, restart: key.at("restart").flag(), required: key.at("required").flag() };
        service.depends_on.insert(key.name(name)?, dependency);
    }

    let joins = &mut service.container.joins;
    for (name, field, join) in [
        ("network_mode", "NetworkMode", Join::Network),
        ("pid", "PidMode", Join::Pid),
        ("ipc", "IpcMode", Join::Ipc),
    ] {
        let Some(mode) = key.at(name).text() else { continue };
        match mode.strip_prefix("service:") {
            Some(other) => joins.push((join, key.at(name).name(other)?)),
            None => _ = host.set(field, mode),
        }
    }
    let mut outside = Vec::new();
    for item in key.at("volumes_from").items() {
        let text = item.text().unwrap_or_default();
        if let Some(container) = text.strip_prefix("container:") {
            outside.push(container);
            continue;
        }
        let (other, access) = match text.split_once(':').unwrap_or((text, "rw")) {
            (other, "ro") => (other, Access::Read),
            (other, "rw") => (other, Access::Write),
            _ => return Err(item.unexpected("SERVICE[:ro] or container:NAME[:ro]")),
        };
        joins.push((Join::Volumes(access), item.name(other)?));
    }
    host.set("VolumesFrom", outside);

    // A namespace dies with its owner, so whoever shares it must be replaced too, whatever `depends_on` says.
    for (join, other) in joins {
        let implied = Dependency { condition: Condition::Started, restart: false, required: true };
        let dependency = service.depends_on.entry(other.clone()).or_insert(implied);
        dependency.required = true;
        dependency.restart |= !matches!(join, Join::Volumes(_));
    }
    Ok(())
}

/// Checks each dependency against the service that it names.
pub fn connect(key: &Key, services: &mut BTreeMap<ServiceName, Outline>) -> Result<(), Error> {
    let offers: BTreeMap<_, _> =
        services.iter().map(|(name, other)| (name.clone(), Offer::of(other))).collect();
    for (name, outline) in services.iter_mut() {
        for (other, dependency) in std::mem::take(&mut outline.service.depends_on) {
            let key = key.at(name.as_str()).at("depends_on").at(other.as_str());
            let offer = offers.get(&other).filter(|offer| offer.runs);
            if let Some(dependency) = settle(&key, &other, dependency, offer, outline)? {
                outline.service.depends_on.insert(other, dependency);
            }
        }
    }
    for link in key.entries().into_values().flat_map(|key| key.at("links").items()) {
        let (name, alias) = networks::split_link(link.text().unwrap_or_default());
        if let Some(linked) = services.get_mut(&link.name(name)?).filter(|_| alias != name) {
            linked.service.aliases.insert(alias.into());
        }
    }
    Ok(())
}

/// What can be awaited of a service.
struct Offer {
    runs: bool,
    ends: bool,
    /// `None` if its image decides.
    is_checked: Option<bool>,
}

impl Offer {
    fn of(Outline { service, config, .. }: &Outline) -> Self {
        Self {
            runs: service.scale != Scale::Replicas(0),
            ends: service.restart != Restart::Always,
            is_checked: config.get("Healthcheck").and_then(health::runs),
        }
    }
}

fn settle(
    key: &Key,
    other: &ServiceName,
    dependency: Dependency,
    offer: Option<&Offer>,
    outline: &mut Outline,
) -> Result<Option<Dependency>, Error> {
    let Some(offer) = offer else {
        let is_joined = outline.service.container.joins.iter().any(|(_, joined)| joined == other);
        if is_joined && outline.service.scale != Scale::Replicas(0) {
            return Err(key.refuse("has no container to share with", format_args!("run \"{other}\" too")));
        }
        key.note(format_args!("the dependency on \"{other}\" is skipped: that service does not run"));
        return Ok(None);
    };
    let unchecked = || {
        let help = format_args!("give \"{other}\" a `healthcheck`, or wait for `service_started`");
        key.refuse("waits for the health of a service that has no health check", help)
    };
    match (dependency.condition, offer.is_checked) {
        (Condition::Healthy, None) => outline.image_checks.push((other.clone(), unchecked())),
        (Condition::Healthy, Some(false)) if dependency.required => return Err(unchecked()),
        (Condition::Healthy, Some(false)) => {
            return Ok(Some(Dependency { condition: Condition::Started, ..dependency }));
        }
        (Condition::Completed, _) if !offer.ends => {
            let help = format_args!("give \"{other}\" `restart: on-failure`, or no `restart`");
            return Err(key.refuse("waits for the end of a service that is always restarted", help));
        }
        _ => {}
    }
    Ok(Some(dependency))
}
