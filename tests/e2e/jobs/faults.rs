//! Jobs through restarts, power cuts and drains.

use anyhow::Result;
use covey_tests::rig::Rig;
use covey_tests::site::{Mosquitto, Security, Site};

use super::*;

fn site(gateways: u8) -> Result<(Site, Mosquitto, String)> {
    let rig = Rig::up(gateways)?;
    let broker = Mosquitto::start(&rig, 1883, Security::Password)?;
    let site = Site::on(rig).broker(&broker).start()?;
    let image = busybox(&site)?;
    Ok((site, broker, image))
}

#[test]
fn a_job_outlasts_its_agent_and_runs_again_after_its_engine() -> Result<()> {
    let (site, _broker, image) = site(2)?;
    let gateway = site.gateway(2);

    // One job ends while the agent is away, and the other is still running when it is back.
    let script = |name| format!("echo {name} >> /srv/starts; echo one; {}; printf two; exit 4", until(name));
    let mut attached = Vec::new();
    for name in ["early", "late"] {
        attached.push(start(&site, name, &format!("--on gw2 {SRV}"), &image, &script(name))?);
        wait_for_log(attached.last().context("it has just been added")?, "one")?;
    }
    site.stop_agent(2)?;
    release(&site, "early")?;
    wait_for_runners(&site, 1)?;
    site.start_agent(2)?;
    assert_eq!(attached[0].wait(PATIENCE)?.code(), Some(4));
    release(&site, "late")?;
    for process in &mut attached {
        assert_eq!((process.wait(PATIENCE)?.code(), &*process.log()?), (Some(4), "one\ntwo"));
    }
    assert_eq!(gateway.run(&["cat", "/srv/starts"])?, "early\nlate\n");

    // It exits with 0 when the engine stops it, which is no success.
    let script = format!("trap 'exit 0' TERM; echo one; {}; echo two", until("engine"));
    let mut attached = start(&site, "engine", &format!("--id engine --on gw2 {SRV}"), &image, &script)?;
    wait_for_log(&attached, "one")?;
    gateway.stop_engine()?;
    release(&site, "engine")?;
    gateway.start_engine()?;
    assert!(attached.wait(PATIENCE)?.success());
    assert!(attached.log()?.ends_with("two\n"), "{}", attached.log()?);
    assert_eq!(job(&site, "engine")?["losses"], 1);
    Ok(())
}

#[test]
fn an_accepted_job_survives_a_power_cut_of_its_runner_its_keeper_and_all() -> Result<()> {
    let (site, _broker, image) = site(3)?;
    let input = noise(1, 100_000);
    let submit = |id: &str| {
        let (flags, script) = (format!("-d -i --id {id} {SRV}"), format!("{}; cat", until(id)));
        ensure!(with_input(&site, &arguments(&flags, &image, &script), &input)?.status.success());
        Ok(wait_for_runners(&site, 1)?[0])
    };
    let finish = |id: &str| {
        release(&site, id)?;
        let result = with_input(&site, &["jobs", "result", id], &[])?;
        ensure!(result.stdout == input, "{id}: {}", String::from_utf8_lossy(&result.stderr));
        Ok(job(&site, id)?["losses"].clone())
    };

    let runner = submit("runner")?;
    site.gateway(runner).power_cut()?;
    assert_eq!(finish("runner")?, 1);
    site.power_on(runner)?;
    site.wait_until_ready(&[runner])?;

    let runner = submit("keeper")?;
    let keepers =
        |id| -> Result<Vec<String>> { Ok(serde_json::from_value(job(&site, id)?["keepers"].clone())?) };
    let before = keepers("keeper")?;
    let is_keeper = |number: &u8| *number != runner && before.contains(&format!("gw{number}"));
    let keeper = (1..=3).find(is_keeper).context("only its runner keeps it")?;
    site.gateway(keeper).power_cut()?;
    wait_for("another keeper", PATIENCE, || {
        let now = keepers("keeper")?;
        ensure!(now.len() == 2 && !now.contains(&format!("gw{keeper}")), "{now:?}");
        Ok(())
    })?;
    assert_eq!(finish("keeper")?, 0);

    submit("all")?;
    (1..=3).filter(|number| *number != keeper).try_for_each(|number| site.gateway(number).power_cut())?;
    (1..=3).try_for_each(|number| site.power_on(number))?;
    site.wait_until_ready(&[1, 2, 3])?;
    assert_eq!(finish("all")?, 1);
    // The keeper that missed this job's end has not run it again.
    assert_eq!(job(&site, "keeper")?["losses"], 0);
    wait_for_runners(&site, 0).map(drop)
}

#[test]
fn a_drained_gateway_finishes_its_job_and_passes_its_queue_on() -> Result<()> {
    let (site, _broker, image) = site(3)?;
    let whole = format!("-d --on gw1 --memory 900m {SRV}");
    run(&site, &format!("--id first {whole}"), &image, &until("first"))?.success()?;
    wait_for_runners(&site, 1)?;
    for number in 0..6 {
        run(&site, &format!("--id waiting-{number} {whole}"), &image, "true")?.success()?;
    }
    let mut drain =
        site.cloud().spawn("drain", site.operator().command(site.folder())?.args(["drain", "gw1"]))?;
    wait_for("gw1 to keep no job", PATIENCE, || {
        let all = jobs(&site)?;
        let is_passed_on = |job: &Value| !job["keepers"].to_string().contains("gw1");
        let is_held_up =
            site.covey(&["jobs", "show", "waiting-0"])?.success()?.contains("gw1: it is draining");
        ensure!(is_held_up && all.len() == 7 && all.iter().all(is_passed_on), "{all:?}");
        Ok(())
    })?;
    assert_eq!((runners(&site)?, drain.exit_status()?), (vec![1], None));
    release(&site, "first")?;
    assert!(drain.wait(PATIENCE)?.success());
    assert_eq!(jobs(&site)?.iter().filter(|job| job["state"] == "queued").count(), 6);
    site.covey(&["undrain", "gw1"])?.success()?;
    (0..6).try_for_each(|number| {
        site.covey(&["jobs", "result", &format!("waiting-{number}")])?.success().map(drop)
    })
}

#[test]
fn a_gateway_that_cannot_start_a_job_or_write_its_file_is_passed_over() -> Result<()> {
    let site = Site::on(Rig::up(3)?).env(1, "COVEY_SPEED", "50").start()?;
    let image = busybox(&site)?;
    // Only on the fastest gateway is this a file, under which the engine cannot make a folder.
    site.gateway(1).run(&["touch", "/srv/odd"])?;
    let flags = "--duration 1h -v /srv/odd/folder:/data";
    run(&site, &format!("--id moved {flags}"), &image, "true")?.success()?;
    assert!(site.covey(&["jobs", "show", "moved"])?.success()?.contains("could not start there"));
    let nowhere = run(&site, &format!("--on gw1 {flags}"), &image, "true")?;
    assert!(nowhere.status.code() == Some(125) && nowhere.stderr.contains("not a directory"), "{nowhere:?}");

    let folder = site.state_dir(1).join("jobs");
    fs::remove_dir_all(&folder)?;
    fs::write(&folder, "")?;
    for id in ["a", "b", "c", "d"] {
        run(&site, &format!("--id {id} --duration 1h"), &image, "true")?.success()?;
        assert_ne!(job(&site, id)?["gateway"], "gw1");
    }
    Ok(())
}
