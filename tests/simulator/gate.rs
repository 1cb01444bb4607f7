//! The gate by itself, with every replica wanting to stop. Its rarest races need more runs than a whole site allows.

use anyhow::{Result, ensure};
use covey_shared::names::{ContainerId, ServiceName};
use covey_shared::rollout::{Gate, GateStatus, Replicas};
use covey_shared::trust::PublicKey;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const REPLICAS: usize = 3;
const FLOOR: u32 = 1;

#[derive(Default)]
struct Replica {
    gate: Gate,
    wants_to_stop: bool,
    /// Every status that it has published. Any of them may still arrive.
    published: Vec<GateStatus>,
    /// How many of each other replica's it has heard of.
    heard: [usize; REPLICAS],
}

/// True if the floor held.
fn run(seed: u64, counter_is_durable: bool) -> Result<bool> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let (container, service): (ContainerId, ServiceName) = ("c".parse()?, "web".parse()?);
    let mut replicas: [Replica; REPLICAS] = Default::default();
    replicas.iter_mut().for_each(|replica| replica.gate.counter = rng.random_range(0..5));
    for _ in 0..80 {
        let (me, other) = (rng.random_range(0..REPLICAS), rng.random_range(0..REPLICAS));
        let (count, replica) = (replicas[other].published.len(), &mut replicas[me]);
        match rng.random_range(0..10) {
            0 | 1 => replica.wants_to_stop = true,
            2 => {
                replica.heard = Default::default();
                replica.gate.counter *= u64::from(counter_is_durable);
            }
            _ => {
                replica.heard[other] =
                    replica.heard[other].max(rng.random_range(count.saturating_sub(4)..=count))
            }
        }

        let mut gate = replicas[me].gate.clone();
        let status_of = |other: usize| {
            Some((
                PublicKey([other as u8; 32]),
                replicas[other].published.get(replicas[me].heard[other].checked_sub(1)?)?,
            ))
        };
        let others = (0..REPLICAS).filter(|other| *other != me).filter_map(status_of).collect();
        let site = Replicas { me: PublicKey([me as u8; 32]), ready: vec![(&container, &service)], others };
        if replicas[me].wants_to_stop
            && gate.passed.is_empty()
            && gate.ask(&container, &service, FLOOR, &site)
        {
            gate.pass(&container);
        }
        let status = gate.status(&site);
        replicas[me].gate = gate;
        if replicas[me].published.last() != Some(&status) {
            replicas[me].published.push(status);
        }
    }
    Ok(replicas.iter().filter(|replica| replica.gate.passed.is_empty()).count() >= FLOOR as usize)
}

#[test]
fn the_floor_holds_only_with_a_durable_counter() -> Result<()> {
    let broken = |durable| {
        (0..10_000).map(|seed| run(seed, durable).map(|held| usize::from(!held))).sum::<Result<usize>>()
    };
    let (with, without) = (broken(true)?, broken(false)?);
    println!("of 10,000 runs, {with} broke the floor, and {without} without the durable counter");
    ensure!(with == 0 && without > 0);
    Ok(())
}
