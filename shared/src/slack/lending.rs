//! The slack of the rigid pods on one gateway, and who lives in it.

use std::collections::BTreeMap;

use super::peer::{Guest, Host, choose_peer};
use crate::models::Advisor;
use crate::names::ProjectName;
use crate::placement::NOMINAL;
use crate::pods::{Pod, PodKey};
use crate::spec::{Class, Service};
use crate::units::{Bytes, Millicores, Resources, Time};
use crate::wire::Usage;

pub type PodId = (ProjectName, PodKey);

/// What an elastic pod borrows.
pub fn demand(service: &Service) -> Resources {
    service.reservation.max(NOMINAL)
}

#[derive(Debug)]
struct Use {
    since: Time,
    /// Loses a sixteenth with each sample.
    peak: Resources,
}

#[derive(Debug, Default)]
pub struct Lending {
    /// A pod whose use is unknown is not here, and lends nothing.
    uses: BTreeMap<PodId, Use>,
    /// Each elastic pod's peer.
    loans: BTreeMap<PodId, PodId>,
}

fn id(pod: &Pod) -> PodId {
    (pod.release.project.clone(), pod.key.clone())
}

impl Lending {
    pub fn measure(&mut self, usage: &BTreeMap<PodId, Usage>, now: Time) {
        let mut before = std::mem::take(&mut self.uses);
        for (pod, used) in usage.iter().filter_map(|(pod, usage)| Some((pod, usage.known()?))) {
            let Use { since, peak } = before.remove(pod).unwrap_or(Use { since: now, peak: used });
            let decay =
                Resources { cpu: Millicores(peak.cpu.0.div_ceil(16)), memory: Bytes(peak.memory.0 / 16) };
            self.uses.insert(pod.clone(), Use { since, peak: (peak - decay).max(used) });
        }
    }

    /// Ends the loans that no longer fit, and finds a peer for each elastic pod without one.
    pub fn lend(&mut self, pods: &[&Pod], model: &Advisor, now: Time) {
        let before = std::mem::take(&mut self.loans);
        let mut hosts = self.hosts(pods, now);
        let mut guests: Vec<_> = pods.iter().filter(|pod| pod.service.class == Class::Elastic).collect();
        guests.sort_by_key(|pod| !before.contains_key(&id(pod)));
        for pod in guests {
            let guest = Guest { demand: demand(&pod.service), life: pod.service.duration };
            let stays = |(peer, host): &(PodId, Host)| {
                before.get(&id(pod)) == Some(peer) && guest.demand.fits_in(host.slack)
            };
            let choose = || {
                let hosts: Vec<_> = hosts.iter().map(|(_, host)| *host).collect();
                choose_peer(&guest, &hosts, model).map(|choice| choice.host)
            };
            if let Some((peer, host)) =
                hosts.iter().position(stays).or_else(choose).and_then(|at| hosts.get_mut(at))
            {
                host.slack = host.slack - guest.demand;
                self.loans.insert(id(pod), peer.clone());
            }
        }
    }

    fn hosts(&self, pods: &[&Pod], now: Time) -> Vec<(PodId, Host)> {
        let host = |pod: &&Pod| {
            let used = self.uses.get(&id(pod)).filter(|_| pod.service.class == Class::Rigid)?;
            let guests = pods.iter().filter(|guest| self.loans.get(&id(guest)) == Some(&id(pod)));
            let slack =
                pod.service.reservation - used.peak - guests.map(|guest| demand(&guest.service)).sum();
            let remaining = pod.service.duration.map(|life| life.saturating_sub(now - used.since));
            Some((id(pod), Host { slack, remaining }))
        };
        pods.iter().filter_map(host).collect()
    }

    /// What each rigid pod could still lend.
    pub fn slack(&self, pods: &[&Pod], now: Time) -> Vec<Resources> {
        self.hosts(pods, now)
            .into_iter()
            .map(|(_, host)| host.slack)
            .filter(|slack| NOMINAL.fits_in(*slack))
            .collect()
    }

    pub fn peer<'a>(&self, guest: &PodId, pods: &[&'a Pod]) -> Option<&'a Pod> {
        let peer = self.loans.get(guest)?;
        pods.iter().copied().find(|pod| id(pod) == *peer)
    }
}
