//! Where services run, how they find each other, and how they move.

use anyhow::{Result, ensure};
use covey_tests::images::{Image, Layer};
use covey_tests::rig::{Rig, wait_for, wait_until};
use covey_tests::site::Site;

use crate::{IDLE, PATIENCE, QUICK, assert_refused, host_of, hosts_of, running};

#[test]
fn services_are_placed_by_devices_labels_ports_and_storage() -> Result<()> {
    let site = Site::on(Rig::up(3)?).env(3, "COVEY_LABELS", "zone=north").start()?;
    site.gateway(2).add_device("ttyUSB0")?;
    let image = site.registry().push("web:1", &Image::server("1")?)?;
    site.gateway(1).docker(&["run", "--detach", "--publish=90:80", &image])?;
    let compose = format!(
        "x-base: &base {{image: '{image}', deploy: {{{QUICK}}}}}
services:
  meter: {{<<: *base, devices: [/dev/ttyUSB0]}}
  companion: *base
  north: {{<<: *base, volumes: ['shared:/data'], deploy: {{placement: {{constraints: [node.labels.zone == north]}}, {QUICK}}}}}
  shipper: {{<<: *base, volumes: ['shared:/data:ro'], deploy: {{mode: global, {QUICK}}}}}
  reader: {{<<: *base, volumes: ['shared:/data:ro'], deploy: {{replicas: 1, {QUICK}}}}}
  port: {{<<: *base, ports: [{{published: 90, target: 80, mode: host}}], deploy: {{replicas: 2, {QUICK}}}}}
volumes: {{shared: }}"
    );
    let preview = site.operator().deploy_with("app", &compose, &[], &["--dry-run"])?.success()?;
    assert!(
        preview.contains("its new home: it has /dev/ttyUSB0")
            && preview.contains("meets node.labels.zone == north"),
        "{preview}"
    );
    site.deploy("app", &compose)?.success()?;
    let hosts = ["meter", "companion", "north", "reader", "port"]
        .map(|service| hosts_of(&site, service).unwrap_or_default());
    assert_eq!(hosts_of(&site, "shipper")?, [1, 2, 3]);
    assert_eq!(hosts, [vec![2], vec![2], vec![3], vec![3], vec![2, 3]]);

    let each = format!(
        "services: {{copy: {{image: '{image}', ports: ['91:80'], volumes: [/data], deploy: {{{QUICK}}}}}}}"
    );
    site.operator().deploy_with("each", &each, &[], &["--each"])?.success()?;
    assert_eq!(hosts_of(&site, "copy")?, [1, 2, 3]);
    assert_refused(&site.deploy("each", &each)?, &["add --each"]);
    Ok(())
}

#[test]
fn dependencies_and_names_work_across_gateways() -> Result<()> {
    let site = Site::start(2)?;
    let image = site.registry().push("box:1", &Image::server("1")?.layer(Layer::busybox()?))?;
    let on = |gateway| {
        format!(
            "image: '{image}', deploy: {{placement: {{constraints: [node.hostname == {gateway}]}}, {QUICK}}}"
        )
    };
    let (gw1, gw2) = (on("gw1"), on("gw2"));
    // Each fails the release if what it depends on is not there when it starts.
    let compose = format!(
        "services:
  db: {{{gw1}, environment: {{START_DELAY: 3, VERSION: db}}, networks: {{back: {{aliases: [store]}}}}, restart: 'no',
        healthcheck: {{test: 'wget -qO- 127.0.0.1', interval: 300ms, retries: 200}}}}
  echo: {{{gw1}, expose: [7/udp], networks: [front], hostname: parrot, environment: {{UDP_PORT: 7}}}}
  migrate: {{{gw2}, networks: [back], restart: 'no', command: 'sh -c \"wget -qO- db && sleep 1\"', depends_on: {{db: {{condition: service_healthy}}}}}}
  app: {{{gw1}, networks: [back], depends_on: {{migrate: {{condition: service_completed_successfully}}}}}}
  client: {{{gw2}, networks: [back, front], command: {IDLE}, depends_on: [app]}}
  outsider: {{{gw2}, networks: [front], command: {IDLE}}}
networks: {{front: , back: }}"
    );
    site.deploy("app", &compose)?.success()?;
    let time = |gateway, container, field| {
        site.gateway(gateway).docker(&["inspect", &format!("--format={{{{.State.{field}}}}}"), container])
    };
    assert!(time(2, "app-migrate-1", "FinishedAt")? < time(1, "app-app-1", "StartedAt")?);
    assert!(time(1, "app-app-1", "StartedAt")? < time(2, "app-client-1", "StartedAt")?);

    let from = |container, script| site.gateway(2).docker(&["exec", container, "sh", "-c", script]);
    let names_work = || {
        for (name, answer) in [("db", "db "), ("STORE", "db "), ("app", "1 "), ("parrot", "1 parrot")] {
            let got = site.gateway(2).docker(&["exec", "app-client-1", "wget", "-qO-", name])?;
            ensure!(got.starts_with(answer), "{name} answers {got:?}");
        }
        Ok(())
    };
    names_work()?;
    wait_until("an answer over UDP", PATIENCE, || {
        Ok(from("app-client-1", "/server ask echo:7")?.starts_with("1 parrot"))
    })?;
    assert!(from("app-outsider-1", "wget -qO- db").is_err(), "a name does not cross networks");

    site.restart_agent(2)?;
    wait_for("names after a restart", PATIENCE, names_work)
}

#[test]
fn a_move_takes_the_data_along_and_needs_the_old_gateway_or_force() -> Result<()> {
    let site = Site::start(3)?;
    let image = site.registry().push("box:1", &Image::busybox()?)?;
    let compose = format!(
        "services:
  db: {{image: '{image}', command: {IDLE}, secrets: [key], volumes: ['data:/data', './state:/state', /anonymous], deploy: {{{QUICK}}}}}
volumes: {{data: }}\nsecrets: {{key: {{file: key}}}}"
    );
    let deploy = |args| site.operator().deploy_with("app", &compose, &[("key", "hush")], args)?.success();
    deploy(&["--on", "gw2"])?;
    let inside = |gateway, script| site.gateway(gateway).docker(&["exec", "app-db-1", "sh", "-c", script]);
    inside(
        2,
        "for place in data state anonymous; do printf $place >/$place/file; done; chown 7:8 /data/file",
    )?;

    site.covey(&["move", "app/db", "gw3"])?.success()?;
    assert_eq!(hosts_of(&site, "db")?, [3]);
    assert_eq!(
        inside(3, "cat /data/file /state/file /anonymous/file /run/secrets/key; stat -c %u:%g /data/file")?,
        "datastateanonymoushush7:8\n"
    );
    let before = running(&site)?;
    deploy(&[])?;
    assert_eq!(running(&site)?, before, "a deploy keeps the new home");

    site.gateway(3).power_cut()?;
    wait_until("gw3 to be missed", PATIENCE, || Ok(site.status()?.gateway("gw3")?.state == "away"))?;
    assert_refused(&site.covey(&["move", "app/db", "gw1"])?, &["gw3 is away", "--force"]);
    assert_eq!(hosts_of(&site, "db")?, [0; 0], "what holds data waits for its home");
    site.covey(&["move", "app/db", "gw1", "--force"])?.success()?;
    assert_eq!(inside(1, "ls /data; cat /run/secrets/key")?, "hush");

    site.power_on(3)?;
    wait_until("the old home to give up its copy", PATIENCE, || {
        Ok(site.gateway(3).containers()?.is_empty())
    })?;
    assert_eq!(host_of(&site, "db")?, 1);
    Ok(())
}
