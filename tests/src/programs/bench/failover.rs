//! From a silent power cut to an answer from another gateway, for one replica under default settings.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use covey_tests::images::Image;
use covey_tests::rig::{Gateway, Rig, wait_for, wait_until};
use covey_tests::site::Site;
use covey_tests::swarm::Swarm;

use crate::summary;

const GATEWAYS: u8 = 4;
const RUNS: u64 = 5;
const PATIENCE: Duration = Duration::from_secs(90);
const BUSY: Duration = Duration::from_secs(45);
/// Busy loops for each of the machine's cores.
const OVERLOAD: usize = 16;

pub fn run() -> Result<()> {
    println!(
        "Seconds from a power cut to an answer, on {GATEWAYS} gateways: the median and range of {RUNS} runs.\n"
    );
    let swarm = Swarm::start(GATEWAYS)?;
    swarm.discard_logs();
    let image = swarm.registry().push("app:1", &Image::server("1")?)?;
    swarm.on_every_gateway(|gateway| gateway.docker(&["pull", &image]))?;
    // Its one manager must live.
    swarm.service(&[
        "create",
        "--name=app",
        "--constraint=node.role==worker",
        "--publish=mode=host,published=80,target=80",
        &image,
    ])?;
    let theirs = time(&swarm, |number| swarm.gateway(number).power_on())?;
    println!("{:<28} {}", format!("Docker Swarm {}", swarm.version()?), summary(theirs));
    drop(swarm);

    let site = Site::on(Rig::up(GATEWAYS)?).host(1).host(2).start()?;
    site.discard_logs();
    let image = site.registry().push("app:1", &Image::server("1")?)?;
    site.deploy(
        "app",
        &format!("services: {{web: {{image: '{image}', ports: ['80:80'], deploy: {{replicas: 1}}}}}}"),
    )?
    .success()?;
    let ours = time(&site, |number| site.power_on(number))?;
    println!("{:<28} {}", "covey", summary(ours));
    under_a_busy_cpu(&site)
}

fn host(rig: &Rig) -> Result<u8> {
    let runs =
        |gateway: &Gateway| Ok(gateway.containers()?.iter().any(|container| container.state == "running"));
    wait_for("one replica", PATIENCE, || {
        let running = rig.on_every_gateway(runs)?;
        ensure!(running.iter().filter(|runs| **runs).count() == 1, "{running:?}");
        (1..).zip(running).find(|(_, runs)| *runs).map(|(number, _)| number).context("it does not run")
    })
}

fn time(rig: &Rig, power_on: impl Fn(u8) -> Result<()>) -> Result<Vec<Duration>> {
    let once = |run| {
        // Past a replica's return, and at another point between two heartbeats each time.
        thread::sleep(Duration::from_millis(25_000 + run * 1000 / RUNS));
        let victim = host(rig)?;
        let start = Instant::now();
        rig.gateway(victim).power_cut()?;
        let others = || rig.gateways().iter().filter(|gateway| gateway.is_on());
        wait_until("an answer", PATIENCE, || {
            Ok(others().any(|gateway| rig.client().get(&gateway.url(80)).is_ok()))
        })?;
        let took = start.elapsed();
        power_on(victim).map(|()| took)
    };
    (0..RUNS).map(once).collect()
}

fn under_a_busy_cpu(site: &Site) -> Result<()> {
    thread::sleep(Duration::from_secs(25));
    let verdicts = || {
        (1..=GATEWAYS)
            .map(|number| site.with_agent(number, |agent| Ok(agent.log()?.matches("gone silent").count())))
            .sum::<Result<usize>>()
    };
    let (before, loops, end) =
        (verdicts()?, OVERLOAD * thread::available_parallelism()?.get(), Instant::now() + BUSY);
    thread::scope(|scope| (0..loops).for_each(|_| _ = scope.spawn(|| while Instant::now() < end {})));
    println!(
        "\nFalse verdicts under covey in {BUSY:?} of {OVERLOAD} busy loops per core: {}",
        verdicts()? - before
    );
    Ok(())
}
