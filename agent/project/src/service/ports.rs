//! `ports` and `expose`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use covey_compose::Error;
use covey_shared::spec::{HostPort, Protocol};
use serde_json::{Value, json};

use super::Outline;
use crate::body::Body;
use crate::model::Key;

const PROTOCOLS: &[(&str, Protocol)] =
    &[("tcp", Protocol::Tcp), ("udp", Protocol::Udp), ("sctp", Protocol::Sctp)];
const PORT: &str = "a port from 1 to 65535";
const MOST_EXPOSED: usize = 100_000;

/// A few lines of ranges could otherwise expand to millions of ports.
pub fn limit_exposed(services: &Key) -> Result<(), Error> {
    let mut count = 0;
    for item in services.entries().values().flat_map(|service| service.at("expose").items()) {
        count += item.text().and_then(parse_exposed).map_or(0, |ports| ports.len());
        if count > MOST_EXPOSED {
            let problem = format_args!("takes the project past {MOST_EXPOSED} exposed ports");
            return Err(item.refuse(problem, "expose narrower ranges"));
        }
    }
    Ok(())
}

pub fn read(key: &Key, Outline { config, host, service, .. }: &mut Outline) -> Result<(), Error> {
    for item in key.at("expose").items() {
        let ports = item.text().and_then(parse_exposed);
        service.exposed.extend(ports.ok_or_else(|| item.unexpected("a port or a range, as in 53/udp"))?);
    }
    let mut bindings: BTreeMap<String, Vec<Body>> = BTreeMap::new();
    for item in key.at("ports").items() {
        let port = port(&item)?;
        service.exposed.insert((port.target, port.protocol));
        let binding = Body::copied(&item, &[("host_ip", "HostIp"), ("published", "HostPort")]);
        bindings.entry(format!("{}/{}", port.target, port.protocol)).or_default().push(binding);
        service.ports.extend((port.port != 0).then_some(port));
    }
    service.ports.sort();
    service.ports.dedup();
    if let Some(mode @ ("host" | "none")) = host.get("NetworkMode").and_then(Value::as_str)
        && !bindings.is_empty()
    {
        key.note(format_args!("`ports` publish nothing with the network mode `{mode}`"));
        service.ports.clear();
    }

    let exposed = service.exposed.iter().map(|(port, protocol)| (format!("{port}/{protocol}"), json!({})));
    config.set("ExposedPorts", Value::from_iter(exposed));
    let mut published = Body::default();
    for (target, bindings) in bindings {
        published.set_sorted(&target, bindings);
    }
    host.set("PortBindings", published);
    Ok(())
}

/// Reads `80`, `53/udp` or `8000-8010/tcp`, as a file or an image writes it.
pub fn parse_exposed(text: &str) -> Option<impl ExactSizeIterator<Item = (u16, Protocol)> + use<>> {
    let (ports, name) = text.split_once('/').unwrap_or((text, "tcp"));
    let (_, protocol) = *PROTOCOLS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
    Some(parse_range(ports)?.map(move |port| (port, protocol)))
}

fn parse_range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
}

/// The host port is 0 where the engine chooses it.
fn port(key: &Key) -> Result<HostPort, Error> {
    key.at("name").skip("it only describes the port");
    let http = key.at("app_protocol").text().map(|name| name.eq_ignore_ascii_case("http"));
    if http == Some(false) {
        key.at("app_protocol").skip("only `http` changes how a port is served");
    }
    let published = key.at("published");
    let range = parse_range(published.text().unwrap_or("0")).ok_or_else(|| published.unexpected(PORT))?;
    let target = key.at("target").parse::<u16>(PORT)?.filter(|port| *port != 0);
    Ok(HostPort {
        address: key.at("host_ip").parse::<IpAddr>("an IP address")?,
        port: if range.start() == range.end() { *range.start() } else { 0 },
        protocol: key.at("protocol").choice(PROTOCOLS)?.unwrap_or(Protocol::Tcp),
        target: target.ok_or_else(|| key.refuse("has no target", format_args!("write {PORT}")))?,
        host_mode: key.at("mode").one_of(&["ingress", "host"])? == Some("host"),
        http: http == Some(true),
    })
}
