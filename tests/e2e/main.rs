//! End-to-end tests on real engines, a module for each topic. They need root; see docs/testing.md.

mod brokers;
mod deltas;
mod differential;
mod elastic;
mod engines;
mod failover;
mod files;
mod images;
mod jobs;
mod learning;
mod patches;
mod placement;
mod refusals;
mod rig;
mod rollouts;
mod scaling;
mod spine;
mod supply;
mod transfers;
mod upgrades;

use std::time::Duration;

use anyhow::{Result, ensure};
use covey_tests::rig::{Container, Outcome, wait_for};
use covey_tests::site::Site;

/// Long enough for anything that should happen at all, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

/// For a busybox container: it does nothing, and ends at once when it is told to.
const IDLE: &str = "[sh, -c, 'trap exit TERM; sleep 3600 & wait']";
/// For tests that are not about the stay-up period.
const QUICK: &str = "update_config: {monitor: 200ms}";

/// The running containers of the whole site, each with its gateway's number. Gateways with no power have none.
fn running(site: &Site) -> Result<Vec<(u8, Container)>> {
    let mut all = Vec::new();
    for (number, gateway) in (1..).zip(site.gateways()).filter(|(_, gateway)| gateway.is_on()) {
        all.extend(
            gateway.containers()?.into_iter().filter(|it| it.state == "running").map(|it| (number, it)),
        );
    }
    Ok(all)
}

/// The gateways that run a service.
fn hosts_of(site: &Site, service: &str) -> Result<Vec<u8>> {
    let is_of =
        |container: &Container| container.labels.get("covey.service").is_some_and(|label| label == service);
    Ok(running(site)?
        .into_iter()
        .filter(|(_, container)| is_of(container))
        .map(|(gateway, _)| gateway)
        .collect())
}

/// Waits until a service has one container, and gives its gateway.
fn host_of(site: &Site, service: &str) -> Result<u8> {
    wait_for(&format!("one container of {service}"), PATIENCE, || {
        let hosts = hosts_of(site, service)?;
        ensure!(hosts.len() == 1, "it runs on {hosts:?}");
        Ok(hosts[0])
    })
}

fn explain(site: &Site, service: &str) -> Result<serde_json::Value> {
    Ok(serde_json::from_str(&site.covey(&["explain", service, "--json"])?.success()?)?)
}

/// The JSON in one of covey's own files.
fn stored_json(path: &std::path::Path) -> Result<serde_json::Value> {
    Ok(serde_json::from_str(std::fs::read_to_string(path)?.lines().nth(1).unwrap_or_default())?)
}

/// The command failed with one error, which has all of these words.
#[track_caller]
fn assert_refused(outcome: &Outcome, words: &[&str]) {
    assert_eq!(outcome.status.code(), Some(1), "{outcome:?}");
    assert_eq!(
        outcome.stderr.lines().filter(|line| line.starts_with("error: ")).count(),
        1,
        "{}",
        outcome.stderr
    );
    for word in words {
        assert!(outcome.stderr.contains(word), "no {word:?} in: {}", outcome.stderr);
    }
}
