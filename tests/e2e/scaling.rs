//! Autoscaling, on real containers.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use covey_tests::images::Image;
use covey_tests::rig::{Load, Rig, wait_for};
use covey_tests::site::Site;
use serde_json::Value;

use crate::{PATIENCE, QUICK, assert_refused, explain, running};

/// Each container of a service, with its CPU limit in millicores.
fn limits(site: &Site, service: &str) -> Result<Vec<(String, u64)>> {
    let mut limits = Vec::new();
    for (gateway, container) in
        running(site)?.into_iter().filter(|(_, it)| it.labels["covey.service"] == service)
    {
        let nanos =
            site.gateway(gateway).docker(&["inspect", "-f", "{{.HostConfig.NanoCpus}}", &container.id])?;
        limits.push((container.id, nanos.trim().parse::<u64>()? / 1_000_000));
    }
    Ok(limits)
}

fn last_step(site: &Site, service: &str) -> Result<Value> {
    let steps = explain(site, service)?["autoscale"]["steps"].take();
    steps.as_array().and_then(|steps| steps.last()).cloned().context("there has been no step")
}

#[test]
fn a_service_follows_its_load_both_ways_and_fails_no_request() -> Result<()> {
    let site = Site::start(3)?;
    let image = site.registry().push("web:1", &Image::server("1")?)?;
    let compose = format!(
        "services:
           web:
             image: '{image}'
             ports: [{{published: 8080, target: 80, app_protocol: http}}]
             deploy: {{{QUICK}}}
             x-covey:
               autoscale: {{replicas: {{max: 3}}, cpus: {{min: 0.1, max: 0.25}}, latency: 250ms, interval: 3s}}"
    );
    site.deploy("shop", &compose)?.success()?;
    // Every client calls the gateway that has the first replica, so the others get only what it passes on.
    let (entry, first) = running(&site)?.remove(0);
    let url = [format!("{}work/12", site.gateway(entry).url(8080))];
    let steady = site.client().load(&url, 3)?;
    wait_for("a first step", PATIENCE, || last_step(&site, "shop/web"))?;

    // In steps, since no replica could start before a leap past what one can carry had timed requests out.
    let step = |_| site.client().load(&url, 3).inspect(|_| std::thread::sleep(Duration::from_secs(5)));
    let rush = (0..9).map(step).collect::<Result<Vec<_>>>()?;
    wait_for("more replicas to share the load", PATIENCE, || {
        let (limits, step) = (limits(&site, "web")?, last_step(&site, "shop/web")?);
        ensure!(limits.len() > 1 && step["rate"].as_f64() > Some(20.0), "{limits:?} after {step}");
        ensure!(site.status()?.service("shop", "web")?.ready as usize == limits.len());
        Ok(())
    })?;
    let answers = (0..12).map(|_| site.client().get(&url[0])).collect::<Result<BTreeSet<_>>>()?;
    assert!(answers.len() > 1, "only {answers:?} answered");
    let text = site.covey(&["explain", "shop/web"])?.success()?;
    assert!(text.contains(" -> ") && text.contains("req/s") && text.contains("stood in for 0."), "{text}");
    let rush = rush.into_iter().map(Load::finish).collect::<Result<Vec<_>>>()?;

    wait_for("the service to shrink again", PATIENCE * 4, || {
        let limits = limits(&site, "web")?;
        ensure!(limits.len() == 1 && limits.iter().all(|(_, limit)| *limit < 250), "{limits:?}");
        ensure!(limits.iter().any(|(id, _)| *id == first.id), "a limit changes in place");
        Ok(())
    })?;
    let failures: Vec<_> =
        rush.into_iter().flat_map(|load| load.failures).chain(steady.finish()?.failures).collect();
    assert!(failures.is_empty(), "{failures:?}");
    Ok(())
}

#[test]
fn a_service_with_no_proxy_is_scaled_on_cpu_or_only_advised_and_the_next_proposer_goes_on() -> Result<()> {
    let site = Site::on(Rig::up(2)?).host(1).host(2).start()?;
    let image = site.registry().push("web:1", &Image::server("1")?)?;
    let service = |more: &str| {
        let autoscale = format!("{{cpus: {{min: 0.05, max: 1}}, interval: 3s{more}}}");
        format!(
            "{{image: '{image}', environment: {{BUSY: 0.05}}, deploy: {{{QUICK}}}, x-covey: {{autoscale: {autoscale}}}}}"
        )
    };
    let compose = format!("services: {{auto: {}, advised: {}}}", service(""), service(", mode: recommend"));
    site.deploy("app", &compose)?.success()?;
    let is_sized = || {
        let (limits, advice) = (limits(&site, "auto")?, last_step(&site, "app/advised")?);
        ensure!(matches!(limits[..], [(_, 50..600)]), "{limits:?}");
        ensure!(advice["to"]["cpu"].as_u64() < Some(600) && advice["rate"].is_null(), "{advice}");
        Ok(())
    };
    wait_for("a limit that fits, and advice", PATIENCE * 3, is_sized)?;
    assert_eq!(limits(&site, "advised")?[0].1, 0, "advice changes nothing");

    let scaling = || explain(&site, "app/auto").map(|mut it| it["autoscale"].take());
    let proposer = wait_for("a lesson", PATIENCE, || {
        let mut now = scaling()?;
        ensure!(now["lessons"].as_u64() > Some(0), "{now}");
        Ok(now["by"].take())
    })?;
    site.stop_agent(if proposer == "gw1" { 1 } else { 2 })?;
    wait_for("the other gateway to take over", PATIENCE, || {
        let now = scaling()?;
        ensure!(now["by"].is_string() && now["by"] != proposer, "{now}");
        Ok(())
    })?;
    assert!(scaling()?["lessons"].as_u64() > Some(0), "it starts from what its predecessor had learnt");

    let stateful = format!(
        "services: {{db: {{image: '{image}', volumes: [/data], x-covey: {{autoscale: {{replicas: {{max: 2}}}}}}}}}}"
    );
    assert_refused(&site.deploy("data", &stateful)?, &["cannot scale its replicas", "compose.yaml:1"]);
    assert_refused(&site.covey(&["explain", "app/none"])?, &["no service none", "advised, auto"]);
    Ok(())
}
