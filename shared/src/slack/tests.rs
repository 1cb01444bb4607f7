use std::collections::BTreeMap;
use std::time::Duration;

use super::*;
use crate::clock::Clock;
use crate::models::Advisor;
use crate::pods::PodKey;
use crate::spec::Class;
use crate::units::{Bytes, Millicores, Resources, Time};
use crate::wire::Usage;

fn amount(millicores: u32, mib: u64) -> Resources {
    Resources { cpu: Millicores(millicores), memory: Bytes::mib(mib) }
}

fn id(name: &str) -> PodId {
    ("app".parse().unwrap(), PodKey { service: name.parse().unwrap(), index: 1 })
}

/// One core and 1,000 MiB, all reserved by `host` unless a test says otherwise.
struct Bench {
    lending: Lending,
    tenants: Vec<Tenant>,
    uses: BTreeMap<PodId, Resources>,
    ground: Ground,
    now: Time,
}

impl Bench {
    fn new() -> Self {
        let ground = Ground { capacity: amount(1000, 1000), memory_available: Some(Bytes::mib(900)) };
        let (lending, tenants, uses, now) = Default::default();
        let mut bench = Self { lending, tenants, uses, ground, now };
        bench.add("host", Class::Rigid, amount(1000, 900));
        bench.uses.insert(id("host"), amount(100, 100));
        bench
    }

    fn add(&mut self, name: &str, class: Class, amount: Resources) {
        let limit = Resources { cpu: Millicores(u32::MAX), memory: Bytes(u64::MAX) };
        let containers = Vec::new();
        self.tenants.push(Tenant {
            id: id(name),
            name: name.into(),
            class,
            amount,
            limit,
            life: None,
            containers,
            killed: None,
            is_pinned: false,
        });
    }

    /// Containers start and stop a second after they are told to.
    fn run(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.now = self.now + Duration::from_secs(1);
            let running =
                self.tenants.iter().filter(|it| it.class == Class::Rigid || !it.containers.is_empty());
            let usage = running.filter_map(|tenant| {
                let used = self.uses.get(&tenant.id)?;
                Some((
                    tenant.id.clone(),
                    Usage { cpu: Some(used.cpu), memory: Some(used.memory), ..Usage::default() },
                ))
            });
            self.lending.measure(&self.tenants, &usage.collect(), self.now);
            self.lending.lend(&self.tenants, self.ground, &Advisor::rules_only(), &Clock::at(self.now));
            for tenant in &mut self.tenants {
                let runs = self.lending.loan(&tenant.id).is_some_and(|loan| loan.lodging.may_run());
                tenant.containers = runs.then(|| tenant.name.parse().unwrap()).into_iter().collect();
            }
        }
    }

    fn loan(&self, name: &str) -> &Loan {
        self.lending.loan(&id(name)).unwrap()
    }
}

fn in_host() -> Lodging {
    Lodging::Peer("host".into())
}

#[test]
fn unknown_use_is_never_lent() {
    let mut bench = Bench::new();
    bench.add("guest", Class::Elastic, amount(100, 50));
    bench.uses.clear();
    bench.run(30);
    assert_eq!(bench.loan("guest").lodging, Lodging::Queued(None));
    bench.uses.insert(id("host"), amount(100, 100));
    bench.ground.memory_available = None;
    bench.run(30);
    assert_eq!(bench.loan("guest").lodging, Lodging::Queued(None));
    bench.ground.memory_available = Some(Bytes::mib(900));
    bench.run(1);
    assert_eq!(bench.loan("guest").lodging, in_host());
}

#[test]
fn a_burst_throttles_a_guest_and_a_lasting_rise_evicts_it() {
    let mut bench = Bench::new();
    bench.add("guest", Class::Elastic, amount(200, 50));
    bench.run(30);
    assert_eq!(
        (bench.loan("guest").lodging.clone(), bench.loan("guest").cap.cpu),
        (in_host(), Millicores(900))
    );
    let mut burst = |seconds| {
        bench.uses.insert(id("host"), amount(960, 100));
        bench.run(seconds);
        let during = bench.loan("guest").clone();
        bench.uses.insert(id("host"), amount(100, 100));
        bench.run(1);
        (during.lodging, during.cap.cpu, bench.loan("guest").lodging.may_run())
    };
    assert_eq!(burst(5), (Lodging::Throttled, Millicores(40), true));
    assert_eq!(burst(12), (Lodging::Queued(Some(Eviction::Cpu)), Millicores(200), false));
}

#[test]
fn a_guest_whose_peer_needs_its_cpu_goes_on_in_unreserved_room() {
    let mut bench = Bench::new();
    bench.ground.capacity = amount(2000, 2000);
    bench.add("guest", Class::Elastic, amount(200, 50));
    bench.run(30);
    assert_eq!(bench.loan("guest").lodging, in_host());
    bench.uses.insert(id("host"), amount(1000, 100));
    bench.run(30);
    assert_eq!((&bench.loan("guest").lodging, bench.loan("guest").evictions), (&Lodging::Unreserved, 0));
}

#[test]
fn memory_is_capped_at_what_is_spare_and_taken_back_from_the_greediest() {
    let mut bench = Bench::new();
    for name in ["greedy", "modest"] {
        bench.add(name, Class::Elastic, amount(50, 50));
    }
    bench.run(30);
    bench.uses.extend([(id("greedy"), amount(10, 300)), (id("modest"), amount(10, 40))]);
    bench.run(1);
    let caps = ["greedy", "modest"].map(|name| bench.loan(name).cap.memory);
    assert!(caps[0] >= Bytes::mib(300) && caps[0] + caps[1] <= Bytes::mib(800), "{caps:?}");
    bench.uses.insert(id("host"), amount(100, 700));
    bench.run(3);
    assert_eq!(bench.loan("greedy").lodging, Lodging::Queued(Some(Eviction::Memory)));
    assert_eq!(bench.loan("modest").lodging, in_host());
}

#[test]
fn a_guest_is_evicted_when_something_else_fills_the_memory() {
    let mut bench = Bench::new();
    bench.add("guest", Class::Elastic, amount(50, 50));
    bench.run(30);
    bench.ground.memory_available = Some(Bytes::mib(30));
    bench.run(100);
    assert_eq!(
        (&bench.loan("guest").lodging, bench.loan("guest").evictions),
        (&Lodging::Queued(Some(Eviction::Memory)), 1)
    );
}

#[test]
fn guests_with_no_end_take_turns() {
    let mut bench = Bench::new();
    let names = ["a", "b", "c"];
    names.iter().for_each(|name| bench.add(name, Class::Elastic, amount(500, 50)));
    let mut seconds = [0; 3];
    for _ in 0..3600 {
        bench.run(1);
        let running = names.map(|name| u32::from(bench.loan(name).lodging.may_run()));
        assert!(running.iter().sum::<u32>() <= 1, "{running:?}");
        seconds = std::array::from_fn(|at| seconds[at] + running[at]);
    }
    assert!(seconds.iter().all(|seconds| *seconds > 1000), "{seconds:?}");
}

#[test]
fn small_guests_do_not_overtake_a_large_one_for_ever() {
    let mut bench = Bench::new();
    bench.add("small0", Class::Elastic, amount(250, 50));
    bench.run(30);
    bench.add("large", Class::Elastic, amount(650, 50));
    for turn in 1..12 {
        bench.add(&format!("small{turn}"), Class::Elastic, amount(250, 50));
        bench.run(10);
        bench.tenants.retain(|tenant| tenant.name != format!("small{}", turn - 1));
        bench.run(1);
    }
    assert_eq!(bench.loan("large").lodging, in_host());
}

#[test]
fn a_guest_that_the_kernel_killed_at_its_cap_is_queued_again() {
    let mut bench = Bench::new();
    bench.add("guest", Class::Elastic, amount(50, 50));
    bench.run(30);
    bench.tenants[1].killed = Some(1);
    bench.run(1);
    assert_eq!(bench.loan("guest").lodging, Lodging::Queued(Some(Eviction::Memory)));
    bench.run(30);
    assert_eq!((&bench.loan("guest").lodging, bench.loan("guest").evictions), (&in_host(), 1));
}

#[test]
fn no_more_is_offered_than_would_be_seated() {
    let mut bench = Bench::new();
    bench.ground.memory_available = Some(Bytes::mib(300));
    bench.run(30);
    assert_eq!(bench.lending.offer().slack[0].memory, Bytes::mib(200));
}
