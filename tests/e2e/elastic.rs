//! Elastic pods yield to rigid ones, on real containers.

use std::fs;

use anyhow::{Context, Result, ensure};
use covey_tests::images::Image;
use covey_tests::rig::{Rig, wait_for};
use covey_tests::site::Site;

use crate::{PATIENCE, QUICK, explain, host_of, running};

fn rigid(image: &str, gateway: &str, port: u16, cpus: &str, memory: &str) -> String {
    format!(
        "{{image: '{image}', ports: ['{port}:80'], deploy: {{{QUICK}, placement: {{constraints: [node.hostname == {gateway}]}},
          resources: {{reservations: {{cpus: '{cpus}', memory: {memory}}}}}}}}}"
    )
}

fn elastic(image: &str) -> String {
    format!(
        "{{image: '{image}', ports: ['9000:80'], x-covey: {{class: elastic}},
          deploy: {{{QUICK}, resources: {{reservations: {{cpus: '0.05', memory: 32M}}}}}}}}"
    )
}

fn wait_for_guest(site: &Site, gateway: &str, words: &str) -> Result<()> {
    wait_for(&format!("the guest on {gateway} to be {words:?}"), PATIENCE, || {
        let pods = explain(site, "app/guest")?["pods"].take();
        let is_so = |pod: &serde_json::Value| {
            pod["gateway"] == gateway
                && format!("{} {}", pod["state"], pod["reason"]).replace('"', "").contains(words)
        };
        ensure!(pods.as_array().is_some_and(|pods| pods.iter().any(is_so)), "{pods}");
        Ok(())
    })
}

#[test]
fn a_guest_is_throttled_then_evicted_and_offered_to_a_neighbour() -> Result<()> {
    let site = Site::on(Rig::up(2)?).env(1, "COVEY_CPUS", "0.2").env(2, "COVEY_CPUS", "0.5").start()?;
    let image = site.registry().push("web:1", &Image::server("1")?)?;
    // It fills the second gateway, and lends nothing there.
    let squatter = rigid(&image, "gw2", 8002, "0.5", "8M");
    site.deploy("full", &format!("services: {{squatter: {squatter}}}"))?.success()?;
    let host = rigid(&image, "gw1", 8001, "0.2", "200M");
    site.deploy("app", &format!("services: {{host: {host}, guest: {}}}", elastic(&image)))?.success()?;
    wait_for_guest(&site, "gw1", "ready in the slack of app-host-1")?;

    site.client().get(&format!("{}spin/600", site.gateway(1).url(8001)))?;
    wait_for_guest(&site, "gw1", "throttled")?;
    wait_for_guest(&site, "gw1", "waiting for slack; it was evicted when rigid pods needed the CPU")?;
    site.covey(&["remove", "full"])?.success()?;
    wait_for_guest(&site, "gw2", "ready in unreserved room")?;
    assert_eq!(host_of(&site, "guest")?, 2);
    Ok(())
}

#[test]
fn a_guest_gets_only_spare_memory_and_gives_it_back() -> Result<()> {
    let site = Site::on(Rig::up(1)?).env(1, "COVEY_MEMORY", "400MiB").start()?;
    let image = site.registry().push("web:1", &Image::server("1")?)?;
    let (host, gateway) = (rigid(&image, "gw1", 8001, "1", "300M"), site.gateway(1));
    site.deploy("app", &format!("services: {{host: {host}, guest: {}}}", elastic(&image)))?.success()?;
    wait_for_guest(&site, "gw1", "ready in the slack of app-host-1")?;
    let inspect = |name, what| gateway.docker(&["inspect", "-f", what, name]).map(|it| it.trim().to_owned());
    let started = inspect("app-host-1", "{{.State.StartedAt}}")?;
    assert_eq!(inspect("app-guest-1", "{{.HostConfig.OomScoreAdj}} {{.HostConfig.CpuShares}}")?, "1000 2");
    let (_, guest) =
        running(&site)?.into_iter().find(|(_, it)| it.name == "app-guest-1").context("no guest")?;
    wait_for("the guest's cgroup to be capped", PATIENCE, || {
        let files = ["memory/covey_elastic/ID/memory.limit_in_bytes", "covey_elastic/ID/memory.max"];
        let read = |file: &&str| {
            fs::read_to_string(format!("/sys/fs/cgroup/{}", file.replace("ID", &guest.id))).ok()
        };
        let limit: u64 = files.iter().find_map(read).context("it has no cgroup")?.trim().parse()?;
        ensure!((150 << 20..360 << 20).contains(&limit), "{limit}");
        Ok(())
    })?;

    let hold = |port, mib| site.client().get(&format!("{}hold/{mib}", gateway.url(port)));
    assert!(hold(9000, 500).is_err(), "it took more than the gateway has");
    wait_for_guest(&site, "gw1", "evicted when the gateway ran short of memory")?;
    wait_for_guest(&site, "gw1", "ready in the slack of app-host-1")?;
    // On a busy machine it gets too little CPU to answer in time, and takes the memory all the same.
    let _ = hold(9000, 140);
    wait_for("the guest to take what is spare", PATIENCE, || {
        let status: serde_json::Value = serde_json::from_str(&site.covey(&["status", "--json"])?.success()?)?;
        let guest = &status["services"][0]["pods"][0];
        ensure!(guest["memory"].as_u64() > Some(140 << 20), "{guest}");
        Ok(())
    })?;
    hold(8001, 280)?;
    wait_for("the guest to be evicted", PATIENCE, || {
        let pods = explain(&site, "app/guest")?["pods"].take();
        ensure!(pods[0]["evictions"].as_u64() > Some(1), "{pods}");
        Ok(())
    })?;
    wait_for_guest(&site, "gw1", "ready in unreserved room")?;
    assert_eq!(inspect("app-host-1", "{{.State.StartedAt}}")?, started);
    Ok(())
}
