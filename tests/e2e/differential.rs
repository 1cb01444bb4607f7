//! The same projects under Docker Compose and under covey give the same containers, networks and volumes.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use covey_tests::images::{Image, Layer};
use covey_tests::rig::{CommandExt, Gateway, Rig};
use covey_tests::site::Site;
use serde_json::{Value, json};

const PROJECTS: [(&str, &str); 3] = [
    ("field", include_str!("projects/field.yaml")),
    ("shop", include_str!("projects/shop.yaml")),
    ("sidecar", include_str!("projects/sidecar.yaml")),
];

#[test]
fn compose_and_covey_make_the_same_containers() -> Result<()> {
    let compose = std::env::var("COVEY_TEST_COMPOSE")
        .context("COVEY_TEST_COMPOSE must name Docker Compose; scripts/test sets it")?;
    let site = Site::on(Rig::up(2)?).init()?;
    site.join(1, &site.operator().token()?)?;
    site.wait_until_ready(&[1])?;
    site.on_every_gateway(|gateway| gateway.add_device("ttyUSB0"))?;
    let image = site.registry().push("box:1", &Image::server("1")?.layer(Layer::busybox()?))?;
    let (ours, theirs) = (site.gateway(1), site.gateway(2));
    for (name, text) in PROJECTS {
        let folder = site.operator().write_project(name, text, &[(".env", &format!("IMAGE={image}\n"))])?;
        let mut up = theirs.command_in(&folder, &compose)?;
        up.env("DOCKER_HOST", theirs.docker_host())
            .env("HOME", theirs.disk())
            .args(["up", "--detach"])
            .run()?;
        site.operator().command(&folder)?.arg("deploy").run()?;
    }

    let (ours, theirs) = (settings(ours)?, settings(theirs)?);
    assert_eq!(ours.keys().filter(|key| key.ends_with("/State/Status")).count(), 8);
    let keys = ours.keys().chain(theirs.keys().filter(|key| !ours.contains_key(*key)));
    let differences = keys.filter(|key| ours.get(*key) != theirs.get(*key));
    let differences: Vec<_> = differences
        .map(|key| format!("{key}: covey {:?}, Compose {:?}", ours.get(key), theirs.get(key)))
        .collect();
    assert!(differences.is_empty(), "{differences:#?}");
    Ok(())
}

/// Every setting on an engine that is not empty, by its path, without what must differ.
fn settings(gateway: &Gateway) -> Result<BTreeMap<String, String>> {
    let inspect = |kind: &str, list: &[&str]| -> Result<Vec<Value>> {
        let ids = gateway.docker(&[&[kind, "ls", "--quiet"], list].concat())?;
        let mut text =
            gateway.docker(&[kind, "inspect"].into_iter().chain(ids.lines()).collect::<Vec<_>>())?;
        for container in gateway.containers()? {
            text = text.replace(&container.id, &container.name).replace(&container.id[..12], &container.name);
        }
        Ok(serde_json::from_str(&text.replace(&format!("{:?}", gateway.name()), "\"gateway\""))?)
    };
    let mut all = BTreeMap::new();
    for mut container in inspect("container", &["--all"])? {
        // covey names an image by its digest, caps logs, and attaches to nothing.
        for field in ["Image", "AttachStdout", "AttachStderr", "AttachStdin"] {
            container["Config"][field].take();
        }
        let log = &mut container["HostConfig"]["LogConfig"]["Config"];
        if *log == json!({"max-file": "3", "max-size": "10m"}) {
            log.take();
        }
        let networks = container["NetworkSettings"]["Networks"].as_object().into_iter().flatten();
        let networks: Value = networks
            .map(|(name, it)| (name.clone(), json!({"Aliases": it["Aliases"], "IPAM": it["IPAMConfig"]})))
            .collect();
        let mounts = container["Mounts"].as_array().into_iter().flatten();
        let mounts: Value = mounts
            .map(|it| json!([it["Type"], it["Name"], it["Destination"], it["RW"]]).to_string())
            .collect();
        let kept = json!({
            "Config": container["Config"], "HostConfig": container["HostConfig"], "Image": container["Image"],
            "State": {"Status": container["State"]["Status"]}, "Networks": networks, "Mounts": mounts,
        });
        flatten(container["Name"].as_str().unwrap_or_default(), &kept, &mut all);
    }
    for it in inspect("network", &["--filter=type=custom"])?.iter().chain(&inspect("volume", &[])?) {
        let fixed_subnet =
            it["IPAM"]["Config"][0]["Subnet"].as_str().filter(|subnet| subnet.starts_with("10."));
        let kept = json!({"Driver": it["Driver"], "Internal": it["Internal"], "Labels": it["Labels"], "Options": it["Options"], "Subnet": fixed_subnet});
        flatten(it["Name"].as_str().unwrap_or_default(), &kept, &mut all);
    }
    all.retain(|path, _| !path.contains("/Labels/covey.") && !path.contains("/Labels/com.docker.compose."));
    Ok(all)
}

/// The order of a list counts only in a command.
fn flatten(path: &str, value: &Value, into: &mut BTreeMap<String, String>) {
    match value {
        Value::Null => {}
        Value::String(text) if text.is_empty() => {}
        Value::Object(fields) if path.ends_with("/ExposedPorts") => {
            flatten(path, &fields.keys().cloned().collect(), into)
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| flatten(&format!("{path}/{name}"), field, into))
        }
        Value::Array(items)
            if !["/Cmd", "/Entrypoint", "/Test"].iter().any(|ordered| path.ends_with(ordered)) =>
        {
            let items: std::collections::BTreeSet<_> = items.iter().map(Value::to_string).collect();
            into.extend((!items.is_empty()).then(|| (path.into(), Vec::from_iter(items).join(", "))));
        }
        other => drop(into.insert(path.into(), other.to_string())),
    }
}
