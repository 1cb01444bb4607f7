//! `x-covey.patch`.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use covey_compose::Error;
use covey_shared::patches::{REPORT_FOLDER, Terms, Weights};
use covey_shared::spec::Origin;
use serde_json::json;

use super::Outline;
use crate::model::Key;

const KEYS: [&str; 7] = ["paths", "then", "watch", "tolerance", "busy", "weights", "repository"];
const THEN: [&str; 4] = ["restart", "SIGHUP", "SIGUSR1", "SIGUSR2"];
const WATCH: Duration = Duration::from_secs(30);

pub fn paths(service_key: &Key) -> BTreeSet<PathBuf> {
    service_key.at("x-covey").at("patch").at("paths").texts().into_iter().map(Into::into).collect()
}

/// After the mounts have been read.
pub fn read(service_key: &Key, outline: &mut Outline) -> Result<(), Error> {
    let key = service_key.at("x-covey").at("patch");
    if !key.is_set() {
        return Ok(());
    }
    key.is_map_of(&KEYS, "{paths: [/models], then: SIGHUP}")?;
    if outline.patchable.is_empty() {
        return Err(key.refuse("names no path", "list them, as in `paths: [/models]`"));
    }
    service_key.at("x-covey").at("job").forbid("cannot be patched", "deploy its new files")?;
    if outline.host.get("ReadonlyRootfs") == Some(&json!(true)) {
        return Err(key.refuse("needs to put a link into the container's file system", "remove `read_only`"));
    }
    let container = &mut outline.service.container;
    container.patchable.sort_by(|a, b| a.path.cmp(&b.path));
    for path in &outline.patchable {
        if container.patchable.iter().all(|patchable| Path::new(&patchable.path) != path) {
            let help =
                format_args!("ship its first version, as in `volumes: [./FILE:{}:ro]`", path.display());
            return Err(key
                .at("paths")
                .refuse(format_args!("has {path:?}, where nothing of the project is mounted"), help));
        }
        let is_nested =
            |other: &&PathBuf| *other != path && (path.starts_with(other) || other.starts_with(path));
        if let Some(other) = outline.mounted.iter().find(is_nested) {
            let problem = format_args!("has {path:?}, which overlaps the mount at {other:?}");
            return Err(key
                .at("paths")
                .refuse(problem, "patch the outer one as a whole, or mount them side by side"));
        }
    }
    container.patch_signal = key.at("then").one_of(&THEN)?.filter(|then| *then != "restart").map(Into::into);
    let mut tmpfs = outline.host.get("Tmpfs").cloned().unwrap_or_default();
    tmpfs[REPORT_FOLDER] = json!("size=64k,mode=1777");
    outline.host.set("Tmpfs", tmpfs);
    outline.service.patching = Some(Terms {
        watch: key.at("watch").duration()?.unwrap_or(WATCH),
        tolerance: number(&key.at("tolerance"), 0.0..=1.0)?.unwrap_or(0.01),
        busy_permille: (number(&key.at("busy"), 0.0..=1.0)?.unwrap_or(0.9) * 1000.0).round() as u16,
        weights: weights(&key.at("weights"))?,
        origin: origin(&key.at("repository"))?,
    });
    Ok(())
}

fn number(key: &Key, allowed: RangeInclusive<f32>) -> Result<Option<f32>, Error> {
    let expected = format!("a number from {} to {}", allowed.start(), allowed.end());
    match key.parse(&expected)? {
        Some(value) if !allowed.contains(&value) => Err(key.unexpected(&expected)),
        value => Ok(value),
    }
}

fn weights(key: &Key) -> Result<Weights, Error> {
    let mut weights = Weights::default();
    let Weights {
        system,
        cpu,
        memory,
        storage,
        throughput,
        accuracy,
        progress,
        latency,
        execution,
        link,
        price,
        ageing,
    } = &mut weights;
    let named = [
        ("system", system, 1.0),
        ("cpu", cpu, 10.0),
        ("memory", memory, 10.0),
        ("storage", storage, 10.0),
        ("throughput", throughput, 10.0),
        ("accuracy", accuracy, 10.0),
        ("progress", progress, 10.0),
        ("latency", latency, 10.0),
        ("execution", execution, 10.0),
        ("link", link, 10.0),
        ("price", price, 1e6),
        ("ageing", ageing, 1e6),
    ];
    key.is_map_of(&named.each_ref().map(|(name, ..)| *name), "{link: 0}")?;
    for (name, weight, most) in named {
        *weight = number(&key.at(name), 0.0..=most)?.unwrap_or(*weight);
    }
    Ok(weights)
}

/// The registry must be spelt out, so that no model goes to a public one by a slip.
fn origin(key: &Key) -> Result<Origin, Error> {
    const EXPECTED: &str =
        "a registry and a repository with no tag, such as registry.example.com/shop/patches";
    let Some(name) = key.parse::<String>(EXPECTED)? else { return Ok(Origin::Operator) };
    let is_plain = |text: &str, more: &str| {
        !text.is_empty()
            && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || more.contains(c))
    };
    let is_host = |host: &str| is_plain(host, ".-:") && (host.contains(['.', ':']) || host == "localhost");
    let is_path = |path: &str| path.split('/').all(|part| is_plain(part, "._-") && !part.starts_with('.'));
    let parts = name.split_once('/').filter(|(host, repository)| is_host(host) && is_path(repository));
    let (host, repository) = parts.ok_or_else(|| key.unexpected(EXPECTED))?;
    Ok(Origin::Registry { host: host.into(), repository: repository.into() })
}
