//! A project's life on a site: deployed, left alone, updated, adopted, booted and removed.

use anyhow::{Result, ensure};
use covey_tests::images::{Image, Layer};
use covey_tests::rig::{CommandExt, Rig, wait_for, wait_until};
use covey_tests::site::Site;
use serde_json::Value;

use crate::{PATIENCE, assert_refused, host_of, running};

#[test]
fn nginx_and_mosquitto_are_deployed_updated_and_removed() -> Result<()> {
    let site = Site::start(2)?;
    let mosquitto = site.registry().push("mosquitto:1", &Image::mosquitto()?)?;
    let deploy = |page: &str| {
        let nginx = site.registry().push(&format!("nginx:{page}"), &Image::nginx(page)?)?;
        let compose = format!(
            "services:
               web: {{image: '{nginx}', ports: ['80:80'], depends_on: [broker], restart: always}}
               broker: {{image: '{mosquitto}', ports: ['1883:1883'], volumes: ['data:/data']}}
\nvolumes: {{data: }}"
        );
        site.deploy("shop", &compose)?.success()
    };
    assert_eq!(deploy("one")?, "shop: release 1 is committed\n");
    let home = site.gateway(host_of(&site, "web")?);
    assert_eq!(site.client().get(&home.url(80))?, "one");
    let topic = format!("mqtt://{}/topic", home.address());
    site.client().run(&["mosquitto_pub", "-L", &topic, "-r", "-m", "kept"])?;
    assert!(home.docker(&["exec", "shop-web-1", "nc", "-w", "1", "broker", "1883", "-e", "true"]).is_ok());
    let logs = home.docker(&["inspect", "--format={{json .HostConfig.LogConfig.Config}}", "shop-web-1"])?;
    assert_eq!(logs.trim(), r#"{"max-file":"3","max-size":"10m"}"#);

    let before = running(&site)?;
    deploy("one")?;
    assert_eq!(running(&site)?, before, "an unchanged file restarts nothing");

    deploy("two")?;
    assert_eq!(site.client().get(&home.url(80))?, "two");
    assert_eq!(site.client().run(&["mosquitto_sub", "-L", &topic, "-C", "1", "-W", "20"])?, "kept\n");
    let names: Vec<_> = home.containers()?.into_iter().map(|container| container.name).collect();
    assert_eq!(names, ["shop-broker-1", "shop-web-1"]);
    let status = site.status()?;
    assert_eq!((status.project("shop")?.generation, status.service("shop", "web")?.ready), (3, 1));

    site.covey(&["rollback", "shop"])?.success()?;
    assert_eq!(site.client().get(&home.url(80))?, "one");

    site.covey(&["remove", "shop"])?.success()?;
    assert_eq!(home.containers()?, []);
    assert_eq!(home.docker(&["volume", "ls", "--quiet"])?, "shop_data\n");
    assert!(!home.docker(&["network", "ls"])?.contains("shop"));
    assert!(site.status()?.projects.is_empty());
    wait_until("the images to go", PATIENCE, || Ok(home.docker(&["images", "--quiet"])?.is_empty()))
}

#[test]
fn a_gateway_adopts_restarts_and_boots_its_own_containers_and_no_others() -> Result<()> {
    let site = Site::start(1)?;
    let (gateway, image) = (site.gateway(1), site.registry().push("web:1", &Image::server("1")?)?);
    gateway.docker(&["run", "--detach", "--name=stranger", "--label=covey.project=app", &image])?;
    let compose = format!(
        "services:
           plain: {{image: '{image}', ports: ['81:80']}}
           spread: {{image: '{image}', ports: ['82:80'], deploy: {{replicas: 1}}}}
           once: {{image: '{image}', environment: {{EXIT_AFTER: 0.1, EXIT_CODE: 0}}}}"
    );
    site.deploy("app", &compose)?.success()?;
    let both_answer = || {
        [81, 82]
            .iter()
            .try_for_each(|port| gateway.wait_for_answer(&gateway.url(*port), "1 ", PATIENCE).map(drop))
    };
    let once =
        || Ok::<_, anyhow::Error>(gateway.containers()?.into_iter().find(|it| it.name == "app-once-1"));

    let (before, finished) = (gateway.containers()?, once()?);
    assert!(site.stop_agent(1)?.success());
    site.start_agent(1)?;
    site.wait_until_ready(&[1])?;
    both_answer()?;
    assert_eq!(gateway.containers()?, before, "a restarted agent touches nothing");

    gateway.docker(&["kill", "app-plain-1"])?;
    gateway.docker(&["rm", "--force", "app-spread-1"])?;
    both_answer()?;
    assert_eq!(gateway.containers()?.last(), before.last(), "the stranger is as it was");

    gateway.stop_engine()?;
    wait_until("the engine to be missed", PATIENCE, || {
        Ok(site.status()?.gateway("gw1")?.state == "no-engine")
    })?;
    gateway.start_engine()?;
    both_answer()?;

    gateway.power_cut()?;
    gateway.cut()?;
    site.power_on(1)?;
    both_answer()?;
    assert_eq!(
        gateway.containers()?.last().map(|it| it.state.as_str()),
        Some("exited"),
        "the stranger is not ours to start"
    );
    assert_eq!(once()?.map(|it| it.id), finished.map(|it| it.id));
    Ok(())
}

#[test]
fn what_fails_is_restarted_with_those_that_share_its_network_and_a_slow_starter_is_left_to_start()
-> Result<()> {
    let site = Site::start(1)?;
    let (gateway, image) =
        (site.gateway(1), site.registry().push("box:1", &Image::server("1")?.layer(Layer::busybox()?))?);
    let compose = format!(
        "services:
           tunnel:
             image: {image}
             ports: ['80:81']
             command: [sh, -c, 'trap exit TERM; rm -f /well; (sleep 3; touch /well; sleep 3600) & wait']
             healthcheck: {{test: 'test -e /well', interval: 200ms, retries: 2}}
           app: {{image: '{image}', network_mode: 'service:tunnel', environment: {{PORT: 81}}}}"
    );
    site.deploy("vpn", &compose)?.success()?;
    assert_eq!(site.with_agent(1, |agent| agent.log())?.matches("started vpn-tunnel-1").count(), 1);

    let before = running(&site)?;
    gateway.docker(&["exec", "vpn-tunnel-1", "rm", "/well"])?;
    wait_until("both to be restarted", PATIENCE, || {
        Ok(running(&site)?.iter().filter(|now| !before.contains(now)).count() == 2)
    })?;
    site.client().wait_for_answer(&gateway.url(80), "1 ", PATIENCE)?;

    let migration = format!(
        "services:
           migrate: {{image: '{image}', command: 'false'}}
           app: {{image: '{image}', depends_on: {{migrate: {{condition: service_completed_successfully}}}}}}"
    );
    assert_refused(&site.deploy("db", &migration)?, &["migrate-1 exited with code 1"]);
    assert_eq!(
        site.with_agent(1, |agent| agent.log())?.matches("started db-").count(),
        1,
        "a migration runs once"
    );
    Ok(())
}

#[test]
fn an_elastic_pod_gets_a_rigid_peer_and_use_is_measured() -> Result<()> {
    let site = Site::on(Rig::up(2)?).env(2, "COVEY_CPUS", "2.5").start()?;
    let image = site.registry().push("web:1", &Image::server("1")?)?;
    let reserving =
        |cpus, memory| format!("resources: {{reservations: {{cpus: '{cpus}', memory: {memory}}}}}");
    let compose = format!(
        "services:
           roomy: {{image: '{image}', deploy: {{{}}}}}
           snug: {{image: '{image}', environment: {{BUSY: 0.05}}, deploy: {{{}}}}}
           guest: {{image: '{image}', x-covey: {{class: elastic}}, deploy: {{{}}}}}",
        reserving("1.5", "500M"),
        reserving("0.7", "100M"),
        reserving("0.1", "40M"),
    );
    site.deploy("app", &compose)?.success()?;
    wait_for("the tighter of two peers to be chosen", PATIENCE, || {
        let status = site.status()?;
        let guest = &status.service("app", "guest")?.pods[0];
        ensure!(
            (guest.class.as_str(), guest.peer.as_deref()) == ("elastic", Some("app-snug-1")),
            "{guest:?}"
        );
        Ok(())
    })?;
    assert_eq!(host_of(&site, "guest")?, host_of(&site, "snug")?);

    let status: Value = serde_json::from_str(&site.covey(&["status", "--json"])?.success()?)?;
    let (snug, gateway) = (&status["services"][2]["pods"][0], &status["gateways"][1]);
    assert!(snug["cpu"].as_u64() > Some(0) && snug["memory"].as_u64() > Some(0), "{snug}");
    assert_eq!(gateway["capacity"]["cpu"], 2500);
    for figure in ["cpu_permille", "memory_available", "disk_free", "received_per_second", "sent_per_second"]
    {
        assert!(gateway["usage"][figure].is_u64(), "{figure} in {gateway}");
    }
    Ok(())
}

#[test]
fn up_runs_a_project_on_one_machine_and_updates_it() -> Result<()> {
    let site = Site::on(Rig::up(1)?).init()?;
    let gateway = site.gateway(1);
    let up = |version: &str| {
        let image = site.registry().push(&format!("web:{version}"), &Image::server(version)?)?;
        let compose = format!("services: {{web: {{image: '{image}', ports: ['8080:80']}}}}");
        let file = site.operator().write_project("solo", &compose, &[])?.join("compose.yaml");
        let mut command = site.gateway_command(1)?;
        command.args(["up", "-f"]).arg(file);
        Ok::<_, anyhow::Error>(command)
    };
    let mut first = gateway.spawn("up", &mut up("1")?)?;
    wait_until("the first release", PATIENCE, || Ok(first.log()?.contains("solo: release 1 is committed")))?;
    assert!(site.client().get(&gateway.url(8080))?.starts_with("1 "));
    let open_to_others =
        |port| site.client().inside(|| Ok(std::net::TcpStream::connect((gateway.address(), port)).is_ok()));
    assert!(!open_to_others(7483)? && !open_to_others(7484)?, "a site of one machine listens on loopback");

    up("2")?.run()?;
    let doctor = site.gateway_command(1)?.arg("doctor").run()?;
    assert!(
        doctor.contains("ok    broker 127.0.0.1:7483") && doctor.contains("ok    peer model"),
        "{doctor}"
    );
    assert!(first.stop()?.success());
    assert!(site.client().get(&gateway.url(8080))?.starts_with("2 "), "containers outlive the agent");
    Ok(())
}
