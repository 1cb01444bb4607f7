//! What a gateway can lend: each rigid pod's slack, and what nobody has reserved.

use std::collections::BTreeMap;
use std::time::Duration;

use super::forecast::{Forecaster, History};
use super::peer::{Guest, Host, choose_peer};
use super::{PodId, Tenant};
use crate::models::Advisor;
use crate::placement::NOMINAL;
use crate::spec::Class;
use crate::units::{Bytes, Millicores, Resources, Time};
use crate::wire::Usage;

/// The gateway as a whole.
#[derive(Clone, Copy, Debug)]
pub struct Ground {
    pub capacity: Resources,
    pub memory_available: Option<Bytes>,
}

impl Ground {
    /// Never lent: the system needs some, and a rigid pod can grow between two samples.
    fn margin(self) -> Bytes {
        Bytes(self.capacity.memory.0 / 10)
    }

    /// What elastic pods could take on top of what they hold, whoever else uses the machine.
    pub fn headroom(self) -> Option<Bytes> {
        self.memory_available.map(|available| available - self.margin())
    }

    pub fn is_short_of_memory(self) -> bool {
        self.memory_available.is_some_and(|available| available.0 < self.margin().0 / 2)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Source {
    Peer(PodId),
    Unreserved,
}

struct Watched {
    since: Time,
    reservation: Resources,
    history: History,
    /// What to keep back for a guest of each life, as of the last sample.
    peaks: BTreeMap<Option<Duration>, Resources>,
}

/// The use of a gateway's pods.
#[derive(Default)]
pub(super) struct Uses {
    /// A pod whose use is unknown is in neither, and lends nothing.
    now: BTreeMap<PodId, Resources>,
    rigid: BTreeMap<PodId, Watched>,
    measured: Time,
    forecaster: Forecaster,
}

impl Uses {
    pub fn measure(&mut self, tenants: &[Tenant], usage: &BTreeMap<PodId, Usage>, now: Time) {
        self.now = usage.iter().filter_map(|(pod, usage)| Some((pod.clone(), usage.known()?))).collect();
        let elapsed = now - std::mem::replace(&mut self.measured, now);
        let mut before = std::mem::take(&mut self.rigid);
        for tenant in tenants.iter().filter(|it| it.class == Class::Rigid && NOMINAL.fits_in(it.amount)) {
            let Some(used) = self.now.get(&tenant.id) else { continue };
            let known = before.remove(&tenant.id).filter(|known| known.reservation == tenant.amount);
            let mut watched = known.unwrap_or_else(|| Watched {
                since: now,
                reservation: tenant.amount,
                history: History::new(tenant.amount),
                peaks: BTreeMap::new(),
            });
            watched.history.record(*used, elapsed);
            watched.peaks.clear();
            self.rigid.insert(tenant.id.clone(), watched);
        }
        let histories: Vec<_> = self.rigid.values().map(|watched| &watched.history).collect();
        self.forecaster.observe(&histories, elapsed);
    }

    pub fn of(&self, pod: &PodId) -> Option<Resources> {
        self.now.get(pod).copied()
    }

    /// What will stay free of a rigid pod's reservation over a guest's life.
    fn promise(&mut self, pod: &PodId, life: Option<Duration>, advisor: &Advisor) -> Option<Resources> {
        if !self.rigid.get(pod)?.peaks.contains_key(&life) {
            let histories: Vec<_> = self.rigid.values().map(|watched| &watched.history).collect();
            let peaks = self.forecaster.peaks(&histories, life, advisor);
            self.rigid
                .values_mut()
                .zip(peaks)
                .for_each(|(watched, peak)| _ = watched.peaks.insert(life, peak));
        }
        let watched = self.rigid.get(pod)?;
        Some(watched.reservation - *watched.peaks.get(&life)?)
    }
}

struct Pool {
    source: Source,
    /// What is free at this moment, if no guest were in it.
    size: Resources,
    lent: Resources,
    remaining: Option<Duration>,
}

/// The pools during one round of lending.
pub(super) struct Pools<'a> {
    all: Vec<Pool>,
    pub uses: &'a mut Uses,
    advisor: &'a Advisor,
}

impl<'a> Pools<'a> {
    pub fn new(tenants: &[Tenant], ground: Ground, uses: &'a mut Uses, advisor: &'a Advisor) -> Self {
        let mut unreserved = ground.capacity - Resources { cpu: Millicores(0), memory: ground.margin() };
        let mut all = Vec::new();
        for tenant in tenants.iter().filter(|tenant| tenant.class == Class::Rigid) {
            let used = uses.of(&tenant.id);
            unreserved = unreserved - tenant.amount.max(used.unwrap_or(NOMINAL));
            if let Some((used, watched)) = used.zip(uses.rigid.get(&tenant.id)) {
                let remaining = tenant.life.map(|life| life.saturating_sub(uses.measured - watched.since));
                let (source, lent) = (Source::Peer(tenant.id.clone()), Resources::default());
                all.push(Pool { source, size: tenant.amount - used, lent, remaining });
            }
        }
        all.push(Pool {
            source: Source::Unreserved,
            size: unreserved,
            lent: Resources::default(),
            remaining: None,
        });
        Self { all, uses, advisor }
    }

    /// What is free and not lent at this moment.
    pub fn left(&self, source: &Source) -> Option<Resources> {
        self.all.iter().find(|pool| pool.source == *source).map(|pool| pool.size - pool.lent)
    }

    pub fn take(&mut self, source: &Source, amount: Resources) {
        self.all.iter_mut().filter(|pool| pool.source == *source).for_each(|pool| pool.lent += amount);
    }

    /// What each pool can be relied on for over a life, if no guest were in it.
    fn promises(&mut self, life: Option<Duration>) -> Vec<Resources> {
        let promise = |pool: &Pool| match &pool.source {
            Source::Peer(pod) => {
                pool.size.min(self.uses.promise(pod, life, self.advisor).unwrap_or_default())
            }
            Source::Unreserved => pool.size,
        };
        self.all.iter().map(promise).collect()
    }

    /// What each rigid pod could still lend over a life.
    pub fn hosts(&mut self, life: Option<Duration>) -> Vec<Host> {
        let peers = self.promises(life).into_iter().zip(&self.all);
        let peers = peers.filter(|(_, pool)| pool.source != Source::Unreserved);
        peers.map(|(promise, pool)| Host { slack: promise - pool.lent, remaining: pool.remaining }).collect()
    }

    /// A peer if there is one, and else what is unreserved.
    pub fn find(&mut self, tenant: &Tenant) -> Option<Source> {
        let guest = Guest { demand: tenant.amount, life: tenant.life };
        let choice = choose_peer(&guest, &self.hosts(tenant.life), self.advisor);
        let fits = |pool: &&Pool| guest.demand.fits_in(pool.size - pool.lent);
        let pool = choice.map_or(self.all.last().filter(fits), |choice| self.all.get(choice.host));
        pool.map(|pool| pool.source.clone())
    }

    /// The pools that could hold a guest if the others left.
    pub fn could_hold(&mut self, tenant: &Tenant) -> Vec<Source> {
        let pools = self.promises(tenant.life).into_iter().zip(&self.all);
        pools
            .filter(|(promise, _)| tenant.amount.fits_in(*promise))
            .map(|(_, pool)| pool.source.clone())
            .collect()
    }

    /// All that guests may use together at this moment.
    pub fn size(&self) -> Resources {
        self.all.iter().map(|pool| pool.size).sum()
    }

    /// All that they can count on. Memory cannot be taken back, so it is handed out by this.
    pub fn lasting_memory(&mut self) -> Bytes {
        self.promises(None).into_iter().map(|promise| promise.memory).sum()
    }
}
