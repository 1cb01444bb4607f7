//! Jobs: at least once whatever happens, and only once unless a gateway is lost or cut off.

use anyhow::{Result, ensure};
use covey_tests::simulator::{Blueprint, Faults, Sabotage, seconds};

use crate::{for_each_seed, notices, settled};

fn stream(seed: u64, sabotage: Option<Sabotage>) -> Result<()> {
    let gateways = 1 + seed as usize % 4;
    let mut world = settled(seed, gateways, Blueprint::default())?;
    (world.faults, world.sabotage) = (Faults::ALL, sabotage);
    for id in 0..12 {
        let length = world.pick(20_000) as u64;
        world.submit(id, length)?;
        world.run_for(0..6000)?;
    }
    (0..gateways).for_each(|node| world.power_cut(node));
    world.converge()
}

#[test]
fn accepted_jobs_run_through_every_fault_and_a_power_cut_of_all() -> Result<()> {
    for_each_seed(8, |seed| stream(seed, None))
}

#[test]
fn a_job_on_two_disks_outlives_any_one_gateway() -> Result<()> {
    for_each_seed(6, |seed| {
        let gateways = 2 + seed as usize % 3;
        let mut world = settled(seed, gateways, Blueprint::default())?;
        (0..10).try_for_each(|id| world.submit(id, 5000))?;
        let is_safe = (0..3000).any(|_| world.run_for(10..11).is_ok() && world.jobs_are_safe());
        ensure!(is_safe, "the jobs were not accepted");
        let victim = world.pick(gateways);
        world.kill(victim);
        world.converge()
    })
}

fn repeats(seed: u64, sabotage: Option<Sabotage>) -> Result<()> {
    let gateways = 2 + seed as usize % 4;
    let mut world = settled(seed, gateways, Blueprint::default())?;
    world.sabotage = sabotage;
    for _ in 0..6 {
        world.faults.messages = seed.is_multiple_of(2);
        for _ in 0..6 {
            let id = world.pick(12) as u32;
            (0..2).try_for_each(|_| world.submit(id, 9000))?;
            world.run_for(0..700)?;
        }
        // Lost messages could draw a restart out until it looks like a lost gateway.
        world.faults.messages = false;
        let node = world.pick(gateways);
        world.restart_agent(node);
        world.run(seconds(8))?;
    }
    world.converge()?;
    ensure!(world.most_starts() == 1, "a job ran twice");
    Ok(())
}

#[test]
fn a_job_runs_once_though_its_id_is_repeated_and_agents_restart() -> Result<()> {
    for_each_seed(8, |seed| repeats(seed, None))
}

#[test]
fn a_replayed_job_does_not_run_once_its_id_is_forgotten_unless_the_epoch_is_forged() -> Result<()> {
    const JOBS: u32 = 560;
    let mut world = settled(0, 2, Blueprint::default())?;
    for id in 0..JOBS {
        world.submit(id * 3, 10)?;
        world.run_for(300..301)?;
    }
    world.converge()?;
    ensure!(world.remembered_jobs() < JOBS as usize, "no job is forgotten");
    for (sabotage, starts) in [(None, 1..2), (Some(Sabotage::Epoch), 2..u32::MAX)] {
        world.sabotage = sabotage;
        world.replay(100);
        world.run(seconds(30))?;
        ensure!(starts.contains(&world.most_starts()), "{} starts with {sabotage:?}", world.most_starts());
    }
    Ok(())
}

#[test]
fn the_checks_notice_unsynced_jobs_and_an_unheeded_poll() -> Result<()> {
    notices(Sabotage::UnsyncedDisk, stream, &["has not run to its end"])?;
    notices(Sabotage::Poll, repeats, &["ran twice"])
}
