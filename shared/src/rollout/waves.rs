//! Picks the gateways that switch next.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Paces, Plan, Standing, Verdict};
use crate::names::ServiceName;
use crate::trust::GatewayId;
use crate::wire::Phase;

#[derive(Debug, Default, PartialEq)]
pub struct Wave {
    /// These only add replicas or replace broken ones, and go at once.
    pub harmless: Vec<GatewayId>,
    /// These replace or stop ready replicas, and go after `delay`.
    pub interrupting: Vec<GatewayId>,
    pub delay: Duration,
}

/// `standings` come in the order in which gateways should go.
pub fn next_wave(plan: &Plan, standings: &[Standing], paces: &Paces) -> Wave {
    let mut wave = Wave::default();
    let on_trial = !plan.is_proven();
    // Everything is fetched and verified everywhere before anything changes.
    if matches!(plan.verdict, Verdict::Halted(_)) || (on_trial && standings.iter().any(Standing::is_fetching))
    {
        return wave;
    }
    let prepared =
        standings.iter().filter(|standing| !standing.cleared).filter_map(|standing| match standing.phase {
            Some(Phase::Prepared { interrupts }) => Some((standing.gateway, interrupts)),
            _ => None,
        });
    wave.harmless
        .extend(prepared.clone().filter(|(_, interrupts)| interrupts.is_empty()).map(|(gateway, _)| gateway));
    let busy = |standing: &Standing| {
        standing.is_switching()
            || (wave.harmless.contains(&standing.gateway) && !standing.services.is_empty())
    };
    if standings.iter().any(busy) {
        return wave;
    }

    let mut taken: BTreeMap<&ServiceName, u32> = BTreeMap::new();
    for (gateway, interrupts) in prepared.filter(|(_, interrupts)| !interrupts.is_empty()) {
        let has_room = |service: &ServiceName| {
            let mut holders = standings.iter().filter(|standing| standing.services.contains(&service));
            let proven = !on_trial || holders.clone().any(Standing::is_settled);
            !holders.any(Standing::is_fetching)
                && taken.get(service).copied().unwrap_or(0) < paces.of(service).at_once(proven)
        };
        if interrupts.iter().all(has_room) {
            for service in interrupts {
                *taken.entry(service).or_default() += 1;
                wave.delay = wave.delay.max(paces.of(service).delay);
            }
            wave.interrupting.push(gateway);
        }
    }
    if plan.wave == 0 {
        wave.delay = Duration::ZERO;
    }
    wave
}
