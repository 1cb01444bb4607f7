//! `covey run` and `covey jobs`, as someone who knows Docker would use them.

use anyhow::{Result, ensure};
use covey_tests::rig::{Engine, Rig, wait_for};
use covey_tests::site::Site;
use rustix::process::Signal;

use super::*;

#[track_caller]
fn assert_fails(outcome: &Outcome, code: i32, words: &str) {
    assert!(outcome.status.code() == Some(code) && outcome.stderr.contains(words), "{outcome:?}");
}

fn bytes_come_back_unchanged(site: &Site, image: &str, gateway: &str) -> Result<()> {
    for length in [10, 700_000] {
        let (input, flags) = (noise(1, length), format!("-i --on {gateway}"));
        let output = with_input(site, &arguments(&flags, image, "tee /proc/self/fd/2"), &input)?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let lengths = [output.stdout.len(), output.stderr.len()];
        ensure!(output.stdout == input && output.stderr == input, "{length} bytes came back as {lengths:?}");
    }
    Ok(())
}

#[test]
fn a_job_runs_on_podman_and_on_the_containerd_store() -> Result<()> {
    let site = Site::on(Rig::with_engines(&[Engine::Podman, Engine::DockerOnContainerd])?).start()?;
    let image = busybox(&site)?;
    for gateway in ["gw1", "gw2"] {
        bytes_come_back_unchanged(&site, &image, gateway).context(gateway)?;
        assert_fails(&run(&site, &format!("--on {gateway}"), &image, "echo oops >&2; exit 7")?, 7, "oops");
        assert_fails(&site.covey(&["run", "--on", gateway, &image, "nonesuch"])?, 127, "not found");
        assert_fails(
            &run(&site, &format!("--on {gateway} --timeout 1s"), &image, "sleep 60")?,
            124,
            "timed out",
        );
    }
    Ok(())
}

#[test]
fn a_job_has_its_input_its_two_outputs_and_its_exit_code() -> Result<()> {
    let site = Site::start(2)?;
    let image = busybox(&site)?;

    let awkward = "a b$HOME ${X} \"é\u{85}😀\\\n#";
    let variable = format!("TEXT={awkward}");
    let script = "printf %s \"$TEXT\"; echo oops >&2; exit 7";
    let outcome =
        site.covey(&["run", "--rm", "-e", &variable, "--entrypoint", "sh", &image, "-c", script])?;
    assert_eq!((outcome.status.code(), &*outcome.stdout, &*outcome.stderr), (Some(7), awkward, "oops\n"));
    assert_eq!(run(&site, "", &image, "cat; echo no input")?.success()?, "no input\n");

    bytes_come_back_unchanged(&site, &image, "gw2")?;

    assert_fails(&site.covey(&["run", &image, "nonesuch"])?, 127, "not found");
    assert_fails(&run(&site, "--timeout 1s", &image, "sleep 60")?, 124, "timed out");
    let flood = run(&site, "--max-output 10kB", &image, "yes")?;
    assert_fails(&flood, 125, "its output passed");
    assert_eq!(flood.stdout.len(), 10_000);
    assert_fails(&run(&site, "--cpus 5", &image, "true")?, 125, "gw2: 5.00 CPU is needed");
    assert_fails(&run(&site, "--memory lots", &image, "true")?, 125, "--memory");
    assert_fails(&run(&site, "--on gw9", &image, "true")?, 125, "no gateway \"gw9\"");
    assert_fails(&run(&site, "", &image.replace("box", "fox"), "true")?, 125, "fox");

    // Output comes while the job runs, and Ctrl-C ends it.
    let mut attached = start(&site, "attached", "--id long", &image, "echo begun; sleep 600")?;
    wait_for_log(&attached, "begun")?;
    attached.signal(Signal::INT)?;
    assert_eq!(attached.wait(PATIENCE)?.code(), Some(130));
    assert_eq!(job(&site, "long")?["detail"], "was cancelled");

    let id = run(&site, "-d --on gw2", &image, "cat /proc/sys/kernel/random/uuid; exit 3")?.success()?;
    let result = site.covey(&["jobs", "result", id.trim()])?;
    let again = run(&site, &format!("--id {id}"), &image, "echo never")?;
    assert_fails(&again, 3, "does not run again");
    assert_eq!((result.status.code(), result.stdout.len(), &result.stdout), (Some(3), 37, &again.stdout));
    let shown = site.covey(&["jobs", "show", id.trim()])?.success()?;
    assert!(
        shown.contains("Placed on gw2") && shown.contains("does not meet node.hostname == gw2"),
        "{shown}"
    );

    wait_for("every job's container to go", PATIENCE, || {
        site.gateways().iter().try_for_each(|gateway| {
            let left = gateway.containers()?;
            ensure!(left.is_empty(), "{left:?}");
            Ok(())
        })
    })
}
