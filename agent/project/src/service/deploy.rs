//! How many replicas run, where, in which role, and how they are updated.

use std::collections::BTreeMap;

use covey_compose::Error;
use covey_shared::spec::{Attribute, Class, Constraint, FailureAction, Order, Scale, Service, Update};

use crate::model::Key;

pub const MOST_REPLICAS: u32 = 1000;

pub fn read(key: &Key, service: &mut Service) -> Result<(), Error> {
    let deploy = key.at("deploy");
    deploy.at("labels").skip("they label a Swarm service; `labels` go on the container");
    deploy.at("endpoint_mode").skip("covey resolves service names by itself");
    service.update = update(&deploy.at("update_config"))?;
    service.rollback = update(&deploy.at("rollback_config"))?;

    let scale = scale(key)?;
    let is_placed = placement(&deploy.at("placement"), service)?;
    let role = key.at("x-covey");
    role.is_map_of(&["autoscale", "class", "duration", "job", "lock", "patch"], "{class: elastic}")?;
    let class = role.at("class").choice(&[("rigid", Class::Rigid), ("elastic", Class::Elastic)])?;
    service.duration = role.at("duration").duration()?;
    service.lock = role.at("lock").parse("true or false")?.unwrap_or(false);

    service.spread =
        scale.is_some() || is_placed || class.is_some() || service.update.order == Some(Order::StartFirst);
    service.scale = scale.unwrap_or_default();
    service.class = class.unwrap_or_default();
    Ok(())
}

fn scale(key: &Key) -> Result<Option<Scale>, Error> {
    let mut replicas = None;
    for key in [key.at("scale"), key.at("deploy").at("replicas")] {
        match key.count()? {
            Some(count) if count > MOST_REPLICAS => {
                return Err(key.unexpected(&format!("at most {MOST_REPLICAS}")));
            }
            Some(count) => replicas = Some((count, key)),
            None => {}
        }
    }
    let mode =
        key.at("deploy").at("mode").one_of(&["replicated", "global", "replicated-job", "global-job"])?;
    if mode.is_some_and(|mode| mode.ends_with("-job")) {
        key.note(
            "a job mode runs as a service, which stays down after success unless `restart` says otherwise",
        );
    }
    match (mode, replicas) {
        (Some("global" | "global-job"), None | Some((1, _))) => Ok(Some(Scale::Global)),
        (Some("global" | "global-job"), Some((_, key))) => {
            Err(key.refuse("contradicts `mode: global`, which runs one per gateway", "remove one of them"))
        }
        (_, Some((count, _))) => Ok(Some(Scale::Replicas(count))),
        (mode, None) => Ok(mode.map(|_| Scale::default())),
    }
}

/// Returns whether the file says anything about placement.
fn placement(key: &Key, service: &mut Service) -> Result<bool, Error> {
    let mut sorted = BTreeMap::new();
    for item in key.at("constraints").items() {
        sorted.extend(constraint(&item)?.map(|constraint| (constraint.to_string(), constraint)));
    }
    service.constraints = sorted.into_values().collect();
    service.max_per_gateway = key.at("max_replicas_per_node").count()?;
    key.at("preferences").skip("covey spreads replicas over gateways by itself");
    Ok(key.names().any(|name| !name.starts_with("x-")))
}

/// `None` is a constraint that every gateway meets.
fn constraint(key: &Key) -> Result<Option<Constraint>, Error> {
    let text = key.text().unwrap_or_default();
    let parts = [("==", true), ("!=", false)].into_iter().find_map(|(operator, equal)| {
        text.split_once(operator).map(|(name, value)| (name.trim(), equal, value.trim()))
    });
    let parts = parts.filter(|(_, _, value)| !value.is_empty() && !value.starts_with('='));
    let (name, equal, mut value) = parts.ok_or_else(|| key.unexpected("NAME == VALUE or NAME != VALUE"))?;
    let attribute = match name.to_ascii_lowercase().as_str() {
        "node.hostname" => Attribute::Name,
        "node.platform.arch" => {
            value = architecture(value).ok_or_else(|| key.unexpected("an architecture such as arm64"))?;
            Attribute::Architecture
        }
        "node.platform.os" if value.eq_ignore_ascii_case("linux") == equal => return Ok(None),
        "node.platform.os" => return Err(key.refuse("excludes every gateway", "gateways run Linux")),
        "node.role" => {
            key.note("`node.role` constraints are skipped: gateways are neither managers nor workers");
            return Ok(None);
        }
        _ => match name.strip_prefix("node.labels.").filter(|label| !label.is_empty()) {
            Some(label) => Attribute::Label(label.into()),
            None => {
                let help = "use node.hostname, node.labels.NAME or node.platform.arch";
                return Err(key.refuse(format_args!("tests {name:?}, which a gateway does not have"), help));
            }
        },
    };
    Ok(Some(Constraint { attribute, equal, value: value.into() }))
}

/// Swarm files use the kernel's names, and covey uses OCI's.
fn architecture(name: &str) -> Option<&'static str> {
    Some(match name.to_ascii_lowercase().as_str() {
        "amd64" | "x86_64" | "x86-64" => "amd64",
        "arm64" | "aarch64" | "arm64/v8" => "arm64",
        "arm/v7" | "armv7" | "armv7l" | "armhf" => "arm/v7",
        "arm/v6" | "armv6" | "armv6l" => "arm/v6",
        "arm" => "arm",
        "386" | "i386" | "i686" => "386",
        "riscv64" => "riscv64",
        "ppc64le" => "ppc64le",
        "s390x" => "s390x",
        _ => return None,
    })
}

fn update(key: &Key) -> Result<Update, Error> {
    const RATIO: &str = "a number from 0 to 1";
    let ratio = key.at("max_failure_ratio");
    let max_failure_ratio = ratio.parse::<f32>(RATIO)?;
    if max_failure_ratio.is_some_and(|ratio| !(0.0..=1.0).contains(&ratio)) {
        return Err(ratio.unexpected(RATIO));
    }
    Ok(Update {
        parallelism: key.at("parallelism").count()?,
        delay: key.at("delay").duration()?,
        monitor: key.at("monitor").duration()?,
        order: key
            .at("order")
            .choice(&[("start-first", Order::StartFirst), ("stop-first", Order::StopFirst)])?,
        failure_action: key.at("failure_action").choice(&[
            ("continue", FailureAction::Continue),
            ("pause", FailureAction::Pause),
            ("rollback", FailureAction::Rollback),
        ])?,
        max_failure_ratio,
    })
}
