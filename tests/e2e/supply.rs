//! How images reach a site.

use anyhow::Result;
use covey_shared::digest::Digest;
use covey_tests::images::{FOREIGN, Image, noise};
use covey_tests::rig::{CommandExt, Rig};
use covey_tests::site::Site;

use crate::{PATIENCE, QUICK, assert_refused, running, stored_json};

fn everywhere(image: &str) -> String {
    format!("services: {{web: {{{image}, ports: ['80:80'], deploy: {{mode: global, {QUICK}}}}}}}")
}

fn all_answer(site: &Site, prefix: &str) -> Result<()> {
    site.on_every_gateway(|gateway| site.client().wait_for_answer(&gateway.url(80), prefix, PATIENCE))
        .map(drop)
}

#[test]
fn a_layer_crosses_the_uplink_once_for_four_gateways() -> Result<()> {
    const SIZE: usize = 25_000_000;
    let site = Site::start(4)?;
    let old = site.registry().push("web:1", &Image::server("1")?)?;
    let new = site.registry().push("web:2", &Image::heavy_server(2, SIZE)?)?;
    site.deploy("app", &everywhere(&format!("image: '{old}'")))?.success()?;

    let (before, containers) = (site.uplink()?, running(&site)?);
    let preview = site
        .operator()
        .deploy_with("app", &everywhere(&format!("image: '{new}'")), &[], &["--dry-run"])?
        .success()?;
    assert_eq!(
        preview.matches(&format!("replace  app-web-1  its image is now {new}")).count(),
        4,
        "{preview}"
    );
    assert!(preview.contains("At most 23.8 MiB would come from 10.78.0.2:5000"), "{preview}");
    assert_eq!(running(&site)?, containers);

    site.deploy("app", &everywhere(&format!("image: '{new}'")))?.success()?;
    all_answer(&site, "2 ")?;
    let copies = (site.uplink()? - before).total() as f64 / SIZE as f64;
    assert!((1.0..1.15).contains(&copies), "{copies} times the layer's size");
    Ok(())
}

#[test]
fn a_private_index_gives_each_gateway_of_a_mixed_site_its_variant_and_the_login_stays_sealed() -> Result<()> {
    let site = Site::start(2)?;
    // The rig has one CPU, so a gateway is told that it has another. Both variants hold native programs.
    site.stop_agent(2)?;
    let mut keys = stored_json(&site.state_dir(2).join("gateway"))?;
    keys["platform"] = FOREIGN.into();
    let json = keys.to_string();
    std::fs::write(
        site.state_dir(2).join("gateway"),
        format!("covey 1 {}\n{json}\n", Digest::of(json.as_bytes())),
    )?;
    site.start_agent(2)?;
    site.wait_until_ready(&[1, 2])?;

    let registry = site.private_registry("user", "sesame-1234")?;
    let image = registry
        .push_index("web:1", &[Image::server("foreign")?.architecture(FOREIGN), Image::server("native")?])?;
    let compose = everywhere(&format!("image: '{image}'"));
    assert_refused(&site.deploy("app", &compose)?, &["denied access", "docker login"]);

    site.operator().log_in(&[&registry])?;
    site.deploy("app", &compose)?.success()?;
    assert!(site.client().get(&site.gateway(1).url(80))?.starts_with("native "));
    assert!(site.client().get(&site.gateway(2).url(80))?.starts_with("foreign "));
    let search = site.gateway(1).run(&["grep", "-rq", "sesame-1234", &site.state_dir(1).to_string_lossy()]);
    assert!(search.is_err(), "the password lies in the clear");
    Ok(())
}

#[test]
fn a_built_image_reaches_the_site_with_no_registry_and_a_late_gateway_with_no_operator() -> Result<()> {
    // The third gateway's engine is the operator's own.
    let site = Site::on(Rig::up(3)?).init()?;
    let (token, builder) = (site.operator().token()?, site.gateway(3));
    site.join(1, &token)?;
    site.wait_until_ready(&[1])?;
    let base = site.registry().push("base:1", &Image::server("base")?)?;
    builder.docker(&["pull", &base])?;
    builder.docker(&["tag", &base, "base"])?;
    let compose = everywhere("build: ., secrets: [word]") + "\nsecrets: {word: {file: word}}";
    let deploy = |version: &str, args: &[&str]| {
        let files = [
            ("Dockerfile", "FROM base\nCOPY noise /\nCOPY version /\n"),
            ("version", version),
            ("word", "hush"),
        ];
        let folder = site.operator().write_project("app", &compose, &files)?;
        std::fs::write(folder.join("noise"), noise(1, 3_000_000))?;
        site.operator()
            .command(&folder)?
            .env("DOCKER_HOST", builder.docker_host())
            .arg("deploy")
            .args(args)
            .run()
    };
    deploy("1", &[])?;
    assert!(site.client().get(&site.gateway(1).url(80))?.starts_with("1 "));

    let before = site.uplink()?;
    assert!(deploy("2", &["--detach"])?.contains("release 2 is"));
    site.cut_uplink()?;
    site.join(2, &token)?;
    for gateway in [1, 2].map(|number| site.gateway(number)) {
        site.client().wait_for_answer(&gateway.url(80), "2 ", PATIENCE)?;
    }
    crate::wait_for("gateway 2 to run its own", PATIENCE, || {
        site.gateway(2).docker(&["cp", "app-web-1:/run/secrets/word", "-"])
    })
    .map(|archive| assert!(archive.contains("hush")))?;
    let bytes = (site.uplink()? - before).total();
    assert!(bytes < 300_000, "{bytes} bytes for an update of one small layer");
    Ok(())
}
