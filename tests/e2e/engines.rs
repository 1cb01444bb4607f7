//! The same work on Docker's containerd image store and on Podman, each on gateway 1.

use anyhow::{Result, ensure};
use covey_tests::images::{Files, Image, Layer};
use covey_tests::rig::{Engine, Gateway, Outcome, Rig, wait_for, wait_until};
use covey_tests::site::Site;
use serde_json::json;

use crate::{IDLE, PATIENCE, QUICK, assert_refused, running};

const BASE_SIZE: usize = 4_000_000;

#[test]
fn a_project_lives_on_the_containerd_store() -> Result<()> {
    a_project_lives_on(Engine::DockerOnContainerd)
}

#[test]
fn a_project_lives_on_podman() -> Result<()> {
    a_project_lives_on(Engine::Podman)
}

#[test]
fn layers_in_the_containerd_store_are_not_downloaded() -> Result<()> {
    present_layers_are_not_downloaded(Engine::DockerOnContainerd)
}

#[test]
fn layers_in_podman_are_not_downloaded() -> Result<()> {
    present_layers_are_not_downloaded(Engine::Podman)
}

/// Also makes sure that the engine is the one that the test is about.
fn site_of(engines: &[Engine]) -> Result<Site> {
    let site = Site::on(Rig::with_engines(engines)?).start()?;
    let gateway = site.gateway(1);
    let about = gateway.docker(&["version"])? + &gateway.docker(&["info"])?;
    let sign = if engines[0] == Engine::Podman { "Podman Engine" } else { "io.containerd.snapshotter" };
    ensure!(about.contains(sign), "no {sign:?} in {about}");
    Ok(site)
}

/// `near` and `far` are spread. The rest run together on gw1, which alone has their device.
fn deploy(site: &Site, version: &str, app_keys: &str) -> Result<Outcome> {
    let push = |version| {
        site.registry().push(&format!("web:{version}"), &Image::server(version)?.layer(Layer::busybox()?))
    };
    let (fixed, image) = (push("1")?, push(version)?);
    let on = |gateway| format!("{{{QUICK}, placement: {{constraints: [node.hostname == {gateway}]}}}}");
    let compose = format!(
        "services:
           db:
             image: {image}
             restart: always
             environment: {{START_DELAY: 1}}
             healthcheck: {{test: [CMD, sh, -c, 'wget -qO- http://127.0.0.1 | grep -q {version}'], interval: 500ms, retries: 60}}
             volumes: ['data:/data', /anonymous, './motd:/motd:ro']
             devices: [/dev/meter]
             deploy: {{{QUICK}}}
           client:
             image: {fixed}
             command: {IDLE}
             depends_on: {{db: {{condition: service_healthy}}}}
             deploy: {{{QUICK}}}
           guest: {{image: '{fixed}', command: {IDLE}, network_mode: 'service:db', x-covey: {{lock: true}}, deploy: {{{QUICK}}}}}
           app: {{image: '{image}', ports: ['81:80'], restart: always, {app_keys}}}
           near: {{image: '{image}', ports: ['82:80'], deploy: {}}}
           far: {{image: '{fixed}', ports: ['83:80'], deploy: {}}}
\nvolumes: {{data: }}",
        on("gw1"),
        on("gw2"),
    );
    site.operator().deploy_with("shop", &compose, &[("motd", version)], &[])
}

/// Every port answers on every gateway that should have it, and every name from both sides.
fn await_service(site: &Site, version: &str) -> Result<()> {
    for (gateway, port, version) in [(1, 81, version), (1, 82, version), (2, 82, version), (1, 83, "1")] {
        site.client().wait_for_answer(&site.gateway(gateway).url(port), &format!("{version} "), PATIENCE)?;
    }
    for (gateway, from, name, version) in [
        (1, "shop-client-1", "db", version),
        (1, "shop-client-1", "near", version),
        (1, "shop-client-1", "far", "1"),
        (1, "shop-guest-1", "127.0.0.1", version),
        (1, "shop-near-1", "far", "1"),
        (2, "shop-far-1", "db", version),
        (2, "shop-far-1", "near", version),
    ] {
        wait_for(&format!("{from} to reach {name}"), PATIENCE, || {
            let answer = inside(site.gateway(gateway), from, &format!("timeout 5 wget -qO- http://{name}"))?;
            ensure!(answer.starts_with(&format!("{version} ")), "it answers {answer}");
            Ok(())
        })?;
    }
    wait_until("every service to be ready", PATIENCE, || {
        Ok(site.status()?.services.iter().all(|service| service.ready == 1))
    })
}

fn inside(gateway: &Gateway, container: &str, script: &str) -> Result<String> {
    gateway.docker(&["exec", container, "sh", "-c", script])
}

/// The agent gets over much that goes wrong, such as a load with layers left out, but warns of it.
fn assert_no_step_failed(site: &Site) -> Result<()> {
    let log = site.with_agent(1, |agent| agent.log())?;
    let signs = ["cannot load", "shop: cannot", "names on network", "lost the container engine"];
    let failures: Vec<_> = log.lines().filter(|line| signs.iter().any(|sign| line.contains(sign))).collect();
    ensure!(failures.is_empty(), "{failures:#?}");
    Ok(())
}

fn a_project_lives_on(engine: Engine) -> Result<()> {
    let site = site_of(&[engine, Engine::Docker])?;
    let (gateway, quick) = (site.gateway(1), format!("deploy: {{{QUICK}}}"));
    let inspect = |container, format| gateway.docker(&["inspect", "--format", format, container]);
    let files = || inside(gateway, "shop-db-1", "cat /motd /data/own /anonymous/own");
    gateway.add_device("meter")?;

    deploy(&site, "1", &quick)?.success()?;
    await_service(&site, "1")?;
    assert_eq!(inspect("shop-db-1", "{{.State.Health.Status}}")?, "healthy\n");
    inside(gateway, "shop-guest-1", "test -f /run/covey/lock")?;
    let cap = match engine {
        Engine::Podman => {
            gateway.run(&["podman", "inspect", "--format={{.HostConfig.LogConfig.Size}}", "shop-db-1"])?
        }
        _ => inspect("shop-db-1", r#"{{index .HostConfig.LogConfig.Config "max-size"}}"#)?,
    };
    assert!(cap.to_lowercase().starts_with("10m"), "logs are capped at {cap}");
    inside(gateway, "shop-db-1", "printf named >/data/own; printf anonymous >/anonymous/own")?;

    let before = running(&site)?;
    deploy(&site, "1", &quick)?.success()?;
    assert_eq!(running(&site)?, before, "an unchanged file restarts nothing");

    deploy(&site, "2", &quick)?.success()?;
    await_service(&site, "2")?;
    assert_eq!(files()?, "2namedanonymous");
    assert_eq!(gateway.containers()?.len(), 5, "the old containers have gone");

    let crashing = deploy(&site, "2", "environment: {START_DELAY: 60, EXIT_AFTER: 0.5}")?;
    assert_refused(&crashing, &["rolled back to release 3", "app"]);
    let unhealthy = deploy(&site, "2", "healthcheck: {test: 'false', interval: 200ms, retries: 2}")?;
    assert_refused(&unhealthy, &["rolled back to release 3", "failed its health check"]);
    await_service(&site, "2")?;
    assert_eq!(inspect("shop-app-1", "{{.HostConfig.RestartPolicy.Name}}")?, "always\n");

    // With no restart policy it is the agent that starts it, once an event tells of its end.
    gateway.docker(&["kill", "shop-client-1"])?;
    await_service(&site, "2")?;

    let before = running(&site)?;
    site.restart_agent(1)?;
    site.wait_until_ready(&[1, 2])?;
    await_service(&site, "2")?;
    assert_eq!(running(&site)?, before, "a restarted agent touches nothing");
    assert_no_step_failed(&site)?;

    gateway.power_cut()?;
    site.power_on(1)?;
    await_service(&site, "2")?;
    assert_eq!(files()?, "2namedanonymous");

    site.covey(&["remove", "shop"])?.success()?;
    assert_eq!(gateway.containers()?, []);
    assert!(!gateway.docker(&["network", "ls"])?.contains("shop"));
    assert!(gateway.docker(&["volume", "ls", "--quiet"])?.contains("shop_data\n"));
    wait_until("the images to go", PATIENCE, || Ok(gateway.docker(&["images", "--quiet"])?.is_empty()))?;
    wait_until("the bridge to go", PATIENCE, || {
        let bridges = gateway.run(&["ip", "-brief", "link", "show", "type", "bridge"])?;
        Ok(bridges.lines().all(|bridge| bridge.starts_with("docker0")))
    })
}

fn present_layers_are_not_downloaded(engine: Engine) -> Result<()> {
    let site = site_of(&[engine])?;
    let (gateway, base) = (site.gateway(1), Layer::incompressible(1, BASE_SIZE)?);
    let pulled = site.registry().push("base:1", &Image::new([base.clone()]))?;
    gateway.docker(&["pull", &pulled])?;
    let deploy = |version: &str| {
        let layers = [base.clone(), Layer::busybox()?, Files::new().file("/version", version).pack()?];
        let check = json!({"Test": ["CMD", "test", "-s", "/version"], "Interval": 200_000_000});
        let image = Image::new(layers).config("Healthcheck", check);
        let image = site.registry().push(&format!("box:{version}"), &image)?;
        let before = site.uplink()?;
        let compose =
            format!("services: {{box: {{image: '{image}', command: {IDLE}, deploy: {{{QUICK}}}}}}}");
        site.deploy("shop", &compose)?.success()?;
        assert_eq!(inside(gateway, "shop-box-1", "cat /version")?, version);
        let health = gateway.docker(&["inspect", "--format={{.State.Health.Status}}", "shop-box-1"])?;
        assert_eq!(health, "healthy\n", "the image's own check survives the load");
        anyhow::Ok((site.uplink()? - before).down > BASE_SIZE as u64)
    };
    let took_base = deploy("1")?;
    assert_eq!(took_base, engine == Engine::DockerOnContainerd, "only that store cannot lend what it pulled");

    // The base is then nowhere but in the image that covey loaded.
    gateway.docker(&["rmi", &pulled])?;
    site.stop_agent(1)?;
    std::fs::remove_dir_all(site.state_dir(1).join("blobs"))?;
    site.start_agent(1)?;
    site.wait_until_ready(&[1])?;
    assert!(!deploy("2")?, "the update downloaded the base");
    assert_no_step_failed(&site)
}
