//! The images that tests build run on a plain engine.

use anyhow::Result;
use covey_tests::images::{FOREIGN, Image};
use covey_tests::rig::{Rig, wait_for};

use crate::PATIENCE;

#[test]
fn debians_nginx_and_mosquitto_answer_their_clients() -> Result<()> {
    let rig = Rig::up(1)?;
    let gateway = rig.gateway(1);
    let nginx = rig.registry().push("nginx:1", &Image::nginx("hello")?)?;
    let mosquitto = rig.registry().push("mosquitto:1", &Image::mosquitto()?)?;
    gateway.docker(&["run", "--detach", "--publish=80:80", &nginx])?;
    gateway.docker(&["run", "--detach", "--publish=1883:1883", &mosquitto])?;

    assert_eq!(rig.client().wait_for_answer(&gateway.url(80), "", PATIENCE)?, "hello");
    let topic = format!("mqtt://{}/topic", gateway.address());
    wait_for("Mosquitto", PATIENCE, || {
        rig.client().run(&["mosquitto_pub", "-L", &topic, "-r", "-m", "kept"])
    })?;
    assert_eq!(rig.client().run(&["mosquitto_sub", "-L", &topic, "-C", "1"])?, "kept\n");
    Ok(())
}

#[test]
fn an_engine_that_has_logged_in_takes_its_own_architecture_from_an_index() -> Result<()> {
    let rig = Rig::up(1)?;
    let (gateway, registry) = (rig.gateway(1), rig.private_registry("user", "secret")?);
    let variants = [Image::server("foreign")?.architecture(FOREIGN), Image::server("native")?];
    let image = registry.push_index("web:1", &variants)?;
    assert!(gateway.docker(&["pull", &image]).is_err());

    gateway.docker(&["login", "--username=user", "--password=secret", &registry.address().to_string()])?;
    gateway.docker(&["run", "--detach", "--name=web", "--publish=80:81", "--env=PORT=81", &image])?;
    rig.client().wait_for_answer(&gateway.url(80), "native ", PATIENCE)?;

    gateway.docker(&["stop", "web"])?;
    assert_eq!(gateway.docker(&["wait", "web"])?, "0\n", "the server ends by itself on SIGTERM");
    Ok(())
}
