//! From the command to the first answer of a new service, with its image on every gateway already.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use covey_tests::images::Image;
use covey_tests::rig::{Rig, wait_until};
use covey_tests::site::Site;
use covey_tests::swarm::Swarm;

use crate::summary;

const GATEWAYS: u8 = 4;
const RUNS: u16 = 7;
const PATIENCE: Duration = Duration::from_secs(60);

pub fn run() -> Result<()> {
    println!(
        "Seconds from the command to the first answer, on {GATEWAYS} gateways: the median and range of {RUNS} runs.\n"
    );
    let swarm = Swarm::start(GATEWAYS)?;
    let image = preload(&swarm)?;
    let theirs = time(&swarm, |port| {
        let (name, port) =
            (format!("--name=app{port}"), format!("--publish=mode=host,published={port},target=80"));
        swarm.service(&["create", "--detach", &name, &port, &image]).map(drop)
    })?;
    println!("{:<28} {}", format!("Docker Swarm {}", swarm.version()?), summary(theirs));
    drop(swarm);

    let site = Site::start(GATEWAYS)?;
    let image = preload(&site)?;
    let ours = time(&site, |port| {
        let compose =
            format!("services: {{web: {{image: '{image}', ports: ['{port}:80'], deploy: {{replicas: 1}}}}}}");
        site.deploy(&format!("app{port}"), &compose)?.success().map(drop)
    })?;
    println!("{:<28} {}", "covey", summary(ours));
    Ok(())
}

fn preload(rig: &Rig) -> Result<String> {
    rig.discard_logs();
    let image = rig.registry().push("app:1", &Image::server("1")?)?;
    rig.on_every_gateway(|gateway| gateway.docker(&["pull", &image]))?;
    Ok(image)
}

/// Each run makes a new service on a port of its own.
fn time(rig: &Rig, create: impl Fn(u16) -> Result<()> + Sync) -> Result<Vec<Duration>> {
    let once = |port| {
        thread::sleep(Duration::from_secs(2));
        thread::scope(|scope| {
            let (start, create) = (Instant::now(), &create);
            let creating = scope.spawn(move || create(port));
            wait_until("an answer", PATIENCE, || {
                Ok(rig.gateways().iter().any(|gateway| rig.client().get(&gateway.url(port)).is_ok()))
            })?;
            let took = start.elapsed();
            creating.join().map_err(|_| anyhow!("the command panicked"))?.map(|()| took)
        })
    };
    (8000..8000 + RUNS).map(once).collect()
}
