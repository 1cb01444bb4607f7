//! Each mistake gives one clear message, and changes nothing that runs.

use anyhow::Result;
use covey_shared::release::Release;
use covey_shared::spec::Spec;
use covey_shared::trust::{Identity, Secret, Signed};
use covey_shared::wire::{Audience, Dossier, Envelope, Message};
use covey_tests::images::{FOREIGN, Image};
use covey_tests::rig::{CommandExt, Rig, wait_until};
use covey_tests::site::{Operator, Site};
use rand::SeedableRng;

use crate::{PATIENCE, QUICK, assert_refused, running, stored_json};

#[test]
fn a_bad_deploy_changes_nothing() -> Result<()> {
    let site = Site::start(1)?;
    let image = site.registry().push("web:1", &Image::server("1")?)?;
    let foreign = site.registry().push("web:foreign", &Image::server("2")?.architecture(FOREIGN))?;
    let web = |keys: &str| format!("services:\n  web:\n    {}\n", keys.replace("; ", "\n    "));
    site.deploy("app", &web(&format!("image: {image}; ports: ['80:80']; deploy: {{{QUICK}}}")))?.success()?;
    let before = running(&site)?;

    let cases: [(String, &[&str]); 7] = [
        ("image: [".into(), &["compose.yaml:"]),
        (format!("image: {image}; prots: []"), &["prots", "ports", "compose.yaml:4:"]),
        (format!("image: {image}9"), &["service \"web\"", "does not have image", "compose.yaml:3:"]),
        (format!("image: {foreign}"), &[&format!("is for linux/{FOREIGN}")]),
        (format!("image: {image}; post_start: [{{command: x}}]"), &["post_start", "help:"]),
        (format!("image: {image}; devices: [/dev/ttyUSB0]"), &["it has no /dev/ttyUSB0", "help:"]),
        (format!("image: {image}; mem_reservation: 2g"), &["2.0 GiB of memory is needed"]),
    ];
    for (keys, words) in cases {
        assert_refused(&site.deploy("app", &web(&keys))?, words);
    }
    assert_refused(
        &site.deploy("other", &web(&format!("image: {image}; ports: ['80:80']")))?,
        &["port 80/tcp is in use"],
    );
    site.gateway(1).docker(&["create", "--label=com.docker.compose.project=old", &image])?;
    assert_refused(&site.deploy("old", &web(&format!("image: {image}")))?, &["docker compose -p old down"]);
    assert_refused(&site.covey(&["remove", "nothing"])?, &["no project nothing"]);
    assert_refused(&site.covey(&["rollback", "app"])?, &["no earlier release"]);
    assert_eq!(site.status()?.project("app")?.generation, 1);

    site.stop_agent(1)?;
    let outcome = site.deploy("app", &web(&format!("image: {image}")))?;
    assert_refused(&outcome, &["cannot reach a broker of site rig: 10.77.0.11:7483", "refused"]);
    assert_eq!(running(&site)?, before);
    Ok(())
}

#[test]
fn a_gateway_with_a_bad_token_or_no_engine_does_not_join() -> Result<()> {
    let site = Site::on(Rig::up(2)?).init()?;
    let token = site.covey(&["token", "--uses", "1"])?.success()?;
    site.join(1, &token)?;
    site.wait_until_ready(&[1])?;
    let agent = |args: &[&str]| site.gateway_command(2)?.arg("agent").args(args).outcome();

    assert_refused(&agent(&[])?, &["has joined no site", "--join"]);
    assert_refused(&agent(&["--join", "secret"])?, &["not a join token"]);
    assert_refused(&agent(&["--join", &token[..token.len() - 9]])?, &["cut short or damaged"]);
    let no_engine = agent(&["--join", &token, "--docker-host", "unix:///run/none.sock"])?;
    assert_refused(&no_engine, &["cannot reach the container engine at unix:///run/none.sock"]);
    assert_refused(&agent(&["--join", &token])?, &["already enrolled 1 of 1"]);
    assert_eq!(site.status()?.gateways.len(), 1);
    assert_refused(&site.gateway_command(1)?.arg("agent").outcome()?, &["another agent is running"]);

    site.join(2, &site.operator().token()?)?;
    site.wait_until_ready(&[1, 2])
}

#[test]
fn a_release_signed_by_another_key_is_refused() -> Result<()> {
    let site = Site::start(2)?;
    let image = site.registry().push("web:1", &Image::server("1")?)?;
    site.deploy(
        "app",
        &format!("services: {{web: {{image: '{image}', deploy: {{mode: global, {QUICK}}}}}}}"),
    )?
    .success()?;
    let before = running(&site)?;

    // Another operator's site of the same name, on the same broker.
    let other = Operator::new(&site, "other");
    other.covey(&["init", "rig", "--host", &site.gateway(1).address().to_string()])?.success()?;
    assert_refused(&other.covey(&["remove", "app"])?, &["cannot reach a broker"]);

    // Gateway 2 has the site's secret and is a member, and its key may still sign no release.
    let keys = stored_json(&site.state_dir(2).join("gateway"))?;
    let of_site: covey_shared::trust::Site = serde_json::from_value(keys["site"].clone())?;
    let member: Identity = serde_json::from_value(keys["identity"].clone())?;
    let removal = Release {
        site: of_site.id(),
        project: "app".parse()?,
        generation: 9,
        parent: None,
        spec: Spec::default(),
        homes: Default::default(),
        directions: 0,
        vault: Vec::new(),
        deltas: Vec::new(),
        is_rollback: false,
    };
    for (seed, (sender, line)) in
        (0..).zip([(member, "which is not an operator"), (Secret([1; 32]).into(), "neither an operator nor")])
    {
        let releases = vec![Signed::new(&removal, &sender)?.unchecked().clone()];
        let message = Message::Project(Box::new(Dossier {
            project: "app".parse()?,
            releases,
            directions: None,
            plan: None,
        }));
        let mut rng = rand_chacha::ChaCha20Rng::seed_from_u64(seed);
        let (topic, payload) = Envelope::new(&of_site, sender).seal(Audience::All, &message, &mut rng);
        let (file, (user, password)) = (site.folder().join("payload"), of_site.broker_login());
        std::fs::write(&file, payload)?;
        let url = format!("mqtt://{user}:{password}@{}:7483/{topic}", site.gateway(1).address());
        site.client().run(&["mosquitto_pub", "-L", &url, "-f", &file.to_string_lossy()])?;
        wait_until("the refusal", PATIENCE, || Ok(site.with_agent(1, |agent| agent.log())?.contains(line)))?;
    }
    assert_eq!(site.status()?.project("app")?.generation, 1);
    assert_eq!(running(&site)?, before);
    Ok(())
}
