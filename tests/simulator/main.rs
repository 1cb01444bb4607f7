//! Scenarios for the site simulator. `COVEY_SEEDS=FIRST..END` runs others than the usual seeds.

mod gate;
mod jobs;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use covey_shared::spec::Order;
use covey_tests::simulator::{Behaviour, Blueprint, Faults, Sabotage, World, seconds};

fn seeds(usual: u64) -> Result<Range<u64>> {
    let Ok(chosen) = std::env::var("COVEY_SEEDS") else { return Ok(0..usual) };
    let (first, end) = chosen.split_once("..").context("COVEY_SEEDS must be FIRST..END")?;
    Ok(first.parse()?..end.parse()?)
}

fn for_each_seed(usual: u64, scenario: impl Fn(u64) -> Result<()>) -> Result<()> {
    seeds(usual)?.try_for_each(|seed| scenario(seed).with_context(|| format!("seed {seed}")))
}

fn settled(seed: u64, gateways: usize, blueprint: Blueprint) -> Result<World> {
    let mut world = World::new(seed, gateways)?;
    world.deploy(blueprint)?;
    world.converge()?;
    Ok(world)
}

/// Several releases, some of them broken, each at a random moment of the one before.
fn releases(world: &mut World, blueprint: impl Fn(&mut World) -> Blueprint) -> Result<()> {
    for version in 2..6 {
        let behaviour = if world.pick(3) == 0 { Behaviour::Crashes } else { Behaviour::Works };
        let blueprint = Blueprint { version, behaviour, ..blueprint(world) };
        world.deploy(blueprint)?;
        world.run_for(0..40_000)?;
    }
    world.converge()
}

fn stop_first(seed: u64, sabotage: Option<Sabotage>) -> Result<()> {
    let blueprint = Blueprint {
        replicas: 4,
        order: Some(Order::StopFirst),
        parallelism: Some(1),
        ..Blueprint::default()
    };
    let mut world = settled(seed, 4, blueprint)?;
    (world.floor, world.faults, world.rivals, world.sabotage) =
        (3, Faults::GENTLE, seed.is_multiple_of(2), sabotage);
    releases(&mut world, |_| blueprint)
}

#[test]
fn stop_first_updates_keep_the_floor_even_under_rival_proposers() -> Result<()> {
    for_each_seed(30, |seed| stop_first(seed, None))
}

#[test]
fn a_service_never_goes_dark_while_its_scale_and_its_floor_change() -> Result<()> {
    for_each_seed(30, |seed| {
        let mut world = settled(seed, 2 + seed as usize % 4, Blueprint::default())?;
        (world.floor, world.faults) = (1, Faults::GENTLE);
        releases(&mut world, |world| Blueprint { replicas: 1 + world.pick(5) as u32, ..Blueprint::default() })
    })
}

fn moves(seed: u64, sabotage: Option<Sabotage>) -> Result<()> {
    let blueprint = Blueprint { replicas: 2, ..Blueprint::default() };
    let mut world = settled(seed, 3 + seed as usize % 3, blueprint)?;
    (world.faults, world.sabotage) = (Faults::ALL, sabotage);
    for round in 2..10 {
        match world.pick(3) {
            0 => world.deploy(Blueprint { version: round, db_version: round, ..blueprint })?,
            _ => world.move_data()?,
        }
        world.run_for(0..30_000)?;
    }
    world.converge()
}

#[test]
fn data_runs_at_most_once_and_is_never_left_behind_through_moves_and_power_cuts() -> Result<()> {
    for_each_seed(30, |seed| moves(seed, None))
}

#[test]
fn rollouts_finish_with_a_gateway_dead_even_on_a_site_of_two() -> Result<()> {
    for_each_seed(20, |seed| {
        let gateways = 2 + seed as usize % 3;
        let blueprint = Blueprint {
            replicas: gateways as u32,
            order: [None, Some(Order::StopFirst)][seed as usize % 2],
            ..Blueprint::default()
        };
        let mut world = settled(seed, gateways, blueprint)?;
        world.deploy(Blueprint { version: 2, db_version: 2, ..blueprint })?;
        world.run_for(0..12_000)?;
        let victim = world.pick(gateways);
        world.kill(victim);
        world.converge()?;
        releases(&mut world, |_| blueprint)
    })
}

#[test]
fn two_operators_who_deploy_at_once_leave_one_release() -> Result<()> {
    for_each_seed(20, |seed| {
        let blueprint = Blueprint { replicas: 2, ..Blueprint::default() };
        let mut world = settled(seed, 2 + seed as usize % 3, blueprint)?;
        (world.floor, world.faults) = (1, Faults::GENTLE);
        for version in [2, 4] {
            world.deploy(Blueprint { version, ..blueprint })?;
            world.deploy(Blueprint {
                version: version + 1,
                replicas: 3,
                db_version: version,
                ..blueprint
            })?;
            world.run_for(0..20_000)?;
        }
        world.converge()
    })
}

#[test]
fn a_calm_site_downloads_each_blob_once_and_fails_over_with_no_download() -> Result<()> {
    for_each_seed(4, |seed| {
        let blueprint = Blueprint { replicas: 3, ..Blueprint::default() };
        let mut world = settled(seed, 5 + 5 * (seed as usize % 4), blueprint)?;
        world.deploy(Blueprint { version: 2, ..blueprint })?;
        world.converge()?;
        let hosts = world.hosts("web");
        world.lose_broker()?;
        world.run(seconds(40))?;
        world.converge()?;
        ensure!(world.hosts("web") == hosts, "a lost broker moved replicas");
        world.kill(hosts[0]);
        world.run(seconds(8))?;
        ensure!(world.ready("web") == 3, "no failover");
        ensure!(
            world.downloads.len() == 6 && world.downloads.values().all(|count| *count == 1),
            "{:?}",
            world.downloads
        );
        Ok(())
    })
}

#[test]
fn a_replica_fails_over_while_a_rollout_waits_for_its_window() -> Result<()> {
    for_each_seed(6, |seed| {
        let blueprint = Blueprint { replicas: 1 + seed as u32 % 3, ..Blueprint::default() };
        let mut world = settled(seed, 4, blueprint)?;
        world.set_windows(false)?;
        world.deploy(Blueprint { version: 2, ..blueprint })?;
        world.run(seconds(60))?;
        world.kill(world.hosts("web")[0]);
        world.run(seconds(10))?;
        ensure!(world.ready("web") == blueprint.replicas as usize, "no failover");
        world.set_windows(true)?;
        world.converge()
    })
}

/// Some seed fails, and in the way that the guard is there to prevent.
fn notices(
    sabotage: Sabotage,
    scenario: fn(u64, Option<Sabotage>) -> Result<()>,
    symptoms: &[&str],
) -> Result<()> {
    let is_symptom =
        |error: anyhow::Error| symptoms.iter().any(|symptom| format!("{error:#}").contains(symptom));
    ensure!(
        (0..200).any(|seed| scenario(seed, Some(sabotage)).is_err_and(is_symptom)),
        "{sabotage:?} went unnoticed"
    );
    Ok(())
}

#[test]
fn the_checks_notice_each_guard_being_switched_off() -> Result<()> {
    let data = ["runs twice", "without what it last wrote"];
    notices(Sabotage::Gate, stop_first, &["below the floor"])?;
    notices(Sabotage::Health, stop_first, &["a release that crashes"])?;
    notices(Sabotage::Repair, stop_first, &["did not converge"])?;
    notices(Sabotage::Handover, moves, &data)?;
    notices(Sabotage::UnsyncedDisk, moves, &data)
}
