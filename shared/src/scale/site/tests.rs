use super::*;
use crate::clock::Clock;
use crate::models::Advisor;
use crate::scale::Size;
use crate::trust::{GatewayId, Identity};
use crate::units::{Millicores, Time};
use crate::wire::{Audience, Usage};

const SECOND: Duration = Duration::from_secs(1);

/// Three gateways with a replica each, whose requests cost 5 ms.
struct Site {
    spec: Autoscale,
    ids: Vec<GatewayId>,
    scalers: Vec<Scaler>,
    standing: Standing,
    proposer: usize,
    /// Nothing from it or for it arrives.
    cut_off: Option<usize>,
    wishes: Vec<u32>,
    now: Time,
}

impl Site {
    fn new() -> Self {
        let (min_cpu, max_cpu, latency) = (Millicores(100), Millicores(1000), Some(SECOND / 10));
        let bounds = Bounds { min_replicas: 3, max_replicas: 8, min_cpu, max_cpu, latency };
        let random = &mut <rand_chacha::ChaCha20Rng as rand::SeedableRng>::seed_from_u64(1);
        let ids: Vec<_> = (0..3).map(|_| Identity::generate(random).public()).collect();
        let standing = Standing {
            gateways: ids.iter().copied().collect(),
            wanted: 3,
            seated: 3,
            ready: 3,
            cpu_limit: None,
            cores: Millicores(4000),
            is_committed: true,
        };
        let spec = Autoscale { bounds, interval: SECOND * 15, recommend: false };
        let scalers = ids.iter().map(|_| Scaler::default()).collect();
        Self {
            spec,
            ids,
            scalers,
            standing,
            proposer: 0,
            cut_off: None,
            wishes: Vec::new(),
            now: Time::default(),
        }
    }

    /// `rate` is each replica's.
    fn run(&mut self, seconds: u32, rate: u32) {
        for _ in 0..seconds {
            self.now = self.now + SECOND;
            for at in 0..3 {
                let limit = self.cpu(at);
                let is_full = rate * 5 >= limit.0;
                let latency = if is_full { SECOND } else { SECOND / 100 } * rate;
                let (cpu, throttled_permille) =
                    (Some(limit.min(Millicores(rate * 5))), Some(u16::from(is_full) * 1000));
                let usage = Usage { cpu, memory: None, throttled_permille };
                self.scalers[at].measure(
                    &self.spec,
                    SECOND,
                    Some(Served { requests: rate.into(), latency }),
                    &[usage],
                );
            }
            (0..3).for_each(|_| self.exchange());
        }
    }

    fn exchange(&mut self) {
        let (me, clock) = (self.ids[self.proposer], &Clock::at(self.now));
        let wish = self.scalers[self.proposer].steer(
            (&self.spec, &self.standing),
            me,
            &Advisor::rules_only(),
            clock,
        );
        self.wishes.extend(wish);
        for from in 0..3 {
            for (audience, note) in self.scalers[from].drain() {
                let hears =
                    |to: &usize| audience == Audience::All || audience == Audience::One(self.ids[*to]);
                for to in (0..3)
                    .filter(hears)
                    .filter(|to| *to != from && self.cut_off.is_none_or(|it| it != from && it != *to))
                {
                    self.scalers[to].hear(self.ids[from], note.clone(), self.now);
                }
            }
        }
    }

    fn cpu(&mut self, at: usize) -> Millicores {
        self.scalers[at].cpu(&self.spec, &Clock::at(self.now))
    }

    fn last(&self) -> Sizing {
        self.scalers[self.proposer].account(self.now).unwrap().steps.pop().unwrap().1
    }
}

#[test]
fn a_silent_gateway_counts_like_the_others_and_lifts_its_own_limit() {
    let mut site = Site::new();
    site.run(600, 20);
    assert!(site.cpu(2) < Millicores(500) && site.cpu(2) == site.cpu(0), "{:?}", site.last());
    site.cut_off = Some(2);
    site.run(70, 20);
    assert_eq!((site.last().rate, site.last().cpu_used), (Some(60.0), Some(Millicores(300))));
    assert!(site.cpu(1) < Millicores(500) && site.cpu(2) == Millicores(1000));
}

#[test]
fn an_overload_does_not_wait_for_the_next_tick() {
    let mut site = Site::new();
    site.run(602, 10);
    let before = site.cpu(1);
    site.run(4, 100);
    assert!(site.cpu(1) > before, "{before} after {:?}", site.last());
}

#[test]
fn a_proposer_that_has_forgotten_gets_its_lesson_back_from_a_neighbour() {
    let mut site = Site::new();
    site.run(700, 20);
    let lesson = site.scalers[0].lesson.clone();
    assert_eq!(lesson.as_ref().map(|lesson| lesson.count), Some(2));
    site.scalers[0] = Scaler::default();
    site.run(17, 20);
    assert_eq!(site.scalers[0].lesson, lesson);
}

#[test]
fn replicas_stay_during_a_rollout_and_a_wish_with_no_room_is_made_once() {
    let mut site = Site::new();
    site.standing.is_committed = false;
    site.run(120, 400);
    assert_eq!((site.wishes.len(), site.last().hindrance), (0, Some(Hindrance::Rollout)));
    site.standing.is_committed = true;
    site.run(15, 400);
    site.standing.wanted = site.wishes[0];
    site.wishes.clear();
    site.run(300, 400);
    assert!(site.standing.wanted > 3 && site.wishes.is_empty(), "{:?}", site.wishes);
    assert_eq!(site.last().hindrance, Some(Hindrance::NoRoom));
    assert_eq!(site.last().to, Size { replicas: 3, cpu: Millicores(1000) });
    site.run(60, 10);
    assert_eq!(site.wishes.last(), Some(&3));
}

#[test]
fn advice_asks_for_no_replica() {
    let mut site = Site::new();
    (site.spec.recommend, site.standing.cpu_limit) = (true, Some(Millicores(1000)));
    site.run(300, 400);
    assert!(site.last().to.replicas > 3 && site.wishes.is_empty(), "{:?}", site.last());
}
