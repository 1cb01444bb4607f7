//! Downloads that are cut, lied to or capped, and the bound on the store.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use covey_tests::images::{Image, noise};
use covey_tests::rig::{Rig, wait_until};
use covey_tests::site::{Mosquitto, Security, Site};

use crate::{PATIENCE, QUICK};

fn deploy(site: &Site, version: u64, size: usize, args: &[&str]) -> Result<String> {
    let image = site.registry().push(&format!("web:{version}"), &Image::heavy_server(version, size)?)?;
    let compose = format!(
        "services: {{web: {{image: '{image}', ports: [{{published: 80, target: 80, mode: host}}], deploy: {{mode: global, {QUICK}}}}}}}"
    );
    site.operator().deploy_with("app", &compose, &[], &[&["--deltas=never"], args].concat())?.success()
}

fn answers(site: &Site, gateway: u8, version: u64) -> Result<()> {
    site.client().wait_for_answer(&site.gateway(gateway).url(80), &format!("{version} "), PATIENCE).map(drop)
}

/// A gateway's blobs, whole or partial, with their sizes.
fn blobs(site: &Site, gateway: u8) -> Result<Vec<(u64, PathBuf)>> {
    let entries = fs::read_dir(site.state_dir(gateway).join("blobs"))?;
    entries.map(|entry| Ok(entry.and_then(|entry| Ok((entry.metadata()?.len(), entry.path())))?)).collect()
}

#[test]
fn a_download_survives_the_death_of_its_fetcher_and_a_reboot_without_starting_over() -> Result<()> {
    const SIZE: usize = 16_000_000;
    let rig = Rig::up(2)?;
    let mosquitto = Mosquitto::start(&rig, 1883, Security::Password)?;
    // Slow enough for the test to step in.
    let site = Site::on(rig)
        .broker(&mosquitto)
        .env(1, "COVEY_UPLINK_RATE", "1MB")
        .env(2, "COVEY_UPLINK_RATE", "1MB")
        .start()?;
    deploy(&site, 1, 1000, &[])?;
    let reach = |gateway, bytes: usize| {
        wait_until("more of the layer", PATIENCE, || {
            Ok(blobs(&site, gateway)?.iter().any(|(size, _)| *size > bytes as u64))
        })
    };

    let before = site.uplink()?;
    deploy(&site, 2, SIZE, &["--detach"])?;
    [1, 2].iter().try_for_each(|gateway| reach(*gateway, SIZE / 4))?;
    // The fetcher passes on all that it gets.
    let fetcher = if site.gateway(1).traffic()?.up > site.gateway(2).traffic()?.up { 1 } else { 2 };
    let other = 3 - fetcher;
    site.gateway(fetcher).power_cut()?;
    reach(other, SIZE / 2)?;
    site.gateway(other).power_cut()?;
    site.power_on(other)?;
    answers(&site, other, 2)?;
    site.power_on(fetcher)?;
    answers(&site, fetcher, 2)?;
    // Up to a second's worth is lost at each power cut. Starting over twice would add three quarters.
    let copies = (site.uplink()? - before).down as f64 / SIZE as f64;
    assert!(copies < 1.4, "{copies} times the layer's size");
    Ok(())
}

#[test]
fn a_neighbour_that_sends_wrong_bytes_is_passed_over() -> Result<()> {
    let site = Site::on(Rig::up(2)?).init()?;
    let token = site.operator().token()?;
    site.join(1, &token)?;
    site.wait_until_ready(&[1])?;
    deploy(&site, 1, 2_000_000, &[])?;
    for (size, path) in blobs(&site, 1)? {
        fs::write(path, noise(9, size as usize))?;
    }
    site.join(2, &token)?;
    answers(&site, 2, 1)?;
    assert!(site.with_agent(2, |agent| agent.log())?.contains("from 10.77.0.11:7484: the bytes received"));
    Ok(())
}

#[test]
fn the_budget_holds_for_the_whole_site_and_the_store_keeps_to_its_bound() -> Result<()> {
    const SIZE: usize = 4_000_000;
    let limits = [("COVEY_MONTHLY_BUDGET", "11MB"), ("COVEY_STORE_LIMIT", "6MB")];
    let settings = [1, 2].into_iter().flat_map(|gateway| limits.map(|(name, value)| (gateway, name, value)));
    let site = settings
        .fold(Site::on(Rig::up(2)?), |site, (gateway, name, value)| site.env(gateway, name, value))
        .start()?;
    deploy(&site, 1, SIZE, &[])?;
    deploy(&site, 2, SIZE, &[])?;
    wait_until("the older layer to go", PATIENCE, || {
        Ok(blobs(&site, 1)?.iter().map(|(size, _)| size).sum::<u64>() < 6_000_000)
    })?;

    (1..=2).try_for_each(|gateway| site.restart_agent(gateway))?;
    site.wait_until_ready(&[1, 2])?;
    let before = site.uplink()?;
    site.covey(&["rollback", "app"])?.success()?;
    answers(&site, 1, 1)?;
    deploy(&site, 3, SIZE, &["--detach"])?;
    wait_until("the budget to hold it", PATIENCE, || {
        Ok(site
            .status()?
            .project("app")?
            .remarks
            .iter()
            .filter(|remark| remark.contains("monthly budget"))
            .count()
            == 2)
    })?;
    assert!((site.uplink()? - before).down < 500_000);
    site.covey(&["resume", "app", "--now"])?.success()?;
    answers(&site, 2, 3)
}
