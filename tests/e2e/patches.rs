//! Patches of a running service's files.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use covey_tests::images::{Image, noise};
use covey_tests::rig::{Outcome, Rig, wait_for};
use covey_tests::site::Site;

use crate::{PATIENCE, QUICK, assert_refused, explain};

const SIZE: usize = 2_000_000;
/// Whatever else the machine is doing, no gateway delays.
const AT_ONCE: &str = "watch: 3s, busy: 1";

/// The test server reports the first line as its accuracy. Models of one seed differ in little else.
fn model(accuracy: &str, seed: u64) -> Vec<u8> {
    [format!("{accuracy}\n").into_bytes(), noise(seed, SIZE), accuracy.into()].concat()
}

struct Shop<'a> {
    site: &'a Site,
    folder: PathBuf,
}

impl<'a> Shop<'a> {
    /// With a folder at /models, and a file at /etc/labels.
    fn deploy(site: &'a Site, replicas: u8, patch: &str) -> Result<Self> {
        let image = site.registry().push("web:1", &Image::server("1")?)?;
        let compose = format!(
            "services:
               web:
                 image: '{image}'
                 environment: {{MODEL: /models/model}}
                 restart: always
                 ports: [{{published: 8080, target: 80, app_protocol: http}}]
                 volumes: ['./first:/models:ro', './labels:/etc/labels:ro']
                 deploy: {{replicas: {replicas}, {QUICK}}}
                 x-covey: {{patch: {{paths: [/models, /etc/labels], {patch}}}}}"
        );
        let shop =
            Self { site, folder: site.operator().write_project("shop", &compose, &[("labels", "cat")])? };
        shop.write("first", "0.5", 1)?;
        shop.covey(&["deploy"])?.success()?;
        Ok(shop)
    }

    fn write(&self, name: &str, accuracy: &str, seed: u64) -> Result<()> {
        fs::create_dir_all(self.folder.join(name))?;
        Ok(fs::write(self.folder.join(name).join("model"), model(accuracy, seed))?)
    }

    fn covey(&self, args: &[&str]) -> Result<Outcome> {
        covey_tests::rig::CommandExt::outcome(self.site.operator().command(&self.folder)?.args(args))
    }

    fn patch(&self, accuracy: &str, seed: u64, more: &[&str]) -> Result<Outcome> {
        self.write("next", accuracy, seed)?;
        self.covey(&[&["patch", "shop/web:/models=next"], more].concat())
    }

    fn urls(&self) -> Vec<String> {
        self.site.gateways().iter().map(|gateway| format!("{}model", gateway.url(8080))).collect()
    }

    /// Both what each has loaded, and what it finds on disk.
    fn wait_until_all_have(&self, accuracy: &str) -> Result<()> {
        let both = format!("{accuracy} {accuracy}");
        self.urls()
            .iter()
            .try_for_each(|url| self.site.client().wait_for_answer(url, &both, PATIENCE).map(drop))
    }
}

#[test]
fn a_patch_travels_once_as_a_delta_fails_no_request_and_is_taken_back_if_it_is_worse() -> Result<()> {
    let site = Site::start(3)?;
    let shop = Shop::deploy(&site, 2, &format!("then: SIGHUP, {AT_ONCE}"))?;
    for (change, words) in [
        ("shop/web:/etc/passwd=labels", "not a patchable path"),
        ("shop/web:/models/../etc=first", "not a patchable path"),
        ("shop/web:/models=labels", "is a folder"),
        ("shop/web=labels", "several patchable paths"),
        ("shop/web:/models=none", "cannot pack"),
    ] {
        assert_refused(&shop.covey(&["patch", change])?, &[words]);
    }

    let (load, before) = (site.client().load(&shop.urls(), 5)?, site.uplink()?);
    fs::write(shop.folder.join("more"), "cat dog")?;
    shop.patch("0.8", 1, &["shop/web:/etc/labels=more", "--accuracy", "0.8"])?.success()?;
    let spent = (site.uplink()? - before).total();
    assert!(spent < SIZE as u64 / 8, "{spent} bytes");
    shop.wait_until_all_have("0.8")?;
    assert_refused(
        &shop.patch("0.3", 1, &["--accuracy", "0.9"])?,
        &["taken back", "fell from 0.800 to 0.300"],
    );
    shop.wait_until_all_have("0.8")?;
    let load = load.finish()?;
    assert!(load.failures.is_empty(), "{:?}", load.failures);
    let logs =
        (1..=3).map(|gateway| site.with_agent(gateway, |agent| agent.log())).collect::<Result<Vec<_>>>()?;
    assert_eq!(
        logs.concat().matches("swapped the files of web").count(),
        2 + 2 + 2,
        "only a canary tried it"
    );

    assert_refused(&shop.patch("nonsense", 1, &[])?, &["taken back", "web-"]);
    let shop = Shop::deploy(&site, 3, &format!("then: SIGHUP, {AT_ONCE}"))?;
    shop.wait_until_all_have("0.8")?;
    for (gateway, container) in crate::running(&site)? {
        let tar =
            site.gateway(gateway).docker(&["cp", "-L", &format!("{}:/etc/labels", container.id), "-"])?;
        assert!(tar.contains("cat dog"), "{}", container.name);
    }
    Ok(())
}

#[test]
fn a_red_patch_stays_in_the_registry_until_an_urgent_one_replaces_it_and_the_containers() -> Result<()> {
    let site = Site::start(2)?;
    let repository = site.registry().push("patches:0", &Image::server("1")?)?.replace(":0", "");
    let shop = Shop::deploy(&site, 2, &format!("repository: '{repository}', {AT_ONCE}"))?;
    let (load, before) = (site.client().load(&shop.urls(), 5)?, site.uplink()?);
    assert!(shop.patch("0.5001", 2, &["--accuracy", "0.5001"])?.success()?.contains("is red"));
    let held = explain(&site, "shop/web")?["patches"].take();
    assert_eq!((&held[0]["state"], &held[0]["colour"]), (&"held".into(), &"red".into()), "{held}");
    assert!(site.covey(&["status"])?.success()?.contains("+0.01 points of accuracy for 1.9 MiB"));
    assert!((site.uplink()? - before).total() < SIZE as u64 / 8);

    shop.patch("0.5002", 3, &["--accuracy", "0.5002", "--urgent"])?.success()?;
    shop.wait_until_all_have("0.5002")?;
    let spent = (site.uplink()? - before).total();
    assert!(spent < SIZE as u64 * 3 / 2, "{spent} bytes for two gateways");
    assert_refused(&shop.patch("nonsense", 3, &[])?, &["taken back", "exited with code 3"]);
    shop.wait_until_all_have("0.5002")?;
    let load = load.finish()?;
    assert!(load.failures.is_empty(), "{:?}", load.failures);

    // The second is there before the first has failed, and must not be judged against it.
    shop.patch("0.1", 3, &["--detach"])?.success()?;
    assert_refused(&shop.patch("0.2", 3, &[])?, &["fell from 0.500 to 0.200"]);
    shop.patch("0.4", 3, &["--accuracy", "0.4", "--urgent"])?.success()?;
    shop.covey(&["remove", "shop"])?.success()?;
    shop.covey(&["deploy"])?.success()?;
    assert_eq!(site.client().get(&shop.urls()[0])?, "0.5 0.5");
    Ok(())
}

#[test]
fn a_busy_gateway_delays_its_patch_and_a_power_cut_leaves_the_old_files_or_the_new() -> Result<()> {
    let site = Site::on(Rig::up(1)?).start()?;
    let shop = Shop::deploy(&site, 1, "then: SIGHUP, watch: 3s, busy: 0")?;
    shop.patch("0.55", 1, &["--detach"])?.success()?;
    wait_for("the patch to be delayed", PATIENCE, || {
        let queue = explain(&site, "shop/web")?["patches"].take();
        ensure!(queue[0]["reason"].as_str().is_some_and(|it| it.contains("delayed: over 0%")), "{queue}");
        Ok(())
    })?;
    shop.wait_until_all_have("0.5")?;

    let mut old = "0.5";
    for (new, pause) in [("0.6", 0), ("0.7", 60), ("0.8", 400)] {
        shop.patch(new, 1, &["--urgent", "--detach"])?.success()?;
        std::thread::sleep(Duration::from_millis(pause));
        site.gateway(1).power_cut()?;
        let folder = fs::read_dir(site.state_dir(1).join("projects/shop/patches/web"))?.flatten();
        let live: Vec<_> =
            folder.filter(|entry| entry.file_name().to_string_lossy().starts_with("live-")).collect();
        let found = fs::read(live[0].path().join("1/model"))?;
        assert!(found == model(old, 1) || found == model(new, 1), "neither {old} nor {new}");
        site.power_on(1)?;
        shop.wait_until_all_have(new)?;
        wait_for("the patch to be applied", PATIENCE, || {
            let queue = explain(&site, "shop/web")?["patches"].take();
            ensure!(
                queue.as_array().is_some_and(|it| it.len() == 1 && it[0]["state"] == "applied"),
                "{queue}"
            );
            Ok(())
        })?;
        old = new;
    }
    Ok(())
}
