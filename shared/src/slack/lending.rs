//! Seats a gateway's elastic pods, caps them, and throttles and evicts them when rigid pods need their own.

use std::collections::BTreeMap;
use std::time::Duration;

use super::pools::{Pools, Source, Uses};
use super::{Cap, Eviction, Ground, Loan, Lodging, PodId, Tenant};
use crate::clock::Clock;
use crate::models::Advisor;
use crate::names::ContainerId;
use crate::placement::NOMINAL;
use crate::spec::Class;
use crate::units::{Bytes, Millicores, Resources, Time};
use crate::wire::Usage;

/// A rigid pod's burst that ends within this time evicts nobody.
const THROTTLED_FOR: Duration = Duration::from_secs(10);
/// After an eviction. It doubles with each, since the engine's work on a start and a stop yields to nobody.
const REST: Duration = Duration::from_secs(15);
/// A pod that has waited so long is overtaken no more.
const OVERTAKEN_FOR: Duration = Duration::from_secs(60);
/// A pod that has waited so long takes the place of one that has no end and has run as long.
const TURN: Duration = Duration::from_secs(600);
/// The kernel takes no smaller quota.
const LEAST_CPU: Millicores = Millicores(10);

#[derive(Clone, Debug, PartialEq)]
enum Place {
    Seated(Source),
    /// `source` is unknown for a pod that was found running.
    Throttled {
        source: Option<Source>,
        since: Time,
    },
    Queued {
        after: Option<Eviction>,
    },
}

#[derive(Clone, Debug)]
struct Stay {
    place: Place,
    /// When it was seated or queued.
    since: Time,
    evictions: u32,
    killed: Option<u64>,
}

impl Stay {
    fn evict(&mut self, why: Eviction, now: Time) {
        let evictions = self.evictions.saturating_add(1);
        *self = Self { place: Place::Queued { after: Some(why) }, since: now, evictions, ..*self };
    }

    fn is_queued(&self) -> bool {
        matches!(self.place, Place::Queued { .. })
    }
}

type Stays<'a> = Vec<(&'a Tenant, Stay)>;

/// What a gateway could still lend.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Offer {
    pub slack: Vec<Resources>,
    pub unreserved: Resources,
}

impl Offer {
    /// Use never stands still, so a small change is not worth telling.
    pub fn differs_from(&self, slack: &[Resources], unreserved: Resources) -> bool {
        let is_near = |(a, b): (&Resources, &Resources)| {
            let band = Resources { cpu: Millicores(a.cpu.0 / 8), memory: Bytes(a.memory.0 / 8) };
            (a.max(*b) - a.min(*b)).fits_in(band.max(NOMINAL))
        };
        self.slack.len() != slack.len()
            || !self.slack.iter().zip(slack).chain([(&self.unreserved, &unreserved)]).all(is_near)
    }
}

#[derive(Default)]
pub struct Lending {
    uses: Uses,
    stays: BTreeMap<PodId, Stay>,
    loans: BTreeMap<PodId, Loan>,
    caps: BTreeMap<ContainerId, Cap>,
    offer: Offer,
    /// Memory comes back only once a pod has stopped, so one is evicted for it at a time.
    evicted_for_memory: Option<PodId>,
}

impl Lending {
    pub fn measure(&mut self, tenants: &[Tenant], usage: &BTreeMap<PodId, Usage>, now: Time) {
        self.uses.measure(tenants, usage, now);
    }

    /// True if a pod's leave to run has changed.
    pub fn lend(&mut self, tenants: &[Tenant], ground: Ground, advisor: &Advisor, clock: &Clock) -> bool {
        let mut stays = self.stays_of(tenants, clock.now);
        let mut pools = Pools::new(tenants, ground, &mut self.uses, advisor);
        let is_stopping = |id: &mut PodId| {
            stays
                .iter()
                .any(|(guest, stay)| guest.id == *id && stay.is_queued() && !guest.containers.is_empty())
        };
        self.evicted_for_memory.take_if(|id| !is_stopping(id));
        if self.evicted_for_memory.is_none() {
            self.evicted_for_memory = evict_for_memory(&mut stays, &pools, ground, clock.now);
        }
        keep_seats(&mut stays, &mut pools, clock);
        serve_queue(&mut stays, &mut pools, ground, clock);

        let loans = loans(&stays, tenants, &mut pools, ground);
        // What is offered must be such that it would be seated.
        let most = Resources { cpu: Millicores(u32::MAX), memory: ground.headroom().unwrap_or_default() };
        let slack = pools.hosts(None).into_iter().map(|host| host.slack.min(most));
        self.offer = Offer {
            slack: slack.filter(|slack| NOMINAL.fits_in(*slack)).collect(),
            unreserved: pools.left(&Source::Unreserved).unwrap_or_default().min(most),
        };
        let spare = pools.size().cpu;
        let caps = stays.iter().zip(&loans).flat_map(|((guest, _), (_, loan))| {
            guest.containers.iter().map(move |container| (container.clone(), Cap::of(guest, loan, spare)))
        });
        self.caps = caps.collect();
        self.stays = stays.into_iter().map(|(guest, stay)| (guest.id.clone(), stay)).collect();
        let before = std::mem::replace(&mut self.loans, loans.into_iter().collect());
        let leave = |loan: &Loan| loan.lodging.may_run();
        self.loans.iter().any(|(id, loan)| before.get(id).map(leave) != Some(leave(loan)))
    }

    /// The longest stay or wait comes first.
    fn stays_of<'a>(&mut self, tenants: &'a [Tenant], now: Time) -> Stays<'a> {
        let guests = tenants.iter().filter(|tenant| tenant.class == Class::Elastic).map(|guest| {
            let place = match guest.containers.is_empty() {
                true => Place::Queued { after: None },
                false => Place::Throttled { source: None, since: now },
            };
            let new = Stay { place, since: now, evictions: 0, killed: guest.killed };
            let mut stay = self.stays.remove(&guest.id).unwrap_or(new);
            // One that outgrew its cap between two samples was evicted by the kernel, and has not failed.
            let is_capped =
                self.loans.get(&guest.id).is_some_and(|loan| loan.cap.memory < guest.limit.memory);
            if guest.killed.is_some_and(|run| stay.killed.replace(run) != Some(run))
                && is_capped
                && !stay.is_queued()
            {
                stay.evict(Eviction::Memory, now);
            }
            (guest, stay)
        });
        let mut stays: Stays = guests.collect();
        stays.sort_by_key(|(_, stay)| stay.since);
        stays
    }

    /// `None` for a pod that is not elastic, or that the last round did not know of.
    pub fn loan(&self, guest: &PodId) -> Option<&Loan> {
        self.loans.get(guest)
    }

    pub fn loans(&self) -> &BTreeMap<PodId, Loan> {
        &self.loans
    }

    pub fn caps(&self) -> &BTreeMap<ContainerId, Cap> {
        &self.caps
    }

    pub fn offer(&self) -> &Offer {
        &self.offer
    }
}

fn held(guest: &Tenant, pools: &Pools) -> Bytes {
    pools.uses.of(&guest.id).map_or(Bytes(0), |used| used.memory)
}

/// Memory cannot be throttled. The pod that is furthest over what it asked for goes first, then the newest.
fn evict_for_memory(stays: &mut Stays, pools: &Pools, ground: Ground, now: Time) -> Option<PodId> {
    let all: Bytes = stays.iter().map(|(guest, _)| held(guest, pools)).sum();
    if all <= pools.size().memory && !ground.is_short_of_memory() {
        return None;
    }
    let running = stays.iter_mut().filter(|(guest, stay)| !stay.is_queued() && !guest.containers.is_empty());
    let (guest, stay) = running.max_by_key(|(guest, _)| held(guest, pools) - guest.amount.memory)?;
    stay.evict(Eviction::Memory, now);
    Some(guest.id.clone())
}

fn keep_seats(stays: &mut Stays, pools: &mut Pools, clock: &Clock) {
    let mut unsettled = Vec::new();
    for (guest, stay) in stays.iter_mut() {
        let (source, short_since) = match stay.place.clone() {
            Place::Seated(source) => (Some(source), clock.now),
            Place::Throttled { source, since } => (source, since),
            Place::Queued { .. } => continue,
        };
        // Half will do, or a peer that hovers around the line would toss its guest about.
        let enough = Resources { cpu: Millicores(guest.amount.cpu.0 / 2), ..guest.amount };
        match source.clone().filter(|source| pools.left(source).is_some_and(|left| enough.fits_in(left))) {
            Some(source) => {
                pools.take(&source, guest.amount);
                stay.place = Place::Seated(source);
            }
            None => stay.place = Place::Throttled { source, since: short_since },
        }
        unsettled.push((guest, stay));
    }
    for (guest, stay) in unsettled {
        match (&stay.place, &guest.containers[..]) {
            (Place::Seated(Source::Unreserved), _) => {
                if let Some(peer @ Source::Peer(_)) = pools.find(guest) {
                    pools.take(&peer, guest.amount);
                    stay.place = Place::Seated(peer);
                }
            }
            (Place::Throttled { since, .. }, containers) => match pools.find(guest) {
                Some(source) => {
                    pools.take(&source, guest.amount);
                    stay.place = Place::Seated(source);
                }
                None if containers.is_empty() => stay.place = Place::Queued { after: None },
                None if clock.reached(*since + THROTTLED_FOR) => stay.evict(Eviction::Cpu, clock.now),
                None => {}
            },
            _ => {}
        }
    }
}

fn serve_queue(stays: &mut Stays, pools: &mut Pools, ground: Ground, clock: &Clock) {
    // Memory that is unknown is not lent.
    let mut headroom = ground.headroom().unwrap_or_default();
    let mut starving = None;
    for (guest, stay) in stays.iter_mut().filter(|(guest, _)| guest.containers.is_empty()) {
        let Place::Queued { after } = stay.place else { continue };
        if after.is_some() && !clock.reached(stay.since + REST * (1 << (stay.evictions - 1).min(5))) {
            continue;
        }
        if let Some(source) = pools.find(guest).filter(|_| guest.amount.memory <= headroom) {
            pools.take(&source, guest.amount);
            headroom = headroom - guest.amount.memory;
            (stay.place, stay.since) = (Place::Seated(source), clock.now);
        } else if clock.reached(stay.since + OVERTAKEN_FOR) {
            let roomy = pools.could_hold(guest);
            if !roomy.is_empty() {
                starving = Some(roomy).filter(|_| clock.reached(stay.since + TURN));
                break;
            }
        }
    }
    let Some(roomy) = starving else { return };
    let has_had_its_turn = |(guest, stay): &&mut (&Tenant, Stay)| {
        matches!(&stay.place, Place::Seated(source) if roomy.contains(source))
            && guest.life.is_none()
            && clock.reached(stay.since + TURN)
    };
    if let Some((_, stay)) = stays.iter_mut().find(has_had_its_turn) {
        stay.evict(Eviction::Turn, clock.now);
    }
}

/// A seated pod may use all spare CPU. Of memory it gets what it needs, and an equal share of what is over.
fn loans(stays: &Stays, tenants: &[Tenant], pools: &mut Pools, ground: Ground) -> Vec<(PodId, Loan)> {
    let need = |guest: &Tenant, pools: &Pools| Resources {
        memory: guest.amount.memory.max(held(guest, pools)),
        ..guest.amount
    };
    let seated = stays.iter().filter(|(_, stay)| matches!(stay.place, Place::Seated(_)));
    let count = seated.clone().count().max(1) as u32;
    let needed: Resources = seated.map(|(guest, _)| need(guest, pools)).sum();
    let spare_memory = (pools.lasting_memory() - needed.memory).min(ground.headroom().unwrap_or_default());
    let share = Bytes(spare_memory.0 / u64::from(count));
    let cpu = pools.size().cpu;
    let seated = |need: Resources| Resources { cpu: cpu.max(need.cpu), memory: need.memory + share };
    let loan = |(guest, stay): &(&Tenant, Stay)| {
        let name = |peer: &PodId| {
            tenants.iter().find(|it| it.id == *peer).map(|it| it.name.clone()).unwrap_or_default()
        };
        let need = need(guest, pools);
        let (lodging, cap) = match &stay.place {
            Place::Seated(Source::Peer(peer)) => (Lodging::Peer(name(peer)), seated(need)),
            Place::Seated(Source::Unreserved) => (Lodging::Unreserved, seated(need)),
            Place::Throttled { source, .. } => {
                let left = source.as_ref().and_then(|source| pools.left(source)).unwrap_or_default();
                (Lodging::Throttled, Resources { cpu: left.cpu.min(need.cpu).max(LEAST_CPU), ..need })
            }
            // It needs some CPU to end in good order.
            Place::Queued { after } => (Lodging::Queued(*after), need),
        };
        // Memory in use that has not been measured yet must not be cut into.
        let is_unmeasured = !guest.containers.is_empty() && pools.uses.of(&guest.id).is_none();
        let is_found = is_unmeasured && !matches!(stay.place, Place::Seated(_));
        let cap = if is_found { Resources { memory: guest.limit.memory, ..cap } } else { cap };
        (guest.id.clone(), Loan { lodging, cap: cap.min(guest.limit), evictions: stay.evictions })
    };
    stays.iter().map(loan).collect()
}
