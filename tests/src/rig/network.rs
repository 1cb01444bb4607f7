//! The router: a shaped LAN, one shaped uplink, their counters, and the faults between hosts.

use std::net::Ipv4Addr;
use std::ops::Sub;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::command::{CommandExt, system_command};
use super::host::Host;
use super::lifetime::Lifetime;

pub const CLOUD: Ipv4Addr = Ipv4Addr::new(10, 78, 0, 2);
const ROUTER_OUTSIDE: Ipv4Addr = Ipv4Addr::new(10, 78, 0, 1);
pub(super) const ROUTER: Ipv4Addr = on_lan(1);

pub(super) const fn on_lan(host: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, host)
}

/// The router's end of each cable has the name of the host at the other.
const FAULTS: &str = r#"
table bridge faults {
    set cut { type ifname; }
    set apart { type ifname . ifname; }
    chain arriving { type filter hook prerouting priority 0; iifname @cut drop; }
    chain crossing { type filter hook forward priority 0; iifname . oifname @apart drop; }
    chain leaving { type filter hook postrouting priority 0; oifname @cut drop; }
}
table inet faults {
    chain uplink { type filter hook forward priority 0; }
}"#;

/// Bytes on a link, with every header from Ethernet's up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic {
    /// Towards the gateways.
    pub down: u64,
    /// Towards the cloud.
    pub up: u64,
}

impl Traffic {
    pub fn total(self) -> u64 {
        self.down + self.up
    }
}

impl Sub for Traffic {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self { down: self.down - earlier.down, up: self.up - earlier.up }
    }
}

pub(super) struct Network {
    router: Host,
    lan_mbit: u32,
}

impl Network {
    pub fn new(lifetime: &Arc<Lifetime>, lan_mbit: u32) -> Result<Self> {
        let router = Host::new(lifetime, "router", ROUTER);
        router.switch_on()?;
        shell(
            &router,
            &format!(
                "echo 1 >/proc/sys/net/ipv4/ip_forward
                 ip link add lan address {} up type bridge mcast_snooping 0
                 ip address add {ROUTER}/24 dev lan",
                hardware_address(ROUTER)
            ),
        )?;
        router.run(&["nft", FAULTS])?;
        Ok(Self { router, lan_mbit })
    }

    pub fn plug_into_uplink(&self, cloud: &Host, mbit: u32) -> Result<()> {
        self.lay_cable(cloud, mbit, ROUTER_OUTSIDE)?;
        shell(&self.router, &format!("ip address add {ROUTER_OUTSIDE}/24 dev {}", cloud.name()))
    }

    pub fn plug_into_lan(&self, host: &Host) -> Result<()> {
        self.lay_cable(host, self.lan_mbit, ROUTER)?;
        shell(&self.router, &format!("ip link set {} master lan", host.name()))
    }

    fn lay_cable(&self, host: &Host, mbit: u32, next_hop: Ipv4Addr) -> Result<()> {
        let (name, address) = (host.name(), host.address());
        // One segment per packet, so that the counters include every header.
        let shape = |link: &str| {
            format!(
                "ip link set {link} gso_max_segs 1 up
                 tc qdisc replace dev {link} root tbf rate {mbit}mbit burst 32kb latency 50ms"
            )
        };
        // Only this machine's own pid namespace can name both ends.
        system_command("ip")
            .args(["link", "add", name, "netns", &self.router.init()?, "type", "veth", "peer"])
            .args(["name", "eth0", "address", &hardware_address(address), "netns", &host.init()?])
            .run()?;
        shell(&self.router, &shape(name))?;
        let route = format!("ip address add {address}/24 dev eth0; ip route add default via {next_hop}");
        shell(host, &format!("{}; {route}", shape("eth0")))
    }

    pub fn unplug(&self, host: &Host) -> Result<()> {
        shell(&self.router, &format!("ip link delete {}", host.name()))
    }

    pub fn firewall(&self, commands: &str) -> Result<()> {
        self.router.run(&["nft", commands]).map(drop)
    }

    /// What the router has (received from, sent to) a host since it was plugged in.
    pub fn counters(&self, host: &Host) -> Result<(u64, u64)> {
        let json = self.router.run(&["ip", "-json", "-stats", "link", "show", "dev", host.name()])?;
        let links: serde_json::Value = serde_json::from_str(&json)?;
        let bytes = |way: &str| links[0]["stats64"][way]["bytes"].as_u64().context("ip gave no counters");
        Ok((bytes("rx")?, bytes("tx")?))
    }
}

/// The same after a power cut, so that neighbours' ARP entries stay true.
fn hardware_address(address: Ipv4Addr) -> String {
    let [a, b, c, d] = address.octets();
    format!("02:00:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
}

fn shell(host: &Host, script: &str) -> Result<()> {
    host.run(&["sh", "-ec", script]).map(drop)
}
