//! What an update costs a site: bytes on the uplink, and seconds until every gateway serves the new version.
//! Each contender runs one replica on each gateway, and switches all at once.

use std::fs::{DirEntry, File};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use covey_tests::images::{Files, Image, Layer};
use covey_tests::rig::{Links, Rig, Traffic, wait_until};
use covey_tests::site::Site;
use covey_tests::swarm::Swarm;
use flate2::Compression;

const GATEWAYS: u8 = 4;
const LAYER_BYTES: usize = 25_000_000;
const PORT: u16 = 8080;
const PATIENCE: Duration = Duration::from_secs(240);

/// The two versions, which answer `1 ...` and `2 ...`, and the size of the new layer.
struct Pair {
    old: Image,
    new: Image,
    layer: usize,
}

/// One incompressible layer in place of another, on each gateway's own port.
pub fn incompressible() -> Result<()> {
    let pair = Pair {
        old: Image::heavy_server(1, LAYER_BYTES)?,
        new: Image::heavy_server(2, LAYER_BYTES)?,
        layer: LAYER_BYTES,
    };
    heading("an incompressible layer", &pair);
    one_copy(&pair)?;
    swarm(&pair, &[&format!("--publish=mode=host,published={PORT},target=80")])?;
    covey("covey", &pair, &format!("{{target: 80, published: {PORT}, mode: host}}"), None)
}

/// A patch release of Caddy, started first. Swarm can do that only on the host's network, with a shared port.
pub fn software() -> Result<()> {
    let folder = std::env::args().nth(2).context("scripts/bench gives the folder of scripts/delta-pairs")?;
    let layer = |side: &str| {
        let mut tar = tar::Archive::new(File::open(Path::new(&folder).join(format!("caddy/{side}.tar")))?);
        let mut program =
            tar.entries()?.flatten().find(|entry| entry.size() > 0).context("the layer is empty")?;
        let mut bytes = Vec::new();
        std::io::copy(&mut program, &mut bytes)?;
        Files::new().executable("/caddy", bytes).pack_at(Compression::default())
    };
    // It uses no library, but names the system's loader.
    let loader = Files::new().program("/bin/true")?.pack()?;
    let image = |layer: Layer, body| {
        Image::new([loader.clone(), layer]).command(&[
            "/caddy",
            "respond",
            "--listen",
            &format!(":{PORT}"),
            "--body",
            body,
        ])
    };
    let (old, new) = (layer("old")?, layer("new")?);
    let pair = Pair { layer: new.compressed_size(), old: image(old, "1 caddy"), new: image(new, "2 caddy") };
    heading("Caddy's layer", &pair);
    swarm(&pair, &["--network=host", "--update-order=start-first"])?;
    covey("covey, delta ready", &pair, &format!("'{PORT}:{PORT}'"), Some(&[]))?;
    covey("covey, --smallest ready", &pair, &format!("'{PORT}:{PORT}'"), Some(&["--smallest"]))?;
    covey("covey, making the delta", &pair, &format!("'{PORT}:{PORT}'"), None)
}

fn heading(what: &str, pair: &Pair) {
    let Links { uplink_mbit, lan_mbit } = Links::default();
    println!("An update of {what}, {} bytes, on {GATEWAYS} gateways.", pair.layer);
    println!("Uplink {uplink_mbit} Mbit/s, LAN {lan_mbit} Mbit/s. Bytes include all headers.\n");
    println!("{:<28} {:>11} {:>10} {:>16} {:>8}", "", "bytes down", "bytes up", "both ways/layer", "seconds");
}

fn row(contender: &str, pair: &Pair, traffic: Traffic, took: Duration) {
    let (Traffic { down, up }, copies) = (traffic, traffic.total() as f64 / pair.layer as f64);
    println!("{contender:<28} {down:>11} {up:>10} {copies:>16.3} {:>8.1}", took.as_secs_f64());
}

/// The link's own limit.
fn one_copy(pair: &Pair) -> Result<()> {
    let (rig, layer) = (Rig::up(1)?, Layer::incompressible(0, pair.layer)?);
    rig.discard_logs();
    rig.registry().push("copy:1", &Image::new([layer.clone()]))?;
    let url = format!("http://{}/v2/copy/blobs/{}", rig.registry().address(), layer.digest());
    let (before, start) = (rig.uplink()?, Instant::now());
    let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    rig.client().inside(|| {
        Ok(std::io::copy(&mut client.get(&url).call()?.into_body().into_reader(), &mut std::io::sink())?)
    })?;
    row("one plain download", pair, rig.uplink()? - before, start.elapsed());
    Ok(())
}

fn swarm(pair: &Pair, flags: &[&str]) -> Result<()> {
    let swarm = Swarm::start(GATEWAYS)?;
    let parallelism = format!("--update-parallelism={GATEWAYS}");
    let create = [&["create", "--detach", "--name=app", "--mode=global", &parallelism], flags].concat();
    compare(
        &format!("Docker Swarm {}", swarm.version()?),
        (&swarm, pair),
        |old, _| swarm.service(&[create.as_slice(), &[old]].concat()),
        |new| swarm.service(&["update", "--quiet", "--image", new, "app"]),
    )
}

fn covey(contender: &str, pair: &Pair, port: &str, push_flags: Option<&[&str]>) -> Result<()> {
    let site = Site::start(GATEWAYS)?;
    let deploy = |image: &str| {
        let deploy = format!("{{mode: global, update_config: {{parallelism: {GATEWAYS}}}}}");
        site.deploy(
            "bench",
            &format!("services: {{app: {{image: '{image}', ports: [{port}], deploy: {deploy}}}}}"),
        )?
        .success()
    };
    let create = |old: &str, new: &str| {
        if let Some(flags) = push_flags {
            site.covey(&[&["delta", "push", old, new], flags].concat())?.success()?;
        }
        deploy(old)
    };
    let update = |new: &str| {
        let (start, before) = (Instant::now(), large_blobs(&site, pair.layer)?);
        thread::scope(|scope| {
            let deploying = scope.spawn(|| deploy(new));
            wait_until("the layer", PATIENCE, || {
                Ok(large_blobs(&site, pair.layer)? == before + usize::from(GATEWAYS))
            })?;
            println!("{:<28} {:>48.1}", "  (in every store after)", start.elapsed().as_secs_f64());
            deploying.join().map_err(|_| anyhow!("the deploy panicked"))?
        })
    };
    compare(contender, (&site, pair), create, update)
}

/// The whole, verified blobs of about this size or more in the gateways' stores.
fn large_blobs(site: &Site, size: usize) -> Result<usize> {
    let is_large = |blob: &DirEntry| {
        blob.path().extension().is_none() && blob.metadata().is_ok_and(|it| it.len() > size as u64 / 2)
    };
    (1..=GATEWAYS)
        .map(|gateway| {
            Ok(site.state_dir(gateway).join("blobs").read_dir()?.flatten().filter(is_large).count())
        })
        .sum()
}

/// Bytes count until the update command returns.
fn compare(
    contender: &str,
    (rig, pair): (&Rig, &Pair),
    create: impl FnOnce(&str, &str) -> Result<String>,
    update: impl FnOnce(&str) -> Result<String>,
) -> Result<()> {
    let (old, new) = (rig.registry().push("app:1", &pair.old)?, rig.registry().push("app:2", &pair.new)?);
    create(&old, &new)?;
    wait_until_all_answer(rig, "1 ")?;

    let (before, start) = (rig.uplink()?, Instant::now());
    let took = thread::scope(|scope| {
        let answering = scope.spawn(|| wait_until_all_answer(rig, "2 ").map(|()| start.elapsed()));
        update(&new)?;
        answering.join().map_err(|_| anyhow!("the client panicked"))?
    })?;
    row(contender, pair, rig.uplink()? - before, took);
    rig.discard_logs();
    Ok(())
}

fn wait_until_all_answer(rig: &Rig, version: &str) -> Result<()> {
    rig.on_every_gateway(|gateway| rig.client().wait_for_answer(&gateway.url(PORT), version, PATIENCE))
        .map(drop)
}
