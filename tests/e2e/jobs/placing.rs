//! Where jobs go: the cloud, slack, images fetched ahead, and their part in a rollout.

use anyhow::Result;
use covey_tests::images::Layer;
use covey_tests::rig::Rig;
use covey_tests::site::{Mosquitto, Security, Site};

use super::*;
use crate::{IDLE, QUICK, assert_refused, hosts_of};

#[test]
fn a_cloud_agent_takes_only_the_jobs_that_no_gateway_has_room_for() -> Result<()> {
    let rig = Rig::up(2)?;
    let broker = Mosquitto::start(&rig, 1883, Security::Password)?;
    // As behind NAT, it reaches the broker and the registry, and no gateway.
    rig.partition(&[1], &[2])?;
    let site =
        Site::on(rig).broker(&broker).env(2, "COVEY_CLOUD", "true").env(2, "COVEY_SPEED", "50").init()?;
    let token = site.operator().token()?;
    [1, 2].into_iter().try_for_each(|gateway| site.join(gateway, &token))?;
    wait_for("both agents", PATIENCE, || {
        site.status()?.gateway("gw1").and(site.status()?.gateway("gw2")).map(drop)
    })?;
    let image = busybox(&site)?;

    let service = |memory: &str| {
        let deploy = format!("mode: global, resources: {{reservations: {{memory: {memory}}}}}, {QUICK}");
        let web = format!(
            "image: '{image}', command: {IDLE}, ports: ['8080:80'], healthcheck: {{test: 'true', interval: 200ms}}"
        );
        site.deploy("app", &format!("services: {{web: {{{web}, deploy: {{{deploy}}}}}}}"))
    };
    service("100m")?.success()?;
    assert_eq!(hosts_of(&site, "web")?, [1]);
    assert_refused(
        &site.operator().deploy_with(
            "db",
            &format!("services: {{db: {{image: '{image}'}}}}"),
            &[],
            &["--on", "gw2"],
        )?,
        &["takes only jobs"],
    );
    assert_eq!(site.gateway(2).run(&["ss", "-Hltn", "not", "src", "127.0.0.0/8"])?, "");

    run(&site, &format!("-d --id first -m 800m {SRV}"), &image, &until("first"))?.success()?;
    assert_eq!(wait_for_runners(&site, 1)?, [1]);
    let other = "deploy: {resources: {reservations: {memory: 500m}}}";
    assert_refused(
        &site.deploy("other", &format!("services: {{db: {{image: '{image}', {other}}}}}"))?,
        &["unreserved"],
    );

    let input = noise(2, 200_000);
    let output = with_input(&site, &arguments("-i --id second -m 800m", &image, "cat"), &input)?;
    assert!(output.stdout == input, "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(job(&site, "second")?["gateway"], "gw2");

    let mut stays = start(&site, "stays", "--id third --no-cloud -m 800m", &image, "true")?;
    wait_for_log(&stays, "gw2: it is a cloud agent, and the job stays on the site")?;
    release(&site, "first")?;
    assert!(stays.wait(PATIENCE)?.success());
    assert_eq!(job(&site, "third")?["gateway"], "gw1");
    Ok(())
}

#[test]
fn an_elastic_job_lives_in_a_rigid_ones_slack_and_runs_again_after_an_eviction() -> Result<()> {
    let site = Site::on(Rig::up(1)?).env(1, "COVEY_MEMORY", "256MiB").start()?;
    let image = busybox(&site)?;
    let hold =
        |size: &str, name| format!("dd if=/dev/zero bs={size} count=1 2>/dev/null | ({})", until(name));
    let script = format!("{}; {}", until("grow"), hold("225M", "shrink"));
    run(&site, &format!("-d --id rigid --cpus 1 -m 250m {SRV}"), &image, &script)?.success()?;
    let script = format!("echo begun; {}", hold("40M", "shrink"));
    let mut elastic =
        start(&site, "elastic", &format!("--id guest --elastic -m 64m {SRV}"), &image, &script)?;
    wait_for_log(&elastic, "begun")?;
    assert_eq!(runners(&site)?, [1, 1]);

    release(&site, "grow")?;
    wait_for_log(&elastic, "evicted from gw1")?;
    release(&site, "shrink")?;
    assert!(elastic.wait(PATIENCE)?.success());
    let (rigid, guest) = (job(&site, "rigid")?, job(&site, "guest")?);
    assert!(rigid["exit_code"] == 0 && guest["evictions"] == 1 && guest["losses"] == 0, "{rigid} {guest}");
    Ok(())
}

#[test]
fn an_image_crosses_the_uplink_once_and_a_faster_gateway_fetches_it_ahead() -> Result<()> {
    const SIZE: usize = 3 << 20;
    let site = Site::on(Rig::up(3)?).env(3, "COVEY_SPEED", "20").start()?;
    let image = site.registry().push("heavy:1", &Image::busybox()?.layer(Layer::incompressible(1, SIZE)?))?;
    let before = site.uplink()?.down;
    let both = ["gw1", "gw2"].map(|name| start(&site, name, &format!("--on {name}"), &image, "true"));
    for process in both {
        assert!(process?.wait(PATIENCE)?.success());
    }
    // A job with no constraint makes the image one that gw3 may be asked for. This one never fits there.
    let mut blocker =
        start(&site, "blocker", &format!("--on gw3 -m 900m {SRV}"), &busybox(&site)?, &until("go"))?;
    wait_for_runners(&site, 1)?;
    run(&site, "-m 900m --duration 1m", &image, "true")?.success()?;
    wait_for("gw3 to have the image", PATIENCE, || {
        ensure!(site.gateway(3).docker(&["images"])?.contains("covey/heavy"));
        Ok(())
    })?;
    let downloaded = (site.uplink()?.down - before) as usize;
    assert!((SIZE..2 * SIZE).contains(&downloaded), "{downloaded}");
    release(&site, "go")?;
    assert!(blocker.wait(PATIENCE)?.success());
    run(&site, "--id free --duration 1m", &image, "true")?.success()?;
    assert_eq!(job(&site, "free")?["gateway"], "gw3");
    Ok(())
}

#[test]
fn a_rollout_waits_for_a_running_job_up_to_its_grace() -> Result<()> {
    let site = Site::start(1)?;
    let image = busybox(&site)?;
    let project = |version: u8, grace: &str| {
        let work = format!("command: [sh, -c, 'n=$$(cat); {}; echo {version}']", until("$$n"));
        format!(
            "services:
  web: {{image: '{image}', command: {IDLE}, environment: [V={version}], deploy: {{{QUICK}}}}}
  work: {{image: '{image}', {work}, volumes: [/srv:/srv], x-covey: {{job: {{grace: {grace}}}}}}}"
        )
    };
    let submit = |id: &str| -> Result<()> {
        let output =
            with_input(&site, &["run", "-d", "-i", "--id", id, "--template", "app/work"], id.as_bytes())?;
        ensure!(output.status.success(), "{output:?}");
        Ok(())
    };
    let result = |id| site.covey(&["jobs", "result", id])?.success();
    site.deploy("app", &project(1, "10m"))?.success()?;
    submit("first")?;
    wait_for_runners(&site, 1)?;

    let folder = site.operator().write_project("app", &project(2, "1s"), &[])?;
    let mut deploy = site.cloud().spawn("deploy", site.operator().command(&folder)?.arg("deploy"))?;
    wait_for_log(&deploy, "gw1: switching")?;
    submit("second")?;
    let shown = site.covey(&["jobs", "show", "second"])?.success()?;
    assert!(shown.contains("about to switch") && deploy.exit_status()?.is_none(), "{shown}");
    release(&site, "first")?;
    assert!(deploy.wait(PATIENCE)?.success());
    assert_eq!(result("first")?, "1\n");

    // Past its grace the rollout goes on, and the job is still left to finish.
    wait_for_runners(&site, 1)?;
    site.deploy("app", &project(3, "1s"))?.success()?;
    release(&site, "second")?;
    assert_eq!(result("second")?, "2\n");
    Ok(())
}
