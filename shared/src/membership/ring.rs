//! Choices that every gateway makes alike without talking.

use std::collections::BTreeSet;

use crate::digest::Digest;
use crate::trust::GatewayId;

const WATCHED: usize = 3;

/// The gateways that follow `of` on the ring of keys.
pub fn neighbours(of: GatewayId, others: impl Iterator<Item = GatewayId>) -> BTreeSet<GatewayId> {
    let ring: BTreeSet<_> = others.filter(|other| *other != of).collect();
    ring.range(of..).chain(ring.range(..of)).take(WATCHED).copied().collect()
}

/// Rendezvous hashing: the gateway with the highest weight takes on `subject`.
pub fn weight(subject: &[u8], gateway: &GatewayId) -> u64 {
    Digest::of(&[subject, &gateway.0].concat()).prefix()
}
