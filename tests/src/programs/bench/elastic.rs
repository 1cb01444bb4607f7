//! A rigid service's latency, alone and beside pods that take all the CPU and memory that they can.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use covey_tests::images::Image;
use covey_tests::site::Site;

use crate::percentile;

const ROUNDS: u32 = 4;
const ROUND: Duration = Duration::from_secs(15);
const RATE: u32 = 50;

pub fn run() -> Result<()> {
    let site = Site::start(1)?;
    site.discard_logs();
    let (gateway, image) = (site.gateway(1), site.registry().push("web:1", &Image::server("1")?)?);
    let rigid = format!(
        "services: {{web: {{image: '{image}', ports: [{{published: 8080, target: 80, app_protocol: http}}],
           deploy: {{replicas: 1, resources: {{reservations: {{cpus: '1', memory: 400M}}}}}}}}}}"
    );
    site.deploy("shop", &rigid)?.success()?;
    site.client().get(&format!("{}hold/100", gateway.url(8080)))?;
    let life = || gateway.docker(&["inspect", "-f", "{{.State.StartedAt}}", "shop-web-1"]);
    let (born, url) = (life()?, [format!("{}work/5", gateway.url(8080))]);

    let hogs = |role: &str, memory: &str| {
        let spinners = thread::available_parallelism().map_or(4, |cores| cores.get() * 2);
        let hog = |setting: String| {
            format!("{{image: '{image}', environment: [{setting}], stop_grace_period: 1s, {role}}}")
        };
        format!(
            "services: {{cpu: {}, memory: {}}}",
            hog(format!("SPINNERS={spinners}")),
            hog(format!("GREED={memory}"))
        )
    };
    let cases = [
        ("alone", None),
        ("beside elastic pods", Some(hogs("x-covey: {class: elastic}", "true"))),
        // Nothing would stop a plain container from filling the whole machine's memory.
        ("beside the lowest weight", Some(hogs("cpu_shares: 2", "false"))),
    ];
    let mut results = cases.each_ref().map(|_| (Vec::new(), 0));
    for _ in 0..ROUNDS {
        for ((_, compose), (times, failed)) in cases.iter().zip(&mut results) {
            compose.iter().try_for_each(|compose| site.deploy("hogs", compose)?.success().map(drop))?;
            thread::sleep(Duration::from_secs(2));
            let load = site.client().load(&url, RATE)?;
            thread::sleep(ROUND);
            let report = load.finish()?;
            times.extend(report.latencies.iter().map(|(_, took)| *took));
            *failed += report.failures.len();
            compose.iter().try_for_each(|_| site.covey(&["remove", "hogs"])?.success().map(drop))?;
        }
    }
    println!(
        "{RATE} requests a second of 5 ms of CPU each, through the proxy: {ROUNDS} rounds of {ROUND:?} in turn.\n"
    );
    println!("{:<26} {:>7} {:>7} {:>6}", "The rigid service", "p50 ms", "p99 ms", "failed");
    for ((name, _), (times, failed)) in cases.iter().zip(&mut results) {
        println!("{name:<26} {:>7.2} {:>7.2} {failed:>6}", percentile(times, 50), percentile(times, 99));
    }
    ensure!(life()? == born, "the rigid service was restarted");
    println!("\nIt was never restarted.");
    Ok(())
}
