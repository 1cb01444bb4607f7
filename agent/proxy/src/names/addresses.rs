//! Which addresses of a subnet the agent takes. The engine gives containers theirs from the bottom.

use std::collections::BTreeSet;
use std::io;
use std::net::Ipv4Addr;

use covey_shared::digest::Digest;
use covey_shared::routes::Callee;
use ipnet::Ipv4Net;

use super::Bridge;

const LONGEST_PREFIX: u8 = 28;
/// 1,024 addresses, among which the names of a project seldom collide.
const WIDEST_RESERVE: u8 = 22;

/// The part of a subnet that containers must stay out of: the top quarter, or 1,024 addresses if that is less.
pub fn reserved_addresses(subnet: Ipv4Net) -> io::Result<Ipv4Net> {
    let reserve = Ipv4Net::new(subnet.broadcast(), WIDEST_RESERVE.max(subnet.prefix_len() + 2)).ok();
    reserve.filter(|_| subnet.prefix_len() <= LONGEST_PREFIX).map(|reserve| reserve.trunc()).ok_or_else(
        || {
            let problem =
                format!("{subnet} has no room for service names; use a /{LONGEST_PREFIX} or larger");
            io::Error::new(io::ErrorKind::InvalidInput, problem)
        },
    )
}

/// Where containers on a subnet look names up. It is the last address but one: the last is often a router's.
pub fn dns_address(subnet: Ipv4Net) -> io::Result<Ipv4Addr> {
    Ok(Ipv4Addr::from_bits(reserved_addresses(subnet)?.broadcast().to_bits() - 2))
}

/// Each callee gets the first free address from its name's hash on, so only a collision can ever move one.
pub fn assign<'a>(bridge: &Bridge, callees: &'a [Callee]) -> Vec<(&'a Callee, Option<Ipv4Addr>)> {
    let reserve = reserved_addresses(bridge.subnet).ok();
    let pool = reserve.map_or(0..0, |reserve| reserve.network().to_bits()..reserve.broadcast().to_bits());
    let mut taken: BTreeSet<_> =
        bridge.taken.iter().copied().chain(dns_address(bridge.subnet).ok()).collect();

    let mut callees: Vec<_> =
        callees.iter().filter_map(|callee| Some((callee.names.first()?, callee))).collect();
    callees.sort_by_key(|(name, _)| *name);
    let place = |(name, callee): (&String, &'a Callee)| {
        let [a, b, c, d, ..] = Digest::of(name.as_bytes()).0;
        let start =
            pool.start + u32::from_be_bytes([a, b, c, d]).checked_rem(pool.end - pool.start).unwrap_or(0);
        let mut candidates = (start..pool.end).chain(pool.start..start).map(Ipv4Addr::from_bits);
        (callee, candidates.find(|address| taken.insert(*address)))
    };
    callees.into_iter().map(place).collect()
}
