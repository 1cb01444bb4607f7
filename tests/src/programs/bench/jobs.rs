//! `covey run` from across the uplink, beside `docker run` on a gateway, with the image on every engine.

use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use covey_tests::images::{Image, noise};
use covey_tests::site::Site;

use crate::summary;

const GATEWAYS: u8 = 3;
const RUNS: u64 = 7;

pub fn run() -> Result<()> {
    let site = Site::start(GATEWAYS)?;
    site.discard_logs();
    let image = site.registry().push("box:1", &Image::busybox()?)?;
    site.gateway(1).docker(&["pull", &image])?;
    for gateway in site.gateways() {
        site.covey(&["run", "--on", gateway.name(), &image, "true"])?.success()?;
    }
    println!(
        "Seconds for a job that copies its input to its output, on {GATEWAYS} gateways: the median and range of {RUNS} runs.\n"
    );
    println!("{:<10} {:<24} {:<24} Uplink bytes for each covey run", "Input", "docker run", "covey run");
    for size in [0, 1_000_000, 10_000_000] {
        let time = |command: &dyn Fn() -> Result<Command>| -> Result<Vec<Duration>> {
            let once = |seed| {
                // Other bytes each time, or the site would have them already.
                let (input, path) = (noise(seed, size), site.folder().join("input"));
                fs::write(&path, &input)?;
                let start = Instant::now();
                let output = command()?
                    .args(["run", "--rm", "-i", &image, "cat"])
                    .stdin(File::open(path)?)
                    .output()?;
                ensure!(
                    output.status.success() && output.stdout == input,
                    "{}",
                    String::from_utf8_lossy(&output.stderr)
                );
                Ok(start.elapsed())
            };
            (0..RUNS).map(once).collect()
        };
        let docker = time(&|| {
            let mut docker = site.gateway(1).command("docker")?;
            docker
                .env("DOCKER_HOST", site.gateway(1).docker_host())
                .env("DOCKER_CONFIG", site.gateway(1).disk());
            Ok(docker)
        })?;
        let before = site.uplink()?.total();
        let covey = time(&|| site.operator().command(site.folder()))?;
        let bytes = (site.uplink()?.total() - before) / RUNS;
        println!("{size:<10} {:<24} {:<24} {bytes}", summary(docker), summary(covey));
    }
    Ok(())
}
