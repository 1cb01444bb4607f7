//! Drains, and upgrades of the gateways themselves. A reboot is a power cut that the gateway asks for.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use covey_tests::images::Image;
use covey_tests::rig::{Load, Outcome, Rig, wait_until};
use covey_tests::site::{Site, SiteBuilder};
use serde_json::Value;

use crate::{PATIENCE, QUICK, assert_refused, hosts_of, running};

/// The file that a gateway sees as `/srv/NAME`.
fn srv(site: &Site, gateway: u8, name: &str) -> PathBuf {
    site.gateway(gateway).disk().join("srv").join(name)
}

fn hook_runs(site: &Site, gateway: u8) -> usize {
    fs::read_to_string(srv(site, gateway, "runs")).unwrap_or_default().lines().count()
}

fn with_hook(site: SiteBuilder, gateway: u8, hook: &str) -> SiteBuilder {
    let hook = format!("echo run >>/srv/runs; {hook}");
    site.env(gateway, "COVEY_UPGRADE_HOOK", &hook).env(gateway, "COVEY_UPGRADE_SETTLE", "1s")
}

fn status(site: &Site) -> Result<Value> {
    Ok(serde_json::from_str(&site.covey(&["status", "--json"])?.success()?)?)
}

fn states(site: &Site) -> Result<Vec<String>> {
    Ok(site.status()?.gateways.into_iter().map(|gateway| gateway.state).collect())
}

fn wait_for_reason(site: &Site, reason: &str) -> Result<()> {
    wait_until(reason, PATIENCE, || {
        let upgrade = &status(site)?["upgrade"];
        ensure!(upgrade["reason"] == reason, "it is {upgrade}");
        Ok(true)
    })
}

/// Slow enough that some are always in flight.
fn load(site: &Site, gateway: u8) -> Result<Load> {
    site.client().load(&[site.gateway(gateway).url(80) + "sleep/100"], 10)
}

/// Gives the number of requests.
fn all_answered(load: Load) -> Result<usize> {
    let report = load.finish()?;
    ensure!(report.answered() > 0 && report.failures.is_empty(), "failed: {:#?}", report.failures);
    Ok(report.answered())
}

#[track_caller]
fn assert_says(outcome: Outcome, words: &[&str]) {
    let text = format!("{}{}", outcome.stderr, outcome.stdout);
    println!("{text}");
    assert!(outcome.status.success(), "{text}");
    assert!(words.iter().all(|word| text.contains(word)), "not all of {words:?} in: {text}");
}

/// Runs one job after another, checks each one's result, and gives their number.
fn run_jobs(site: &Site, image: &str, stream: u8, goes_on: &AtomicBool) -> Result<usize> {
    let mut count = 0;
    while goes_on.load(Ordering::Relaxed) {
        let word = format!("job-{stream}-{count}");
        let output = site.covey(&["run", image, "sh", "-c", &format!("sleep 3; echo {word}")])?.success()?;
        ensure!(output.trim() == word, "{word} printed {output:?}");
        count += 1;
    }
    Ok(count)
}

/// Requests go to each gateway from its first answer until its power is cut.
fn reboot(site: &Site, gateway: u8, before: Load) -> Result<(usize, Load)> {
    fs::remove_file(srv(site, gateway, "reboot"))?;
    let answered = all_answered(before)?;
    site.gateway(gateway).power_cut()?;
    // Long enough to be found silent.
    thread::sleep(Duration::from_secs(3));
    site.power_on(gateway)?;
    let address = (site.gateway(gateway).address(), 80).into();
    wait_until("its port to open", PATIENCE, || {
        site.client()
            .inside(|| Ok(std::net::TcpStream::connect_timeout(&address, Duration::from_secs(1)).is_ok()))
    })?;
    Ok((answered, load(site, gateway)?))
}

/// Gives the number of requests.
fn upgrade_under_load(site: &Site) -> Result<usize> {
    let mut loads = (1..=4).map(|gateway| load(site, gateway).map(Some)).collect::<Result<Vec<_>>>()?;
    let mut answered = 0;
    // The operator leaves at once, and comes back for the last gateway.
    site.covey(&["upgrade", "--detach"])?.success()?;
    for gateway in [4, 3, 1, 2] {
        wait_until(&format!("gw{gateway} to reboot"), PATIENCE * 2, || {
            Ok(srv(site, gateway, "reboot").exists())
        })
        .with_context(|| format!("the upgrade is {}", status(site).unwrap_or_default()["upgrade"]))?;
        let mut others = (1..=4).filter(|other| *other != gateway);
        assert!(
            others.all(|other| hook_runs(site, other) == usize::from(srv(site, other, "checked").exists()))
        );
        let hosts = hosts_of(site, "web")?;
        assert!(hosts.len() == 2 && !hosts.contains(&gateway), "web runs on {hosts:?}");
        let slot = &mut loads[usize::from(gateway) - 1];
        let (count, load) = reboot(site, gateway, slot.take().ok_or_else(|| anyhow!("no load"))?)?;
        (*slot, answered) = (Some(load), answered + count);
    }
    assert_says(site.covey(&["upgrade", "--resume"])?, &["has finished; upgraded gw4, gw3, gw1, gw2"]);
    Ok(answered + loads.into_iter().flatten().map(all_answered).sum::<Result<usize>>()?)
}

#[test]
fn four_gateways_are_upgraded_and_rebooted_with_no_request_failed_and_no_job_lost() -> Result<()> {
    let equip = |site, gateway| {
        let site = match gateway {
            // This one goes down in mid-hook.
            3 => with_hook(site, gateway, "touch /srv/reboot; sleep 600"),
            _ => with_hook(site, gateway, "true").env(gateway, "COVEY_UPGRADE_REBOOT", "touch /srv/reboot"),
        };
        site.env(gateway, "COVEY_UPGRADE_CHECK", "test ! -e /srv/reboot && touch /srv/checked")
    };
    let site = (1..=4).fold(Site::on(Rig::up(4)?).host(1).host(2), equip).start()?;
    let image = site.registry().push("web:1", &Image::server("1")?)?;
    let compose = format!(
        "services:
  web: {{image: '{image}', ports: ['80:80'], deploy: {{replicas: 2, {QUICK}}}}}
  db: {{image: '{image}', volumes: ['data:/data'], deploy: {{replicas: 1, {QUICK}}}}}
  tied: {{image: '{image}', deploy: {{placement: {{constraints: [node.hostname == gw3]}}, {QUICK}}}}}
volumes: {{data: }}"
    );
    site.operator().deploy_with("app", &compose, &[], &["--on", "gw3"])?.success()?;
    let before = hosts_of(&site, "web")?;
    let staying = || -> Result<Vec<_>> {
        Ok(running(&site)?
            .into_iter()
            .filter(|(_, it)| !it.name.contains("web"))
            .map(|(at, it)| (at, it.id))
            .collect())
    };
    let stayed = staying()?;
    let plan = [
        "1. gw4",
        "2. gw3",
        "app/db is interrupted: this is its home",
        "3. gw1",
        "4. gw2",
        "app/web moves to",
    ];
    assert_says(site.covey(&["upgrade", "--dry-run"])?, &plan);

    let (job, start) = (site.registry().push("box:1", &Image::busybox()?)?, Instant::now());
    let goes_on = AtomicBool::new(true);
    let (answered, jobs) = thread::scope(|scope| {
        let (site, job, goes_on) = (&site, &job, &goes_on);
        let streams = [1, 2].map(|stream| scope.spawn(move || run_jobs(site, job, stream, goes_on)));
        // A failed assertion must end the streams too.
        let answered = scope.spawn(|| upgrade_under_load(site)).join();
        goes_on.store(false, Ordering::Relaxed);
        (answered, streams.map(|stream| stream.join()))
    });
    let outcome = |joined: thread::Result<Result<usize>>| joined.map_err(|_| anyhow!("a thread panicked"))?;
    let (answered, jobs) = (outcome(answered)?, jobs.into_iter().map(outcome).sum::<Result<usize>>()?);
    println!(
        "in {:.0?}, {answered} requests were answered, {jobs} jobs ran, and none failed",
        start.elapsed()
    );
    assert!(jobs >= 8, "only {jobs} jobs ran");
    wait_until("the replicas to be back", PATIENCE, || Ok(hosts_of(&site, "web")? == before))?;
    assert!((1..=4).all(|gateway| hook_runs(&site, gateway) == 1 && srv(&site, gateway, "checked").exists()));
    assert_eq!((states(&site)?, staying()?), (vec!["ready".to_owned(); 4], stayed));
    Ok(())
}

#[test]
fn a_drain_and_its_undoing_fail_no_request_and_leave_what_cannot_move() -> Result<()> {
    let site = Site::start(2)?;
    let image = site.registry().push("web:1", &Image::server("1")?)?;
    let compose = format!(
        "services:
  web: {{image: '{image}', ports: ['80:80'], deploy: {{replicas: 2, {QUICK}}}}}
  db: {{image: '{image}', volumes: ['data:/data'], deploy: {{replicas: 1, {QUICK}}}}}
  each: {{image: '{image}', deploy: {{mode: global, {QUICK}}}}}
  tied: {{image: '{image}', deploy: {{placement: {{constraints: [node.hostname == gw2]}}, {QUICK}}}}}
volumes: {{data: }}"
    );
    site.operator().deploy_with("app", &compose, &[], &["--on", "gw2"])?.success()?;
    let staying =
        || Ok(running(&site)?.into_iter().filter(|(_, it)| !it.name.contains("web")).collect::<Vec<_>>());
    let before: Result<_> = staying();
    let stays = [
        "app/db stays: this is its home",
        "app/each stays: it runs on every gateway",
        "app/tied stays: no other gateway can take it (gw1: it does not meet",
    ];
    assert_says(
        site.covey(&["drain", "gw2", "--dry-run"])?,
        &[&stays[..], &["app/web moves to gw1"]].concat(),
    );
    assert_refused(&site.covey(&["drain", "gw9"])?, &["no gateway \"gw9\""]);

    let loads = [load(&site, 1)?, load(&site, 2)?];
    assert_says(site.covey(&["drain", "gw2"])?, &stays);
    assert_eq!(
        (hosts_of(&site, "web")?, states(&site)?),
        (vec![1, 1], vec!["ready".into(), "drained".into()])
    );
    assert_says(site.covey(&["status"])?, &stays);
    let other = format!("services: {{one: {{image: '{image}', deploy: {{{QUICK}}}}}}}");
    assert_refused(&site.operator().deploy_with("other", &other, &[], &["--on", "gw2"])?, &["it is drained"]);
    site.deploy("app", &compose)?.success()?;

    assert_says(site.covey(&["undrain", "gw2"])?, &["gw2 takes work again"]);
    wait_until("the replica to be back", PATIENCE, || Ok(hosts_of(&site, "web")? == [1, 2]))?;
    println!("{} requests were answered", loads.into_iter().map(all_answered).sum::<Result<usize>>()?);
    assert_eq!(staying()?, before?);
    Ok(())
}

#[test]
fn an_upgrade_waits_for_locks_outlives_restarts_and_halts_on_a_failure() -> Result<()> {
    let failing = "test -e /srv/mended || { echo 'E: no space left' >&2; exit 100; }";
    let site = with_hook(Site::on(Rig::up(3)?), 2, "until test -e /srv/go; do sleep 0.1; done");
    let site = with_hook(site, 1, failing).start()?;
    let image = site.registry().push("web:1", &Image::server("1")?)?;
    let compose = format!(
        "services: {{db: {{image: '{image}', ports: ['80:80'], x-covey: {{lock: true}}, deploy: {{{QUICK}}}}}}}"
    );
    site.operator().deploy_with("app", &compose, &[], &["--on", "gw2"])?.success()?;
    let url = site.gateway(2).url(80);
    site.client().get(&format!("{url}lock"))?;
    assert_refused(&site.covey(&["upgrade", "gw3"])?, &["no upgrade hook on gw3"]);
    let plan = ["2. gw1\n  the site's only broker is interrupted", "with no hook: gw3"];
    assert_says(site.covey(&["upgrade", "--detach"])?, &plan);
    wait_for_reason(&site, "gw2: draining, waiting for app/db to release its lock")?;
    assert_refused(&site.covey(&["upgrade"])?, &["is under way"]);
    assert_eq!(hook_runs(&site, 2), 0);

    site.client().get(&format!("{url}unlock"))?;
    wait_until("the hook to run", PATIENCE, || Ok(hook_runs(&site, 2) == 1))?;
    site.restart_agent(2)?;
    site.gateway(2).stop_engine()?;
    fs::write(srv(&site, 2, "go"), "")?;
    wait_for_reason(&site, "gw2: checking its health, waiting for its engine")?;
    site.gateway(2).start_engine()?;

    let halted = ["halted: the `hook` command of gw1 exited with code 100: \"E: no space left\""];
    wait_until("the halt", PATIENCE, || Ok(status(&site)?["upgrade"]["state"] == "halted"))?;
    assert_refused(&site.covey(&["upgrade", "--resume"])?, &halted);
    assert_eq!((hook_runs(&site, 1), hook_runs(&site, 2)), (2, 1));
    assert_eq!(states(&site)?, ["drained", "ready", "ready"]);
    site.client().get(&url)?;
    assert_says(
        site.covey(&["upgrade", "--resume", "--skip", "gw1"])?,
        &["gw1 stays drained", "upgraded gw2; skipped gw1"],
    );
    site.covey(&["undrain", "gw1"])?.success()?;

    assert_refused(&site.covey(&["upgrade", "gw1"])?, &halted);
    assert_says(site.covey(&["upgrade", "--cancel"])?, &["is cancelled"]);
    fs::write(srv(&site, 1, "mended"), "")?;
    site.stop_agent(3)?;
    assert_refused(&site.covey(&["upgrade", "gw1"])?, &["away", "--skip gw3"]);
    assert_says(site.covey(&["upgrade", "gw1", "--skip", "gw3"])?, &["upgraded gw1"]);
    Ok(())
}
