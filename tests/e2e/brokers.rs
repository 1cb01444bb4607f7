//! Outside brokers, and several at once.

use anyhow::Result;
use covey_tests::images::Image;
use covey_tests::rig::Rig;
use covey_tests::site::{Mosquitto, Operator, Security, Site};

use crate::{QUICK, assert_refused, hosts_of};

#[test]
fn a_site_works_through_mosquitto_with_client_certificates_and_outlives_either_broker() -> Result<()> {
    let rig = Rig::up(3)?;
    let mosquitto = Mosquitto::start(&rig, 8883, Security::ClientCertificate)?;
    let site = Site::on(rig).broker(&mosquitto).host(1).start()?;
    let image = site.registry().push("web:1", &Image::server("1")?)?;
    let deploy = |replicas: u32| {
        let deploy =
            format!("replicas: {replicas}, placement: {{constraints: [node.hostname != gw1]}}, {QUICK}");
        site.deploy("app", &format!("services: {{web: {{image: '{image}', deploy: {{{deploy}}}}}}}"))?
            .success()
    };

    site.stop_agent(1)?;
    deploy(2)?;
    assert_eq!(hosts_of(&site, "web")?, [2, 3]);

    site.start_agent(1)?;
    let init_args = mosquitto.init_args();
    drop(mosquitto);
    site.wait_until_ready(&[1, 2, 3])?;
    deploy(4)?;
    assert_eq!(hosts_of(&site, "web")?, [2, 2, 3, 3]);

    let _mosquitto = Mosquitto::start(&site, 8883, Security::ClientCertificate)?;
    let wrong: Vec<_> = init_args.iter().map(|arg| arg.replace(Mosquitto::PASSWORD, "guess")).collect();
    let other = Operator::new(&site, "other");
    other
        .covey(&["init", "other"].into_iter().chain(wrong.iter().map(String::as_str)).collect::<Vec<_>>())?
        .success()?;
    assert_refused(&other.covey(&["status"])?, &["refuses the user name or password"]);
    Ok(())
}
