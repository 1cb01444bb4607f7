//! Service names on an engine's network.
//!
//! The agent joins the bridge as if it were one more container, so that its ports there clash with none of the
//! gateway's own, nor with the gateway's firewall.

mod addresses;
mod dns;
mod forward;
mod namespace;
mod netlink;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::Ipv4Addr;

use covey_shared::digest::Digest;
use covey_shared::routes::Callee;
use ipnet::Ipv4Net;

pub use self::addresses::{dns_address, reserved_addresses};
use self::dns::Resolver;
use self::namespace::Namespace;
use self::netlink::{Netlink, Veth};

const INNER_INTERFACE: &str = "eth0";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bridge {
    pub interface: String,
    pub subnet: Ipv4Net,
    /// Addresses that others hold for good: the bridge's own, and containers' fixed ones.
    pub taken: Vec<Ipv4Addr>,
}

/// For an engine that leaves a bridge behind because the agent was on it. It may have gone already.
pub fn remove_bridge(interface: &str) {
    let _ = Netlink::open().and_then(|netlink| netlink.delete_link(interface));
}

pub(crate) struct Network {
    bridge: Bridge,
    cable: Cable,
    namespace: Namespace,
    inside: Netlink,
    inner_index: u32,
    dns_address: Ipv4Addr,
    resolver: Resolver,
    held: BTreeSet<Ipv4Addr>,
}

/// The bridge's end of the veth pair. Sockets that are still open would keep it, so it is removed on drop.
struct Cable {
    outside: Netlink,
    name: String,
}

impl Drop for Cable {
    fn drop(&mut self) {
        let _ = self.outside.delete_link(&self.name);
    }
}

impl Network {
    pub fn join(name: &str, bridge: &Bridge) -> io::Result<Self> {
        let dns_address = dns_address(bridge.subnet)?;
        if bridge.taken.contains(&dns_address) {
            let problem =
                format!("{dns_address} is needed for service names; give its holder another address");
            return Err(io::Error::new(io::ErrorKind::AddrInUse, problem));
        }
        let outside = Netlink::open()?;
        let port_of = outside.link(&bridge.interface)?;
        let namespace = Namespace::new()?;

        // The same hardware address after a restart keeps the containers' ARP caches true.
        let digest = Digest::of(name.as_bytes());
        let [a, b, c, d, e, ..] = digest.0;
        // Network managers leave links named veth* alone.
        let cable = Cable { outside, name: format!("vethc{:.10}", digest.hex()) };
        // An earlier agent's namespace lives until its last connection has closed.
        let _ = cable.outside.delete_link(&cable.name);
        cable.outside.add_veth(&Veth {
            name: &cable.name,
            // A bridge with no address of its own takes the lowest of its ports'.
            mac: [0xfe, a, b, c, d, e],
            bridge: &port_of,
            peer_name: INNER_INTERFACE,
            peer_mac: [0x06, a, b, c, d, e],
            peer_namespace: &namespace,
        })?;

        let inside = namespace.within(Netlink::open)?;
        let inner_index = inside.link(INNER_INTERFACE)?.index;
        inside.set_up(inner_index)?;
        inside.add_address(inner_index, dns_address, bridge.subnet.prefix_len())?;
        let resolver = Resolver::start(&namespace, dns_address)?;
        let (bridge, held) = (bridge.clone(), BTreeSet::new());
        Ok(Self { bridge, cable, namespace, inside, inner_index, dns_address, resolver, held })
    }

    pub fn is_joined_to(&self, bridge: &Bridge) -> bool {
        let link = |name| self.cable.outside.link(name).ok();
        let links = link(&self.cable.name).zip(link(&bridge.interface));
        self.bridge == *bridge && links.is_some_and(|(cable, bridge)| cable.bridge == Some(bridge.index))
    }

    pub fn dns_address(&self) -> Ipv4Addr {
        self.dns_address
    }

    pub fn within<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        self.namespace.within(work)
    }

    /// Holds an address for each of these callees and no other, and answers their names with it.
    pub fn host<'a>(
        &mut self,
        callees: &'a [Callee],
        elsewhere: Option<&BTreeSet<String>>,
    ) -> Vec<(&'a Callee, io::Result<Ipv4Addr>)> {
        let assigned = addresses::assign(&self.bridge, callees);
        let wanted: BTreeSet<_> = assigned.iter().filter_map(|(_, address)| *address).collect();
        for address in self.held.extract_if(.., |address| !wanted.contains(address)) {
            let _ = self.inside.delete_address(self.inner_index, address, 32);
        }
        let hosted: Vec<_> =
            assigned.into_iter().map(|(callee, address)| (callee, self.hold(address))).collect();

        let mut names = BTreeMap::new();
        let addressed = hosted.iter().filter_map(|(callee, address)| Some((callee, *address.as_ref().ok()?)));
        for (callee, address) in addressed {
            for (index, name) in callee.names.iter().enumerate() {
                // A service's own name wins over another's alias.
                if index == 0 || !names.contains_key(name) {
                    names.insert(name.clone(), Some(address));
                }
            }
        }
        for name in elsewhere.into_iter().flatten() {
            names.entry(name.clone()).or_default();
        }
        self.resolver.set_names(names);
        hosted
    }

    fn hold(&mut self, address: Option<Ipv4Addr>) -> io::Result<Ipv4Addr> {
        let full = || {
            io::Error::other(format!("{} is too small; give the network a larger subnet", self.bridge.subnet))
        };
        let address = address.ok_or_else(full)?;
        if !self.held.contains(&address) {
            self.inside.add_address(self.inner_index, address, 32)?;
            self.held.insert(address);
        }
        Ok(address)
    }
}
