//! An HTTP service under a load that rises tenfold and falls again.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use covey_tests::images::Image;
use covey_tests::site::Site;
use serde_json::Value;

use crate::percentile;

const BASE_RATE: u32 = 12;
const TARGET: Duration = Duration::from_millis(50);
const TICK: Duration = Duration::from_secs(5);
const STAGE: Duration = Duration::from_secs(10);
/// Loads in base rates, each for so many stages. A new service is watched for 20 ticks before it is cut down.
const LOADS: [(u32, usize); 11] =
    [(1, 11), (2, 1), (4, 1), (6, 1), (8, 1), (10, 4), (8, 1), (6, 1), (4, 1), (2, 1), (1, 19)];

pub fn run() -> Result<()> {
    let site = Site::start(4)?;
    site.discard_logs();
    let image = site.registry().push("web:1", &Image::server("1")?)?;
    let compose = format!(
        "services: {{web: {{image: '{image}', ports: [{{published: 8080, target: 80, app_protocol: http}}],
           x-covey: {{autoscale: {{replicas: {{max: 6}}, cpus: {{min: 0.1, max: 0.4}}, interval: {TICK:?}, latency: {TARGET:?}}}}}}}}}"
    );
    site.deploy("shop", &compose)?.success()?;
    let url = [format!("{}work/5", site.gateway(1).url(8080))];

    println!("Requests of 5 ms of CPU, all sent to one of 4 gateways. The target is a mean of {TARGET:?}.\n");
    println!(
        "{:>7} {:>6} {:>8} {:>7} {:>6}  size at its end",
        "seconds", "req/s", "mean ms", "p99 ms", "failed"
    );
    let stages: Vec<_> = LOADS.into_iter().flat_map(|(level, stages)| vec![level; stages]).collect();
    let (mut over, mut failed, mut sent) = (0, 0, 0);
    let mut load = site.client().load(&url, BASE_RATE)?;
    for (stage, (&level, &next)) in (1..).zip(stages.iter().zip(stages.iter().cycle().skip(1))) {
        thread::sleep(STAGE);
        let explained: Value =
            serde_json::from_str(&site.covey(&["explain", "shop/web", "--json"])?.success()?)?;
        let report = std::mem::replace(&mut load, site.client().load(&url, BASE_RATE * next)?).finish()?;
        let mut times: Vec<_> = report.latencies.iter().map(|(_, took)| *took).collect();
        let mean = times.iter().sum::<Duration>() / times.len().max(1) as u32;
        let step = explained["autoscale"]["steps"].as_array().and_then(|steps| steps.last());
        let size = step.map_or("-".into(), |step| {
            format!("{} x {} millicores", step["to"]["replicas"], step["to"]["cpu"])
        });
        println!(
            "{:>7} {:>6} {:>8.1} {:>7.1} {:>6}  {size}",
            (STAGE * stage).as_secs(),
            BASE_RATE * level,
            mean.as_secs_f64() * 1000.0,
            percentile(&mut times, 99),
            report.failures.len()
        );
        (over, failed) = (over + u32::from(mean > TARGET), failed + report.failures.len());
        sent += times.len() + report.failures.len();
    }
    println!(
        "\n{over} of {} stages were over the target, and {failed} of {sent} requests failed.",
        stages.len()
    );
    Ok(())
}
