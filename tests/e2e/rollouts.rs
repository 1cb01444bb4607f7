//! Updates, good and bad, and what holds them back.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use covey_tests::images::{Image, Layer};
use covey_tests::rig::{Outcome, Rig, wait_until};
use covey_tests::site::Site;

use crate::{PATIENCE, QUICK, assert_refused, host_of, hosts_of, running};

/// Runs `work` while every gateway gets requests, none of which is retried.
fn under_load(site: &Site, what: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    // Slow enough that some are always in flight.
    let urls: Vec<_> = site.gateways().iter().map(|gateway| gateway.url(80) + "sleep/100").collect();
    let load = site.client().load(&urls, 15)?;
    thread::sleep(Duration::from_millis(500));
    work()?;
    thread::sleep(Duration::from_millis(500));
    let report = load.finish()?;
    println!("{what}: {} requests answered, {} failed", report.answered(), report.failures.len());
    ensure!(report.answered() > 0 && report.failures.is_empty(), "during {what}: {:#?}", report.failures);
    Ok(())
}

fn versions(site: &Site) -> Result<Vec<String>> {
    let version = |gateway: &covey_tests::rig::Gateway| {
        Ok(site.client().get(&gateway.url(80))?.split(' ').next().unwrap_or_default().into())
    };
    site.gateways().iter().map(version).collect()
}

#[test]
fn no_request_fails_in_a_good_update_a_broken_one_a_scale_down_or_a_move() -> Result<()> {
    let site = Site::start(4)?;
    let deploy = |tag: &str, image: Image, replicas: u32| {
        let image = site.registry().push(&format!("web:{tag}"), &image)?;
        site.deploy(
            "app",
            &format!(
                "services: {{web: {{image: '{image}', ports: ['80:80'], deploy: {{replicas: {replicas}}}}}}}"
            ),
        )
    };
    deploy("1", Image::server("1")?, 4)?.success()?;
    under_load(&site, "a good update", || deploy("2", Image::server("2")?, 4)?.success().map(drop))?;
    assert_eq!(versions(&site)?, ["2"; 4]);

    let before = running(&site)?;
    under_load(&site, "a broken update", || {
        let broken = Image::server("3")?.env("START_DELAY", "60").env("EXIT_AFTER", "1");
        assert_refused(&deploy("3", broken, 4)?, &["rolled back to release 2", "exited with code 1"]);
        Ok(())
    })?;
    assert_eq!(running(&site)?, before, "the old containers never stopped");
    assert_eq!(site.status()?.project("app")?.state, "rolled-back");

    under_load(&site, "a scale-down", || deploy("2", Image::server("2")?, 1)?.success().map(drop))?;
    let target = host_of(&site, "web")? % 4 + 1;
    under_load(&site, "a move", || {
        site.covey(&["move", "app/web", &format!("gw{target}")])?.success().map(drop)
    })?;
    assert_eq!(hosts_of(&site, "web")?, [target]);
    Ok(())
}

#[test]
fn no_request_fails_when_files_ports_or_names_change_or_fail_to() -> Result<()> {
    let site = Site::start(2)?;
    let image = site.registry().push("web:1", &Image::server("1")?.layer(Layer::busybox()?))?;
    let deploy = |name: &str, port: u16, start: &str| {
        let keys = format!("ports: ['{port}:80'], volumes: ['./conf:/conf:ro'], command: sh /conf/start");
        let compose = format!(
            "services: {{{name}: {{image: '{image}', {keys}, deploy: {{replicas: 1, update_config: {{monitor: 2s}}}}}}}}"
        );
        site.operator().deploy_with("app", &compose, &[("conf/start", start)], &[])
    };
    let (good, bad) = ("exec /server", "sleep 1; echo no such table >&2; exit 3");
    deploy("web", 80, good)?.success()?;
    under_load(&site, "broken files on another port", || {
        assert_refused(&deploy("web", 81, bad)?, &["rolled back", "exited with code 3", "no such table"]);
        Ok(())
    })?;
    assert_eq!(
        site.gateway(host_of(&site, "web")?).docker(&["exec", "app-web-1", "cat", "/conf/start"])?,
        good
    );

    under_load(&site, "a broken rename, and a slow one", || {
        assert_refused(&deploy("www", 80, bad)?, &["rolled back"]);
        deploy("www", 80, "sleep 4; exec /server")?.success()?;
        wait_until("the old name to go", PATIENCE, || Ok(hosts_of(&site, "web")?.is_empty()))
    })
}

#[test]
fn a_failed_release_goes_back_with_no_download_unless_it_may_have_migrated_data() -> Result<()> {
    let site = Site::start(1)?;
    let deploy = |version: &str, keys: &str| -> Result<Outcome> {
        let image = site
            .registry()
            .push(&format!("db:{version}"), &Image::server(version)?.layer(Layer::busybox()?))?;
        site.deploy("app", &format!("services: {{db: {{image: '{image}', ports: ['80:80'], volumes: [/data], restart: always, {keys}}}}}"))
    };
    deploy("1", "")?.success()?;
    let first = running(&site)?.remove(0).1;

    let unhealthy =
        "environment: {START_DELAY: 60}, healthcheck: {test: 'false', interval: 200ms, retries: 2}";
    assert_refused(&deploy("2", unhealthy)?, &["rolled back to release 1", "failed its health check"]);
    assert_eq!(
        site.gateway(1).containers()?.iter().map(|it| &it.id).collect::<Vec<_>>(),
        [&first.id],
        "the old container was kept"
    );
    let policy =
        site.gateway(1).docker(&["inspect", "--format={{.HostConfig.RestartPolicy.Name}}", &first.id])?;
    assert_eq!((versions(&site)?, policy.trim()), (vec!["1".to_owned()], "always"));

    assert_refused(
        &deploy("3", "environment: {EXIT_AFTER: 3}")?,
        &["db stayed on the failed release", "covey rollback app"],
    );
    site.client().wait_for_answer(&site.gateway(1).url(80), "3 ", PATIENCE)?;
    let before = site.uplink()?;
    site.covey(&["rollback", "app"])?.success()?;
    assert_eq!(versions(&site)?, ["1"]);
    assert!((site.uplink()? - before).down < 50_000);
    Ok(())
}

#[test]
fn a_rollout_can_be_paused_overtaken_and_left_to_itself() -> Result<()> {
    let site = Site::start(3)?;
    let deploy = |version: &str, config: &str| {
        let image = site.registry().push(&format!("web:{version}"), &Image::server(version)?)?;
        let compose = format!(
            "services: {{web: {{image: '{image}', ports: ['80:80'], deploy: {{mode: global, update_config: {{monitor: 200ms, {config}}}}}}}}}"
        );
        site.operator().deploy_with("app", &compose, &[], &["--detach"])?.success()
    };
    let on =
        |version: &str| Ok::<_, anyhow::Error>(versions(&site)?.iter().filter(|has| *has == version).count());
    let until_committed =
        || wait_until("the commit", PATIENCE, || Ok(site.status()?.project("app")?.state == "committed"));
    deploy("1", "")?;
    until_committed()?;

    deploy("2", "delay: 1h")?;
    wait_until("the canary", PATIENCE, || Ok(on("2")? == 1))?;
    deploy("3", "delay: 8s")?;
    site.covey(&["pause", "app"])?.success()?;
    thread::sleep(Duration::from_secs(12));
    assert!(on("3")? <= 1 && site.status()?.project("app")?.state == "paused");
    site.covey(&["resume", "app", "--detach"])?.success()?;

    site.cut_uplink()?;
    wait_until("the rollout to end with the operator gone", PATIENCE, || Ok(on("3")? == 3))?;
    site.heal()?;
    until_committed()
}

#[test]
fn windows_and_locks_hold_an_update_until_they_are_overridden() -> Result<()> {
    // Three days from now is neither today nor tomorrow, in any time zone.
    let day = covey_tests::rig::CommandExt::run(
        covey_tests::rig::system_command("date").args(["-d", "+3 days", "+%a"]),
    )?;
    let closed = format!("{} 02:00-03:00", day.trim());
    let site = Site::on(Rig::up(2)?)
        .env(2, "COVEY_SWITCH_WINDOW", &closed)
        .env(2, "COVEY_DOWNLOAD_WINDOW", &closed)
        .start()?;
    let deploy = |project: &str, gateway: &str, version: &str, args: &[&str]| {
        let image = site.registry().push(&format!("web:{version}"), &Image::server(version)?)?;
        let compose = format!(
            "services: {{web: {{image: '{image}', ports: ['80:80'], x-covey: {{lock: true}}, deploy: {{{QUICK}}}}}}}"
        );
        site.operator().deploy_with(project, &compose, &[], &[&["--on", gateway], args].concat())
    };
    let is_held = |project: &str, why: &str| {
        wait_until(why, PATIENCE, || {
            Ok(site.status()?.project(project)?.remarks.iter().any(|remark| remark.contains(why)))
        })
    };
    deploy("locked", "gw1", "1", &[])?.success()?;
    let hold = || site.client().get(&(site.gateway(1).url(80) + "lock"));
    hold()?;
    assert_refused(&deploy("locked", "gw1", "2", &["--timeout=2s"])?, &["the site carries on"]);
    is_held("locked", "gw1: waiting for web to release its lock")?;
    assert!(site.client().get(&site.gateway(1).url(80))?.starts_with("1 "));
    // The container may be stopped before it has answered.
    let _ = site.client().get(&(site.gateway(1).url(80) + "unlock"));
    wait_until("the commit", PATIENCE, || Ok(site.status()?.project("locked")?.state == "committed"))?;
    hold()?;
    deploy("locked", "gw1", "3", &["--now"])?.success()?;

    // A neighbour has version 3, so that needs no window.
    deploy("timed", "gw2", "3", &[])?.success()?;
    deploy("timed", "gw2", "4", &["--detach"])?.success()?;
    is_held("timed", "the download window is closed")?;
    deploy("timed", "gw2", "2", &["--detach"])?.success()?;
    is_held("timed", "waiting for the switch window")?;
    assert_eq!(versions(&site)?, ["3", "3"]);
    site.covey(&["resume", "timed", "--now"])?.success()?;
    assert_eq!(versions(&site)?, ["3", "2"]);
    Ok(())
}
