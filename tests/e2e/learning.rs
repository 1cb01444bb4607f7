//! A site's record of decisions, and models that an operator signs.

use std::fs;

use anyhow::{Result, ensure};
use covey_tests::images::Image;
use covey_tests::rig::wait_for;
use covey_tests::site::Site;
use serde_json::Value;

use crate::{PATIENCE, QUICK, assert_refused};

const MODELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../models");

/// What each gateway runs for the placement task.
fn running_models(site: &Site) -> Result<Vec<String>> {
    let list = site.covey(&["model", "list"])?.success()?;
    let lines = list.lines().filter(|line| line.starts_with("placement"));
    Ok(lines.filter_map(|line| line.split_whitespace().nth(4)).map(String::from).collect())
}

#[test]
fn decisions_are_collected_and_a_signed_model_is_rolled_out_and_taken_back() -> Result<()> {
    let site = Site::start(3)?;
    let folder = tempfile::tempdir_in("/var/tmp")?;
    let file = folder.path().join("site.jsonl").display().to_string();
    assert_refused(&site.covey(&["model", "collect", "-o", &file])?, &["no decision"]);
    for version in ["1", "2"] {
        let image = site.registry().push(&format!("web:{version}"), &Image::server(version)?)?;
        let compose = format!("services: {{web: {{image: '{image}', deploy: {{replicas: 3, {QUICK}}}}}}}");
        site.deploy("shop", &compose)?.success()?;
    }
    site.covey(&["run", &site.registry().push("tools:1", &Image::busybox()?)?, "true"])?.success()?;
    wait_for("three waves and a job to be on record", PATIENCE, || {
        site.covey(&["model", "collect", "-o", &file])?.success()?;
        let decisions = fs::read_to_string(&file)?
            .lines()
            .map(serde_json::from_str)
            .collect::<Result<Vec<Value>, _>>()?;
        let count = |task| {
            decisions.iter().filter(|it| it["task"] == task && it["seconds"].as_f64() > Some(0.0)).count()
        };
        ensure!((count("rollout"), count("placement")) == (3, 1), "{decisions:?}");
        Ok(())
    })?;

    let deploy = |file| site.covey(&["model", "deploy", "placement", &format!("{MODELS}/{file}.onnx")]);
    assert_refused(&deploy("peer")?, &["was not sent", "not a placement model"]);
    site.stop_agent(3)?;
    assert!(deploy("placement")?.success()?.starts_with("2 of 3 gateways run"));
    site.start_agent(3)?;
    let all_run = |is_signed: bool| {
        wait_for("every gateway to run the same model", PATIENCE, || {
            let models = running_models(&site)?;
            ensure!(
                models.len() == 3
                    && models.iter().all(|it| *it == models[0] && (it != "built-in") == is_signed),
                "{models:?}"
            );
            Ok(())
        })
    };
    all_run(true)?;
    (1..=3).try_for_each(|gateway| site.stop_agent(gateway).map(drop))?;
    (1..=3).try_for_each(|gateway| site.start_agent(gateway))?;
    all_run(true)?;
    site.covey(&["model", "revert", "placement"])?.success()?;
    all_run(false)
}
