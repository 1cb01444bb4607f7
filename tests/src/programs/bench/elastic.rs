//! A rigid service's latency, alone and beside pods that take all the CPU and memory that they can.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use covey_tests::images::Image;
use covey_tests::rig::Rig;
use covey_tests::site::Site;

use crate::percentile;

const ROUND: Duration = Duration::from_secs(60);
const ELASTIC: &str = "x-covey: {class: elastic}";
const RATE: u32 = 50;

pub fn run() -> Result<()> {
    let cores = thread::available_parallelism()?.get();
    let site = Site::on(Rig::up(1)?).env(1, "COVEY_CPUS", &cores.to_string()).start()?;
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

    let hog = |setting: &str, role: &str| {
        format!("{{image: '{image}', environment: [{setting}], stop_grace_period: 1s, {role}}}")
    };
    let spinners = format!("SPINNERS={}", cores * 2);
    let (cpu, memory) = (hog(&spinners, ELASTIC), hog("GREED=true", ELASTIC));
    let cases = [
        ("alone", None),
        ("elastic, all CPU", Some(format!("cpu: {cpu}"))),
        ("elastic, all CPU and memory", Some(format!("cpu: {cpu}, memory: {memory}"))),
        // Nothing would stop a plain container from filling the whole machine's memory.
        ("cpu_shares: 2, all CPU", Some(format!("cpu: {}", hog(&spinners, "cpu_shares: 2")))),
    ];
    println!("{RATE} requests a second of 5 ms of CPU each, through the proxy, for {ROUND:?}.\n");
    println!("{:<28} {:>7} {:>7} {:>6}", "Beside the rigid service", "p50 ms", "p99 ms", "failed");
    for (name, services) in cases {
        services
            .iter()
            .try_for_each(|it| site.deploy("hogs", &format!("services: {{{it}}}"))?.success().map(drop))?;
        let load = site.client().load(&url, RATE)?;
        thread::sleep(ROUND);
        let report = load.finish()?;
        let mut times: Vec<_> = report.latencies.iter().map(|(_, took)| *took).collect();
        let (median, tail) = (percentile(&mut times, 50), percentile(&mut times, 99));
        println!("{name:<28} {median:>7.2} {tail:>7.2} {:>6}", report.failures.len());
        services.iter().try_for_each(|_| site.covey(&["remove", "hogs"])?.success().map(drop))?;
    }
    ensure!(life()? == born, "the rigid service was restarted");
    println!("\nIt was never restarted.");
    Ok(())
}
