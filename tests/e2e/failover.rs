//! Power cuts, partitions and lost brokers. `scripts/bench failover` times them.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use covey_tests::images::Image;
use covey_tests::rig::{Rig, wait_until};
use covey_tests::site::{Mosquitto, Security, Site};

use crate::{PATIENCE, QUICK, host_of, hosts_of, running};

#[test]
fn a_replica_fails_over_with_no_download_and_goes_back() -> Result<()> {
    let rig = Rig::up(4)?;
    let mosquitto = Mosquitto::start(&rig, 1883, Security::Password)?;
    let site = Site::on(rig).broker(&mosquitto).start()?;
    let image = site.registry().push("web:1", &Image::heavy_server(1, 2_000_000)?)?;
    site.deploy(
        "app",
        &format!("services: {{web: {{image: '{image}', ports: ['80:80'], deploy: {{replicas: 1}}}}}}"),
    )?
    .success()?;
    let (first, before) = (host_of(&site, "web")?, running(&site)?);

    drop(mosquitto);
    thread::sleep(Duration::from_secs(5));
    let _mosquitto = Mosquitto::start(&site, 1883, Security::Password)?;
    thread::sleep(Duration::from_secs(10));
    assert_eq!(running(&site)?, before, "a broker's restart is no failure of a gateway");

    let uplink = site.uplink()?;
    site.gateway(first).power_cut()?;
    for other in (1..=4).filter(|number| *number != first) {
        site.client().wait_for_answer(&site.gateway(other).url(80), "1 ", PATIENCE)?;
    }
    assert!((site.uplink()? - uplink).down < 1_000_000);

    site.power_on(first)?;
    wait_until("the replica to go back", PATIENCE, || Ok(hosts_of(&site, "web")? == [first]))
}

#[test]
fn a_partition_never_runs_two_copies_of_what_has_data_and_heals() -> Result<()> {
    // Each half keeps a broker, and so goes on deciding.
    let site = Site::on(Rig::up(4)?).host(1).host(3).start()?;
    let image = site.registry().push("web:1", &Image::server("1")?)?;
    let compose = format!(
        "services:
  db: {{image: '{image}', volumes: ['data:/data'], deploy: {{replicas: 1, {QUICK}}}}}
  web: {{image: '{image}', ports: ['80:80'], deploy: {{replicas: 1, {QUICK}}}}}
volumes: {{data: }}"
    );
    site.deploy("app", &compose)?.success()?;
    let home = host_of(&site, "db")?;
    let copies_ever = || {
        let created = site.on_every_gateway(|gateway| gateway.docker(&["volume", "ls", "--quiet"]))?;
        ensure!(created.iter().filter(|volumes| !volumes.is_empty()).count() == 1, "volumes: {created:?}");
        ensure!(hosts_of(&site, "db")? == [home], "the service with data has left its home");
        Ok(())
    };

    site.partition(&[1, 2], &[3, 4])?;
    wait_until(
        "each half to run the stateless service",
        PATIENCE,
        || Ok(hosts_of(&site, "web")?.len() == 2),
    )?;
    site.on_every_gateway(|gateway| site.client().wait_for_answer(&gateway.url(80), "1 ", PATIENCE))?;
    copies_ever()?;

    site.heal()?;
    wait_until("the extra replica to go", PATIENCE, || Ok(hosts_of(&site, "web")?.len() == 1))?;
    site.on_every_gateway(|gateway| site.client().wait_for_answer(&gateway.url(80), "1 ", PATIENCE))?;
    copies_ever()
}
