//! What an update of one incompressible layer costs a site: bytes on the uplink, and seconds.
//! Both contenders run one replica on each gateway, on that gateway's own port, and switch all at once.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use covey_tests::images::Image;
use covey_tests::rig::{Links, Rig, Traffic};
use covey_tests::site::Site;
use covey_tests::swarm::Swarm;

const GATEWAYS: u8 = 4;
const LAYER_BYTES: usize = 25_000_000;
const PORT: u16 = 8080;
const PATIENCE: Duration = Duration::from_secs(240);

pub fn run() -> Result<()> {
    let Links { uplink_mbit, lan_mbit } = Links::default();
    println!("An update of one incompressible layer of {LAYER_BYTES} bytes on {GATEWAYS} gateways.");
    println!("Uplink {uplink_mbit} Mbit/s, LAN {lan_mbit} Mbit/s. Bytes include all headers.\n");
    println!("{:<28} {:>11} {:>10} {:>16} {:>8}", "", "bytes down", "bytes up", "both ways/layer", "seconds");
    swarm()?;
    covey()
}

fn swarm() -> Result<()> {
    let swarm = Swarm::start(GATEWAYS)?;
    let port = format!("--publish=mode=host,published={PORT},target=80");
    let parallelism = format!("--update-parallelism={GATEWAYS}");
    let create = ["create", "--detach", "--name=app", "--mode=global", &port, &parallelism];
    compare(
        &format!("Docker Swarm {}", swarm.version()?),
        &swarm,
        |image| swarm.service(&[create.as_slice(), &[image]].concat()),
        |image| swarm.service(&["update", "--quiet", "--image", image, "app"]),
    )
}

fn covey() -> Result<()> {
    let site = Site::start(GATEWAYS)?;
    let deploy = |image: &str| {
        let compose = format!(
            "services:
               app:
                 image: {image}
                 ports: [{{target: 80, published: {PORT}, mode: host}}]
                 deploy: {{mode: global, update_config: {{parallelism: {GATEWAYS}}}}}"
        );
        site.deploy("bench", &compose)?.success()
    };
    compare("covey", &site, deploy, deploy)
}

/// Bytes count until the update command returns, and seconds until every gateway answers with version 2.
fn compare(
    contender: &str,
    rig: &Rig,
    create: impl FnOnce(&str) -> Result<String>,
    update: impl FnOnce(&str) -> Result<String>,
) -> Result<()> {
    let old = rig.registry().push("app:1", &Image::server("1")?)?;
    let new = rig.registry().push("app:2", &Image::heavy_server(2, LAYER_BYTES)?)?;
    create(&old)?;
    wait_until_all_answer(rig, "1 ")?;

    let (before, start) = (rig.uplink()?, Instant::now());
    let took = thread::scope(|scope| {
        let answering = scope.spawn(|| wait_until_all_answer(rig, "2 ").map(|()| start.elapsed()));
        update(&new)?;
        answering.join().map_err(|_| anyhow!("the client panicked"))?
    })?;
    let traffic = rig.uplink()? - before;

    let (Traffic { down, up }, copies) = (traffic, traffic.total() as f64 / LAYER_BYTES as f64);
    println!("{contender:<28} {down:>11} {up:>10} {copies:>16.3} {:>8.1}", took.as_secs_f64());
    rig.discard_logs();
    Ok(())
}

fn wait_until_all_answer(rig: &Rig, version: &str) -> Result<()> {
    rig.on_every_gateway(|gateway| rig.client().wait_for_answer(&gateway.url(PORT), version, PATIENCE))
        .map(drop)
}
