//! Jobs: `covey run`, devices, faults, and where jobs go.

mod command;
mod devices;
mod faults;
mod placing;

use std::fs::{self, File};
use std::process::Output;

use anyhow::{Context, Result, ensure};
use covey_tests::images::{Image, noise};
use covey_tests::rig::{Outcome, Process, wait_for};
use covey_tests::site::Site;
use serde_json::Value;

use crate::PATIENCE;

const SRV: &str = "-v /srv:/srv";

fn busybox(site: &Site) -> Result<String> {
    site.registry().push("box:1", &Image::busybox()?)
}

/// `covey run FLAGS IMAGE sh -c SCRIPT`.
fn arguments<'a>(flags: &'a str, image: &'a str, script: &'a str) -> Vec<&'a str> {
    ["run"].into_iter().chain(flags.split_whitespace()).chain([image, "sh", "-c", script]).collect()
}

fn run(site: &Site, flags: &str, image: &str, script: &str) -> Result<Outcome> {
    site.covey(&arguments(flags, image, script))
}

/// Its two outputs go to one log.
fn start(site: &Site, name: &str, flags: &str, image: &str, script: &str) -> Result<Process> {
    let mut command = site.operator().command(site.folder())?;
    site.cloud().spawn(name, command.args(arguments(flags, image, script)))
}

fn with_input(site: &Site, args: &[&str], input: &[u8]) -> Result<Output> {
    let path = site.folder().join("input");
    fs::write(&path, input)?;
    Ok(site.operator().command(site.folder())?.args(args).stdin(File::open(path)?).output()?)
}

fn jobs(site: &Site) -> Result<Vec<Value>> {
    let listed: Value = serde_json::from_str(&site.covey(&["jobs", "--all", "--json"])?.success()?)?;
    listed["jobs"].as_array().cloned().context("there is no list")
}

fn job(site: &Site, id: &str) -> Result<Value> {
    jobs(site)?.into_iter().find(|job| job["id"] == id).with_context(|| format!("there is no job {id}"))
}

/// The gateway of each running container of a job.
fn runners(site: &Site) -> Result<Vec<u8>> {
    let all = crate::running(site)?.into_iter();
    Ok(all.filter(|(_, it)| it.name.starts_with("covey-job-")).map(|(gateway, _)| gateway).collect())
}

fn wait_for_runners(site: &Site, count: usize) -> Result<Vec<u8>> {
    wait_for(&format!("{count} jobs to be running"), PATIENCE, || {
        let runners = runners(site)?;
        ensure!(runners.len() == count, "they run on {runners:?}");
        Ok(runners)
    })
}

fn wait_for_log(process: &Process, text: &str) -> Result<()> {
    wait_for(&format!("{text:?}"), PATIENCE, || {
        let log = process.log()?;
        ensure!(log.contains(text), "so far: {log}");
        Ok(())
    })
}

/// A script that waits for [`release`]. It needs [`SRV`].
fn until(name: &str) -> String {
    format!("until [ -e /srv/{name} ]; do sleep 0.2; done")
}

fn release(site: &Site, name: &str) -> Result<()> {
    let mut powered = site.gateways().iter().filter(|gateway| gateway.is_on());
    powered.try_for_each(|gateway| gateway.run(&["touch", &format!("/srv/{name}")]).map(drop))
}
