//! The networks, volumes, configs and secrets that a project declares beside its services.

use std::collections::BTreeMap;

use covey_compose::Error;
use covey_shared::spec::Resource;

use crate::body::Body;
use crate::model::Key;

const MTU: &str = "com.docker.network.driver.mtu";

pub fn networks(root: &Key) -> Result<BTreeMap<String, Resource>, Error> {
    resources(&root.at("networks"), network)
}

pub fn volumes(root: &Key) -> Result<BTreeMap<String, Resource>, Error> {
    resources(&root.at("volumes"), volume)
}

pub fn skip_unused_files(root: &Key) {
    for section in ["configs", "secrets"] {
        used(&root.at(section));
    }
}

/// The name that a declared network or volume has in the engine.
pub fn engine_name<'a>(declared: &Key<'a>) -> Result<&'a str, Error> {
    let name = declared.at("name").text().filter(|name| !name.is_empty());
    name.ok_or_else(|| declared.refuse("has no name", "declare it, or give it a `name`"))
}

/// The entries that a service has asked for. Compose creates no others.
fn used<'a>(section: &Key<'a>) -> Vec<Key<'a>> {
    let (used, unused): (Vec<_>, Vec<_>) = section.names().partition(|name| section.was_asked_for(name));
    for name in unused {
        section.at(name).skip("no service uses it");
    }
    used.into_iter().map(|name| section.at(name)).collect()
}

fn resources(
    section: &Key,
    describe: fn(&Key) -> Result<Body, Error>,
) -> Result<BTreeMap<String, Resource>, Error> {
    let mut resources = BTreeMap::new();
    for key in used(section) {
        let name = engine_name(&key)?;
        let resource = if key.at("external").flag() {
            key.at("ipam");
            Resource::External
        } else {
            let mut body = describe(&key)?;
            body.set("Name", name).set("Labels", labels(&key.at("labels"))?);
            Resource::Create(body.into())
        };
        if resources.insert(name.to_owned(), resource.clone()).is_some_and(|other| other != resource) {
            let problem = format_args!("is named {name:?}, like another with other settings");
            return Err(key.refuse(problem, "give each its own `name`"));
        }
    }
    Ok(resources)
}

pub fn labels(key: &Key) -> Result<serde_json::Value, Error> {
    if let Some(name) = key.names().find(|name| name.starts_with("covey.")) {
        return Err(key.at(name).refuse("is a label that covey keeps for itself", "give it another prefix"));
    }
    Ok(key.take())
}

fn network(key: &Key) -> Result<Body, Error> {
    let mut body = Body::copied(
        key,
        &[
            ("driver", "Driver"),
            ("driver_opts", "Options"),
            ("internal", "Internal"),
            ("attachable", "Attachable"),
            ("enable_ipv4", "EnableIPv4"),
            ("enable_ipv6", "EnableIPv6"),
        ],
    );
    if key.at("driver").text() == Some("overlay") {
        let options = key.at("driver_opts");
        if let Some(name) = options.names().find(|name| *name != MTU) {
            let help = "remove it: the network becomes a bridge on each gateway";
            return Err(options.at(name).refuse("works only on Swarm's overlay networks", help));
        }
        key.note("`driver: overlay` becomes a bridge on each gateway");
        body.set("Driver", "bridge");
    }
    let pool = [
        ("subnet", "Subnet"),
        ("ip_range", "IPRange"),
        ("gateway", "Gateway"),
        ("aux_addresses", "AuxiliaryAddresses"),
    ];
    let pools = key.at("ipam").at("config").items();
    let mut ipam = Body::copied(&key.at("ipam"), &[("driver", "Driver"), ("options", "Options")]);
    ipam.set("Config", Vec::from_iter(pools.iter().map(|key| Body::copied(key, &pool))));
    body.set("IPAM", ipam);
    Ok(body)
}

fn volume(key: &Key) -> Result<Body, Error> {
    let options = &key.peek()["driver_opts"];
    if options["o"].as_str().is_some_and(|flags| flags.split(',').any(|flag| flag.ends_with("bind"))) {
        key.note(format_args!("its `device` {} means that path on the gateway", options["device"]));
    }
    Ok(Body::copied(key, &[("driver", "Driver"), ("driver_opts", "DriverOpts")]))
}
