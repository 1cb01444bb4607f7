//! `scripts/demo`: a site of three gateways on this machine, a deploy, an update, and what it cost.

use std::env;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use covey_tests::images::{Image, Layer};
use covey_tests::rig::{Links, Rig, Traffic, clean_up_before_exit, wait_for};
use covey_tests::site::Site;

const COMPOSE: &str = include_str!("../../../examples/demo/compose.yaml");
const GATEWAYS: u8 = 3;
const UPDATE_BYTES: usize = 5_000_000;
const PORT: u16 = 8080;
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    clean_up_before_exit()?;
    let Links { uplink_mbit, lan_mbit } = Links::default();
    step(&format!(
        "Starting {GATEWAYS} gateways: a {lan_mbit} Mbit/s LAN behind a {uplink_mbit} Mbit/s uplink"
    ));
    let site = Site::on(Rig::up(GATEWAYS)?).name("demo").start()?;

    step("Building the images, and pushing them to a registry beyond the uplink");
    site.registry().push("web:1", &Image::server("1")?)?;
    site.registry().push("web:2", &Image::heavy_server(2, UPDATE_BYTES)?)?;
    site.registry().push("worker:1", &Image::server("worker")?.env("BUSY", "0.02"))?;
    let project = site.operator().write_project("demo", COMPOSE, &[])?;

    step("Deploying examples/demo/compose.yaml");
    show(&site, &project, "1", "deploy")?;
    ask_every_gateway(&site, "1")?;
    let placement = wait_for("the elastic pod to have a peer", PATIENCE, || elastic_placement(&site))?;
    show(&site, &project, "1", "status")?;
    println!("\n{placement}");

    step(&format!("Updating web to version 2, which has a new layer of {}", megabytes(UPDATE_BYTES as u64)));
    let before = site.uplink()?;
    show(&site, &project, "2", "deploy")?;
    ask_every_gateway(&site, "2")?;
    let shared = site.uplink()? - before;

    step("For comparison, each engine pulls a layer of that size for itself");
    let separate = pull_separately(&site)?;
    println!("Bytes on the uplink, both ways, with all headers:");
    println!("  covey's update   {:>8}", megabytes(shared.total()));
    println!("  separate pulls   {:>8}", megabytes(separate.total()));

    step("Cleaning up");
    site.discard_logs();
    Ok(())
}

fn step(title: &str) {
    println!("\n==> {title}");
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

/// Runs a covey command on this terminal, so that its progress is live.
fn show(site: &Site, project: &Path, version: &str, subcommand: &str) -> Result<()> {
    println!("\n$ VERSION={version} covey {subcommand}");
    let terminal = ["TERM", "NO_COLOR"].into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
    let mut covey = site.operator().command(project)?;
    let status = covey.arg(subcommand).env("VERSION", version).envs(terminal).status()?;
    ensure!(status.success(), "`covey {subcommand}` failed: {status}");
    Ok(())
}

fn ask_every_gateway(rig: &Rig, version: &str) -> Result<()> {
    for gateway in rig.gateways() {
        let url = gateway.url(PORT);
        let answer = rig.client().wait_for_answer(&url, &format!("{version} "), PATIENCE)?;
        println!("{} at {url} answers: version {answer}", gateway.name());
    }
    Ok(())
}

fn elastic_placement(site: &Site) -> Result<String> {
    let status = site.status()?;
    let pod = status.service("demo", "worker")?.pods.first().context("the worker has no pod")?;
    let (gateway, peer) = pod.gateway.as_ref().zip(pod.peer.as_ref()).with_context(|| format!("{pod:?}"))?;
    Ok(format!("The elastic pod {} runs on {gateway}, in the slack of the rigid pod {peer}.", pod.name))
}

fn pull_separately(rig: &Rig) -> Result<Traffic> {
    let image =
        rig.registry().push("comparison:1", &Image::new([Layer::incompressible(0, UPDATE_BYTES)?]))?;
    let before = rig.uplink()?;
    rig.on_every_gateway(|gateway| gateway.docker(&["pull", &image]))?;
    Ok(rig.uplink()? - before)
}
