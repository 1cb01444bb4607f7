//! The short form of `ports`: `[[ADDRESS:]HOST:]CONTAINER[/PROTOCOL]`.

use std::net::IpAddr;

use crate::error::{Fault, Position, Result};
use crate::reader::Reader;
use crate::tree::{Node, Value};
use crate::yaml::scalar::is_digits;

pub fn expand(spec: &str, at: Position, reader: &mut Reader) -> Result<Vec<Node>> {
    let invalid = |what: &str| {
        let help = "write [[ADDRESS:]HOST:]CONTAINER[/udp], such as \"8080:80\", and check that its variables are set";
        Fault::new(format!("port {spec:?} {what}"), help)
    };
    let mut parts = spec.rsplitn(3, ':');
    let [container, host, address] = std::array::from_fn(|_| parts.next().unwrap_or_default());
    let (container, protocol) = container.split_once('/').unwrap_or((container, ""));
    let protocol = if protocol.is_empty() { "tcp".into() } else { protocol.to_lowercase() };
    if !["tcp", "udp", "sctp"].contains(&protocol.as_str()) {
        return Err(invalid("has a protocol other than tcp, udp or sctp"));
    }
    let address = address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(address);
    if !address.is_empty() && address.parse::<IpAddr>().is_err() {
        return Err(invalid("has an invalid IP address"));
    }
    let (first, last) = range(container)
        .filter(|(first, _)| *first > 0)
        .ok_or_else(|| invalid("has no valid container port"))?;
    let published = match range(host) {
        None if !host.is_empty() => return Err(invalid("has an invalid host port")),
        Some((from, to)) if first != last && to - from != last - first => {
            return Err(invalid("has ranges of different lengths"));
        }
        published => published,
    };
    reader.spend_ports(usize::from(last - first) + 1)?;

    // Compose orders a range as text: 10 comes before 9.
    let mut targets: Vec<u16> = (first..=last).collect();
    targets.sort_by_cached_key(u16::to_string);
    let port = |target: u16| {
        let mut port = Node::mapping(at).with("mode", "ingress").with("protocol", protocol.as_str());
        port.set("target", Value::Int(target.into()));
        match published {
            Some((from, to)) if first == last && from != to => port.set("published", format!("{from}-{to}")),
            Some((from, _)) => port.set("published", (from + (target - first)).to_string()),
            None => {}
        }
        if address.is_empty() { port } else { port.with("host_ip", address) }
    };
    Ok(targets.into_iter().map(port).collect())
}

fn range(text: &str) -> Option<(u16, u16)> {
    let mut ends = text.split('-').map(|end| end.parse().ok().filter(|_| is_digits(end)));
    let first = ends.next()??;
    let last = ends.next().unwrap_or(Some(first))?;
    (first <= last).then_some((first, last))
}
