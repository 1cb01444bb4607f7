//! The networks that a container is on, and the names that it sees and answers to.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use covey_compose::Error;
use covey_shared::names::ServiceName;

use super::Outline;
use crate::body::Body;
use crate::declared;
use crate::model::Key;

/// Keys that the engine refuses for a container on another one's network.
const NEED_OWN_NETWORK: [&str; 7] =
    ["ports", "expose", "hostname", "dns", "extra_hosts", "links", "external_links"];

pub fn read(name: &ServiceName, key: &Key, outline: &mut Outline) -> Result<(), Error> {
    let links = links(key);
    match key.at("network_mode").text() {
        Some(mode) => network_mode(mode, key, outline)?,
        None => attach(name, key, &links, outline)?,
    }
    outline.service.container.name = key.at("container_name").text().map(Into::into);
    let aliases = &mut outline.service.aliases;
    aliases
        .extend(["container_name", "hostname"].iter().filter_map(|name| key.at(name).text()).map(Into::into));
    aliases.remove(name.as_str());

    // The order of resolvers matters.
    outline.host.copy(key, &[("dns", "Dns"), ("dns_opt", "DnsOptions"), ("dns_search", "DnsSearch")]);
    for server in key.at("dns").items() {
        server.parse::<IpAddr>("an IP address")?;
    }
    let hosts: Result<Vec<_>, _> = key.at("extra_hosts").items().iter().map(extra_host).collect();
    outline.host.set_sorted("ExtraHosts", hosts?);
    Ok(())
}

/// Splits an entry of `links` into the name that is linked to and the name that it gets.
pub fn split_link(link: &str) -> (&str, &str) {
    link.split_once(':').unwrap_or((link, link))
}

/// On a network of the project the engine resolves a link by name, so a service's name will do.
fn links(key: &Key) -> Vec<String> {
    let links = [key.at("links").texts(), key.at("external_links").texts()].concat();
    let renamed = links.into_iter().map(split_link).filter(|(name, alias)| name != alias);
    renamed.map(|(name, alias)| format!("{name}:{alias}")).collect()
}

fn network_mode(mode: &str, key: &Key, outline: &mut Outline) -> Result<(), Error> {
    key.at("mac_address").skip("Compose applies it only to a network in `networks`");
    if mode.starts_with("service:") || mode.starts_with("container:") {
        let help = "move it to the container that owns the network";
        for name in NEED_OWN_NETWORK {
            key.at(name).forbid(format_args!("cannot be set with the network mode {mode:?}"), help)?;
        }
    }
    key.at("links").forbid("needs a network of the project", "remove `network_mode` or `links`")?;
    let external = key.at("external_links").texts().into_iter().map(split_link);
    outline.host.set_sorted("Links", external.map(|(name, alias)| format!("{name}:{alias}")));
    if mode == "host" {
        let problem = "cannot be set on the host's network";
        key.at("external_links").forbid(problem, "remove it")?;
        if let Some(name) = key.at("sysctls").names().find(|name| name.starts_with("net.")) {
            return Err(key.at("sysctls").at(name).refuse(problem, "set it on the gateway itself"));
        }
    }
    // The gateway fills in a service's container.
    if !mode.starts_with("service:") {
        outline.host.set("NetworkMode", mode);
    }
    Ok(())
}

fn attach(service: &ServiceName, key: &Key, links: &[String], outline: &mut Outline) -> Result<(), Error> {
    let mut networks = Vec::new();
    for (name, settings) in key.at("networks").entries() {
        let priority = settings.at("priority").parse::<i64>("a whole number")?.unwrap_or_default();
        networks.push((Reverse(priority), key.root().at("networks").at(name), settings));
    }
    networks.sort_by_key(|(priority, ..)| *priority);
    if networks.is_empty() {
        return network_mode("none", key, outline);
    }

    let mut mac_address = key.at("mac_address").text();
    for (_, network, settings) in &networks {
        let name = declared::engine_name(network)?;
        // Swarm files reach the engine's own networks this way.
        if ["host", "bridge", "none"].contains(&name) {
            if networks.len() > 1 || !network.at("external").flag() {
                let problem = format_args!("is the engine's own network {name:?}");
                return Err(settings.refuse(problem, format_args!("use `network_mode: {name}`")));
            }
            return network_mode(name, key, outline);
        }
        let mut endpoint = endpoint(settings, network, mac_address.take())?;
        let aliases = settings.at("aliases").texts();
        outline.service.aliases.extend(aliases.iter().map(|alias| alias.to_string()));
        endpoint.set_sorted("Aliases", aliases.into_iter().chain([service.as_str()]));
        endpoint.set_sorted("Links", links.iter().map(String::as_str));
        outline.service.container.networks.push((name.into(), endpoint.into()));
    }
    Ok(())
}

fn endpoint(key: &Key, network: &Key, service_mac: Option<&str>) -> Result<Body, Error> {
    let mut endpoint = Body::copied(key, &[("gw_priority", "GwPriority")]);
    let mac = key.at("mac_address").text();
    if mac.zip(service_mac).is_some_and(|(own, service)| own != service) {
        return Err(key.at("mac_address").refuse("differs from the service's", "remove one of them"));
    }
    endpoint.set("MacAddress", mac.or(service_mac));

    let (v4, v6) = (key.at("ipv4_address"), key.at("ipv6_address"));
    v4.parse::<Ipv4Addr>("an IPv4 address")?;
    v6.parse::<Ipv6Addr>("an IPv6 address")?;
    if !network.at("external").flag() && !network.at("ipam").at("config").is_set() {
        for address in [v4, v6] {
            address.forbid("needs a network with a fixed subnet", "give the network one in `ipam.config`")?;
        }
    }
    let addresses = [
        ("ipv4_address", "IPv4Address"),
        ("ipv6_address", "IPv6Address"),
        ("link_local_ips", "LinkLocalIPs"),
    ];
    endpoint.set("IPAMConfig", Body::copied(key, &addresses));

    let mut options = Body::default();
    for (name, value) in key.at("driver_opts").entries() {
        options.insist(name, value.take());
    }
    options.copy(key, &[("interface_name", "com.docker.network.endpoint.ifname")]);
    endpoint.set("DriverOpts", options);
    Ok(endpoint)
}

fn extra_host(key: &Key) -> Result<String, Error> {
    let (name, address) = key.text().and_then(|text| text.split_once('=')).unwrap_or_default();
    if address == "host-gateway" || address.parse::<IpAddr>().is_ok() {
        return Ok(format!("{name}:{address}"));
    }
    let help = "give it an IP address or host-gateway; a variable may be unset";
    Err(key.refuse(format_args!("gives {name:?} the address {address:?}"), help))
}
