//! The rig itself: the other tests are worth nothing if its faults or counters are not real.

use std::path::Path;

use anyhow::Result;
use covey_tests::images::Image;
use covey_tests::rig::{CommandExt, Gateway, Rig, system_command, wait_until};
use covey_tests::site::{Mosquitto, Security};

use crate::PATIENCE;

fn serve(rig: &Rig, gateway: &Gateway, image: &Image) -> Result<String> {
    let image = rig.registry().push("web:1", image)?;
    let flags = ["--name=web", "--hostname=web", "--label=a=b", "--restart=always", "--publish=8080:80"];
    gateway.docker(&[&["run", "--detach"], flags.as_slice(), &[&image]].concat())?;
    assert_eq!(rig.client().wait_for_answer(&gateway.url(8080), "", PATIENCE)?, "1 web");
    Ok(gateway.url(8080))
}

#[test]
fn a_container_answers_the_client_except_while_its_gateway_is_cut_off_or_has_no_power() -> Result<()> {
    let rig = Rig::up(2)?;
    let (gateway, neighbour, client) = (rig.gateway(1), rig.gateway(2), rig.client());
    let before = rig.uplink()?;
    let url = serve(&rig, gateway, &Image::heavy_server(1, 2_000_000)?)?;
    let pulled = rig.uplink()? - before;
    assert!((2_090_000..4_000_000).contains(&pulled.down), "one copy with headers, not {pulled:?}");
    assert!((1..pulled.down / 10).contains(&pulled.up), "requests and acknowledgements, not {pulled:?}");
    assert_eq!(neighbour.containers()?, []);

    let report = client.load(std::slice::from_ref(&url), 20)?.finish()?;
    assert!(report.answers["1 web"] > 0 && report.failures.is_empty(), "{report:?}");

    gateway.cut()?;
    let report = client.load(std::slice::from_ref(&url), 20)?.finish()?;
    assert!(report.answered() == 0 && !report.failures.is_empty(), "{report:?}");
    gateway.heal()?;
    neighbour.wait_for_answer(&url, "1 web", PATIENCE)?;

    rig.partition(&[1], &[2])?;
    rig.cut_uplink()?;
    assert!(neighbour.get(&url).is_err() && rig.cloud().get(&url).is_err());
    client.wait_for_answer(&url, "1 web", PATIENCE)?;
    rig.heal()?;
    neighbour.wait_for_answer(&url, "1 web", PATIENCE)?;
    rig.cloud().wait_for_answer(&url, "1 web", PATIENCE)?;

    let old = gateway.containers()?.remove(0);
    assert_eq!((&*old.name, &*old.state, &*old.labels["a"]), ("web", "running", "b"));
    let mut program = gateway.spawn("sleep", gateway.command("sleep")?.arg("1000"))?;
    program.pid()?;
    gateway.power_cut()?;
    assert!(!program.wait(PATIENCE)?.success());
    assert!(client.get(&url).is_err());
    gateway.power_on()?;
    client.wait_for_answer(&url, "1 web", PATIENCE)?;
    let new = gateway.containers()?.remove(0);
    assert_eq!(new.id, old.id);
    assert_ne!(new.started_at, old.started_at);

    gateway.stop_engine()?;
    assert!(gateway.docker(&["ps"]).is_err());
    gateway.start_engine()?;
    client.wait_for_answer(&url, "1 web", PATIENCE).map(drop)
}

#[test]
fn a_gateway_has_its_own_name_links_and_devices() -> Result<()> {
    let rig = Rig::up(2)?;
    let gateway = rig.gateway(2);
    assert_eq!(gateway.run(&["uname", "-n"])?, "gw2\n");
    assert_eq!(gateway.run(&["cat", "/sys/class/net/eth0/address"])?, "02:00:0a:4d:00:0c\n");

    gateway.add_device("ttyMeter0")?;
    let image = rig.registry().push("busybox", &Image::busybox()?)?;
    let read = ["run", "--device=/dev/ttyMeter0", &image, "head", "-c2", "/dev/ttyMeter0"];
    assert_eq!(gateway.docker(&read)?, "\0\0");
    assert!(rig.gateway(1).docker(&read).is_err());
    assert!(!Path::new("/dev/ttyMeter0").exists());
    Ok(())
}

#[test]
fn a_rig_leaves_no_process_folder_or_cgroup() -> Result<()> {
    let rig = Rig::up(1)?;
    serve(&rig, rig.gateway(1), &Image::server("1")?)?;
    let mut program = rig.cloud().spawn("sleep", rig.cloud().command("sleep")?.arg("1000"))?;
    program.pid()?;
    let folder = rig.folder().to_owned();
    let name = folder.file_name().unwrap();
    // Other rigs' cgroups come and go meanwhile, so find's exit status says nothing.
    let find = ["/sys/fs/cgroup", "-maxdepth", "2", "-name"];
    let cgroups = || system_command("find").args(find).arg(name).outcome().unwrap().stdout;
    assert_ne!(cgroups(), "");

    drop(rig);
    assert!(!folder.exists());
    assert_eq!(cgroups(), "");
    wait_until("the program to end", PATIENCE, || Ok(program.exit_status()?.is_some()))
}

#[test]
fn the_outside_broker_wants_its_password_and_a_client_certificate() -> Result<()> {
    let rig = Rig::up(0)?;
    let broker = Mosquitto::start(&rig, 8883, Security::ClientCertificate)?;
    let publish = |url: &str, more: &[&str]| {
        let (topic, ca) = (format!("{url}/topic"), broker.file("ca.pem"));
        rig.client().run(&[&["mosquitto_pub", "-q", "1", "-n", "-L", &topic, "--cafile", &ca], more].concat())
    };
    let certificate = ["--cert", &broker.file("client.pem"), "--key", &broker.file("client.key")];
    publish(&broker.url(), &certificate)?;
    assert!(publish(&broker.url(), &[]).is_err());
    assert!(publish(&broker.url().replace(Mosquitto::PASSWORD, "wrong"), &certificate).is_err());
    Ok(())
}
