//! Settings that are valid alone and wrong together.

use std::collections::{BTreeMap, BTreeSet};

use super::convert::negative;
use crate::error::{Fault, Result};
use crate::tree::Node;

pub fn check(project: &Node) -> Result<()> {
    let mut containers = BTreeMap::new();
    for (name, service) in project.entries_of("services") {
        let checks = [check_image, check_networking, check_health, check_sizes, check_watches, check_mounts];
        let outcome = checks.iter().try_for_each(|check| check(service)).and_then(|()| {
            let Some(container) = service.get("container_name") else { return Ok(()) };
            let Some(other) = containers.insert(container.text(), name) else { return Ok(()) };
            Err(Fault::new(format!("service {other:?} has the same container_name"), "rename one")
                .at(container.at))
        });
        outcome.map_err(|fault| fault.at(service.at).within(name).within("services"))?;
    }
    for (name, secret) in project.entries_of("secrets") {
        if !["external", "file", "environment"].iter().any(|key| secret.get(key).is_some()) {
            let fault = Fault::new("the secret has no content", "set `file` or `environment`");
            return Err(fault.at(secret.at).within(name).within("secrets"));
        }
    }
    Ok(())
}

fn check_image(service: &Node) -> Result<()> {
    let Some(build) = service.get("build") else {
        let help = "add `image:` or `build:`, and check that its variables are set";
        let source = service.get("image").or(service.get("provider"));
        return source
            .map(drop)
            .ok_or_else(|| Fault::new("the service has neither an image nor a build", help));
    };
    if let (Some(file), Some(_)) = (build.get("dockerfile"), build.get("dockerfile_inline")) {
        return Err(Fault::exclusive("dockerfile", "dockerfile_inline").at(file.at));
    }
    match (service.get("platform"), build.get("platforms")) {
        (Some(own), Some(built)) if !built.items().iter().any(|platform| platform.text() == own.text()) => {
            Err(Fault::new("`platform` is not among `build.platforms`", "add it there").at(own.at))
        }
        _ => Ok(()),
    }
}

fn check_networking(service: &Node) -> Result<()> {
    match (service.get("network_mode"), service.get("networks")) {
        (Some(mode), Some(_)) => Err(Fault::exclusive("network_mode", "networks").at(mode.at)),
        _ => Ok(()),
    }
}

fn check_health(service: &Node) -> Result<()> {
    match service.find(&["healthcheck", "test"]).and_then(|test| test.items().first()) {
        Some(kind) if !matches!(kind.text(), Some("CMD" | "CMD-SHELL" | "NONE")) => {
            let help = "put \"CMD\" first, or write the test as one string";
            Err(Fault::new("a health check's list must start with CMD, CMD-SHELL or NONE", help).at(kind.at))
        }
        _ => Ok(()),
    }
}

fn check_sizes(service: &Node) -> Result<()> {
    let differ = |own: &Node, key: &str, other: &str| {
        Err(Fault::new(
            format!("`{key}` differs from `deploy.{other}`"),
            "set it in one place, or alike in both",
        )
        .at(own.at))
    };
    let twins = [
        ("cpus", "limits", "cpus"),
        ("mem_limit", "limits", "memory"),
        ("mem_reservation", "reservations", "memory"),
        ("pids_limit", "limits", "pids"),
    ];
    for (key, section, twin) in twins {
        if let (Some(own), Some(other)) = (service.get(key), service.find(&["deploy", "resources", section]))
            && other.get(twin).map(Node::fingerprint) != Some(own.fingerprint())
        {
            return differ(own, key, &format!("resources.{section}.{twin}"));
        }
    }
    let count = match (service.get("scale"), service.find(&["deploy", "replicas"])) {
        (Some(scale), Some(replicas)) if scale.number() != replicas.number() => {
            return differ(scale, "scale", "replicas");
        }
        (Some(count), _) | (_, Some(count)) => count,
        (None, None) => return Ok(()),
    };
    match service.get("container_name") {
        _ if count.number() < Some(0.0) => Err(negative().at(count.at)),
        Some(name) if count.number() > Some(1.0) => {
            Err(Fault::new("several replicas cannot share one container_name", "remove `container_name`")
                .at(name.at))
        }
        _ => Ok(()),
    }
}

fn check_watches(service: &Node) -> Result<()> {
    let lacks_target = |watch: &&Node| {
        watch.get("target").is_none() && !matches!(watch.text_of("action"), Some("rebuild" | "restart"))
    };
    match service.find(&["develop", "watch"]).and_then(|watches| watches.items().iter().find(lacks_target)) {
        Some(watch) => Err(Fault::new("a watch that syncs has no target", "add `target:`").at(watch.at)),
        None => Ok(()),
    }
}

fn check_mounts(service: &Node) -> Result<()> {
    let tmpfs = service
        .items_of("tmpfs")
        .iter()
        .map(|item| (item, item.text().and_then(|text| text.split(':').next())));
    let volumes = service.items_of("volumes").iter().map(|item| (item, item.text_of("target")));
    let mut seen = BTreeSet::new();
    match tmpfs.chain(volumes).find(|(_, target)| !seen.insert(*target)) {
        Some((mount, target)) => {
            let message = format!("{} is mounted twice", target.unwrap_or_default());
            Err(Fault::new(message, "remove one of the two from `volumes` or `tmpfs`").at(mount.at))
        }
        None => Ok(()),
    }
}
