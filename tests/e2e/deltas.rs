//! Updates that travel as deltas, over a link or on a stick.

use std::fs;

use anyhow::{Result, ensure};
use covey_tests::images::{Files, Image, noise};
use covey_tests::rig::{CommandExt, Registry, Rig, system_command, wait_until};
use covey_tests::site::{Site, covey_binary};

use crate::{PATIENCE, QUICK, assert_refused};

const SIZE: usize = 3_000_000;
/// Above what a deploy's messages take, and far below a layer.
const LITTLE: u64 = 300_000;

/// The same incompressible bytes in every version, but for a few in the middle.
fn contents(version: u8) -> Vec<u8> {
    let mut bytes = noise(7, SIZE);
    bytes.splice(SIZE / 2..SIZE / 2, noise(version.into(), 1000));
    bytes
}

/// Pushes a version, and gives its image's name and its Compose file.
fn version(registry: &Registry, version: u8) -> Result<(String, String)> {
    let files = Files::new().file("/version", version.to_string()).file("/program", contents(version));
    let image = registry.push(&format!("web:{version}"), &Image::server_with(files)?)?;
    let compose = format!(
        "services: {{web: {{image: '{image}', ports: [{{published: 80, target: 80, mode: host}}], deploy: {{mode: global, {QUICK}}}}}}}"
    );
    Ok((image, compose))
}

fn answer(site: &Site, gateways: &[u8], version: u8) -> Result<()> {
    let ask = |number: &u8| {
        site.client()
            .wait_for_answer(&site.gateway(*number).url(80), &format!("{version} "), PATIENCE)
            .map(drop)
    };
    gateways.iter().try_for_each(ask)
}

fn cost(site: &Site, work: impl FnOnce() -> Result<()>) -> Result<u64> {
    let before = site.uplink()?;
    work()?;
    Ok((site.uplink()? - before).total())
}

#[test]
fn deploy_sends_a_delta_and_gateways_that_lack_its_base_take_a_neighbours_result() -> Result<()> {
    let site = Site::on(Rig::up(3)?).init()?;
    let token = site.operator().token()?;
    [1, 2].iter().try_for_each(|gateway| site.join(*gateway, &token))?;
    site.wait_until_ready(&[1, 2])?;
    let deploy = |number| site.deploy("app", &version(site.registry(), number)?.1)?.success().map(drop);
    deploy(1)?;

    site.gateway(2).power_cut()?;
    let bytes = cost(&site, || {
        deploy(2)?;
        deploy(3)?;
        deploy(3)?;
        site.power_on(2)?;
        site.join(3, &token)?;
        answer(&site, &[1, 2, 3], 3)
    })?;
    assert!(bytes < LITTLE, "{bytes} bytes for two updates, a gateway that skipped one, and a new gateway");

    let bytes = cost(&site, || {
        site.covey(&["rollback", "app"])?.success().and_then(|_| answer(&site, &[1, 2, 3], 2))
    })?;
    assert!(bytes < LITTLE, "{bytes} bytes for a rollback");
    Ok(())
}

#[test]
fn a_pushed_delta_is_found_and_one_that_does_not_apply_falls_back_to_the_layer() -> Result<()> {
    let site = Site::start(1)?;
    let registry = site.private_registry("user", "secret")?;
    let [one, two, three] = [1, 2, 3].map(|number| version(&registry, number));
    let (one, two, three) = (one?, two?, three?);
    assert_refused(&site.covey(&["delta", "push", &one.0, &two.0])?, &["denied access"]);
    site.operator().log_in(&[&registry])?;
    for (old, new) in [(&three, &two), (&one, &two), (&two, &three)] {
        assert!(site.covey(&["delta", "push", &old.0, &new.0])?.success()?.contains("pushed a delta of"));
    }
    let deploy = |compose: &str| {
        site.operator().deploy_with("app", compose, &[], &["--deltas=kept"])?.success().map(drop)
    };
    deploy(&one.1)?;
    assert!(cost(&site, || deploy(&two.1))? < LITTLE);
    answer(&site, &[1], 2)?;

    for blob in fs::read_dir(site.state_dir(1).join("blobs"))? {
        let path = blob?.path();
        if fs::metadata(&path)?.len() > SIZE as u64 {
            fs::write(&path, noise(9, fs::metadata(&path)?.len() as usize))?;
        }
    }
    assert!(cost(&site, || deploy(&three.1))? > SIZE as u64);
    answer(&site, &[1], 3)
}

#[test]
fn an_offline_site_is_updated_from_a_file() -> Result<()> {
    let site = Site::on(Rig::up(2)?).init()?;
    let token = site.operator().token()?;
    site.cut_uplink()?;
    [1, 2].iter().try_for_each(|gateway| site.join(*gateway, &token))?;
    let on_gateway = |gateway, args: &[&str]| site.gateway_command(gateway)?.args(args).outcome();
    wait_until("both gateways", PATIENCE, || {
        Ok(on_gateway(2, &["status"])?.success()?.matches("ready").count() == 2)
    })?;
    let [report, bundle] = ["report", "bundle"].map(|name| site.folder().join(name).display().to_string());
    let write = |number, args: &[&str]| {
        site.operator().deploy_with(
            "app",
            &version(site.registry(), number)?.1,
            &[],
            &[&["--output", &bundle], args].concat(),
        )
    };
    assert_refused(&write(1, &[])?, &["covey report"]);

    for (number, sizes) in [(1, SIZE as u64..u64::MAX), (2, 0..LITTLE)] {
        on_gateway(2, &["report", &report])?.success()?;
        write(number, &["--report", &report])?.success()?;
        let whole = fs::read(&bundle)?;
        assert!(sizes.contains(&(whole.len() as u64)), "bundle {number} has {} bytes", whole.len());
        fs::write(&bundle, &whole[..whole.len() - 2000])?;
        assert_refused(&on_gateway(2, &["import", &bundle])?, &["damaged"]);
        fs::write(&bundle, whole)?;
        on_gateway(2, &["import", &bundle])?.success()?;
        answer(&site, &[1, 2], number)?;
    }

    // With no fresh report, a bundle starts from what was last known.
    write(3, &[])?.success()?;
    assert_eq!(on_gateway(1, &["import", &bundle])?.success()?, "app: release 3 is committed\n");
    answer(&site, &[1, 2], 3)?;
    assert_refused(&on_gateway(1, &["import", &report])?, &["it is not a bundle"]);
    Ok(())
}

#[test]
fn a_patch_between_files_applies_and_a_bad_one_leaves_no_output() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let covey = |args: &[&str]| {
        system_command(covey_binary()?).current_dir(folder.path()).arg("delta").args(args).outcome()
    };
    let [old, new, patch, out] = ["old", "new", "patch", "out"].map(|name| folder.path().join(name));
    fs::write(old, contents(1))?;
    fs::write(&new, contents(2))?;
    covey(&["create", "old", "new", "-o", "patch"])?.success()?;
    let whole = fs::read(&patch)?;
    ensure!(whole.len() < 2000, "the patch has {} bytes", whole.len());

    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for (base, bytes) in
        [("new", &whole[..]), ("old", &whole[..whole.len() - 1]), ("old", &flipped), ("old", b"text")]
    {
        fs::write(&patch, bytes)?;
        assert_refused(&covey(&["apply", base, "patch", "-o", "out"])?, &["cannot apply patch"]);
        assert_eq!(fs::read_dir(folder.path())?.count(), 3);
    }
    fs::write(&patch, whole)?;
    covey(&["apply", "old", "patch", "-o", "out"])?.success()?;
    ensure!(fs::read(out)? == fs::read(new)?, "the result differs");
    Ok(())
}
