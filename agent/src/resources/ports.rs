//! The ports that programs on the gateway listen on. Trying to bind one would race with the engine.

use std::collections::BTreeSet;
use std::fs;

use covey_shared::spec::Protocol;

/// The kernel's tables, and its state for a socket that waits for anybody.
const TABLES: [(&str, Protocol, &str); 4] = [
    ("tcp", Protocol::Tcp, "0A"),
    ("tcp6", Protocol::Tcp, "0A"),
    ("udp", Protocol::Udp, "07"),
    ("udp6", Protocol::Udp, "07"),
];

/// Ports held on a loopback address alone count only if they are on 127.0.0.1 or ::1, as a published one would be.
pub fn taken_ports() -> BTreeSet<(u16, Protocol)> {
    let mut taken = BTreeSet::new();
    for (table, protocol, waiting) in TABLES {
        for line in fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default().lines() {
            if let [_, local, _, state] = line.split_whitespace().take(4).collect::<Vec<_>>()[..]
                && state == waiting
                && let Some((address, port)) = local.split_once(':')
                && !is_side_loopback(address)
            {
                taken.extend(u16::from_str_radix(port, 16).map(|port| (port, protocol)));
            }
        }
    }
    taken
}

/// Such as systemd's resolver on 127.0.0.53, beside which a file may publish port 53 on one address.
fn is_side_loopback(address: &str) -> bool {
    let address = u32::from_str_radix(address, 16).ok().filter(|_| address.len() == 8);
    address.map(u32::to_ne_bytes).is_some_and(|bytes| bytes[0] == 127 && bytes != [127, 0, 0, 1])
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, UdpSocket};

    use super::*;

    #[test]
    fn open_ports_are_found() {
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let open = [
            (tcp.local_addr().unwrap().port(), Protocol::Tcp),
            (udp.local_addr().unwrap().port(), Protocol::Udp),
        ];
        assert!(taken_ports().is_superset(&open.into()));
    }
}
