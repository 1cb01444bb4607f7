//! Devices that offload work with Mosquitto's own clients.

use std::process::Command;

use anyhow::Result;
use covey_tests::rig::{CommandExt, Rig};
use covey_tests::site::{Mosquitto, Security, Site};

use super::*;
use crate::{QUICK, assert_refused};

struct Device<'a> {
    site: &'a Site,
    login: Vec<String>,
    prefix: String,
}

impl<'a> Device<'a> {
    /// At a gateway's own port.
    fn new(site: &'a Site, name: &str, gateway: u8) -> Result<Self> {
        let told: Value = serde_json::from_str(&site.covey(&["device", name, "--json"])?.success()?)?;
        let (host, text) =
            (site.gateway(gateway).address(), |key: &str| told[key].as_str().unwrap_or_default());
        let login = format!("-h {host} -p {} -u {name} -P {}", told["port"], text("password"));
        Ok(Self { site, login: login.split(' ').map(Into::into).collect(), prefix: text("prefix").into() })
    }

    fn client(&self, program: &str) -> Result<Command> {
        let mut command = self.site.client().command("stdbuf")?;
        command.args(["-oL", program, "-V", "311"]).args(&self.login);
        Ok(command)
    }

    /// Logs each reply as its topic and its payload.
    fn listen(&self, name: &str) -> Result<Process> {
        wait_for("the port for devices", PATIENCE, || self.publish("no/such", b""))?;
        let filters = ["result", "status"]
            .into_iter()
            .flat_map(|kind| ["-t".into(), format!("{}{kind}/#", self.prefix)]);
        let process =
            self.site.client().spawn(name, self.client("mosquitto_sub")?.args(["-d", "-v"]).args(filters))?;
        wait_for_log(&process, "Subscribed").map(|()| process)
    }

    fn publish(&self, path: &str, payload: &[u8]) -> Result<()> {
        let file = self.site.folder().join("payload");
        fs::write(&file, payload)?;
        let topic = format!("{}run/{path}", self.prefix);
        self.client("mosquitto_pub")?.args(["-q", "1", "-t", &topic, "-f"]).arg(file).run().map(drop)
    }
}

fn project(image: &str, devices: &str) -> String {
    format!(
        "
services:
  shout:
    image: {image}
    command: [sh, -c, 'echo run >> /srv/runs; tr a-z A-Z; cat /run/secrets/word']
    volumes: [/srv:/srv]
    secrets: [word]
    x-covey: {{job: {{devices: [{devices}], max_input: 64KiB}}}}
  slow:
    image: {image}
    command: [sh, -c, 'echo failing >&2; sleep $$(cat); exit 3']
    x-covey: {{job: {{devices: [camera], rate: 4/h, queue: 1}}}}
  private:
    image: {image}
    command: [wget, -qO-, 'http://web/']
    x-covey: {{job: true}}
secrets: {{word: {{file: ./word}}}}
"
    )
}

fn deploy(site: &Site, compose: &str) -> Result<Outcome> {
    site.operator().deploy_with("app", compose, &[("word", "!")], &[])
}

fn runs(site: &Site) -> usize {
    let lines = site.gateways().iter().filter_map(|gateway| gateway.run(&["cat", "/srv/runs"]).ok());
    lines.map(|lines| lines.lines().count()).sum()
}

#[test]
fn a_device_gets_results_and_refusals_and_reaches_nothing_else() -> Result<()> {
    let site = Site::start(2)?;
    let (image, web) = (busybox(&site)?, site.registry().push("web:1", &Image::server("1")?)?);
    let with_web = |devices| {
        let web = format!("services:\n  web: {{image: '{web}', deploy: {{{QUICK}}}}}");
        project(&image, devices).replace("services:", &web)
    };
    assert_refused(&deploy(&site, &with_web("camera").replace("4/h", "often"))?, &["rate", "60/m"]);
    deploy(&site, &with_web("camera, meter"))?.success()?;
    // A job reaches a service from the gateway that is not its home.
    let home = format!("gw{}", crate::host_of(&site, "web")?);
    site.covey(&["drain", &home])?.success()?;
    assert!(site.covey(&["run", "--template", "app/private"])?.success()?.starts_with("1 "));
    site.covey(&["undrain", &home])?.success()?;

    let (camera, meter) = (Device::new(&site, "camera", 1)?, Device::new(&site, "meter", 2)?);
    let (replies, meters_replies) = (camera.listen("camera")?, meter.listen("meter")?);
    let ask = |path: &str, payload: &[u8], reply: &str| {
        camera.publish(path, payload).and_then(|()| wait_for_log(&replies, reply))
    };
    ask("app/shout/1", b"$(reboot); x", "result/app/shout/1 $(REBOOT); X!")?;
    wait_for_log(&replies, r#"status/app/shout/1 {"state":"accepted","id":"1","copies":2}"#)?;
    ask("app/shout", &[b'a'; 60_000], &format!("result/app/shout {}!", "A".repeat(60_000)))?;

    // The same id at another gateway gives the same result, and runs nothing.
    let moved = Device::new(&site, "camera", 2)?;
    let again = moved.listen("moved")?;
    moved.publish("app/shout/1", b"other")?;
    wait_for_log(&again, "result/app/shout/1 $(REBOOT); X!")?;
    assert_eq!(runs(&site), 2);

    ask("app/shout/2", &[0; 70_000], "the payload takes 68.4 KiB, and the limit is 64.0 KiB")?;
    ask("app/shout/3", &vec![0; 3 << 20], "the payload takes 3.0 MiB")?;
    ask("app/shout/a b", b"", "an id has up to 128")?;
    ask("app/private/1", b"", r#"app/private/1 {"state":"refused","reason":"there is no such template"}"#)?;
    ask("app/slow/1", b"0", r#""exit_code":3,"stderr":"failing\n""#)?;
    ask("app/slow/2", b"600", r#"app/slow/2 {"state":"accepted""#)?;
    ask("app/slow/3", b"0", "the queue is full")?;
    camera.publish("app/slow/4", b"0")?;
    ask("app/slow/5", b"0", "over the rate of 4 in 3600 s")?;
    site.covey(&["jobs", "cancel", "2", "--device", "camera"])?.success()?;
    wait_for_log(&replies, "it was cancelled")?;

    for filter in ["#", "covey/#", &format!("{}#", camera.prefix)] {
        let outcome = meter.client("mosquitto_sub")?.args(["-t", filter, "-W", "20"]).outcome()?;
        assert!(outcome.stderr.contains("denied"), "{filter}: {outcome:?}");
    }
    assert!(
        Device { prefix: camera.prefix.clone(), ..Device::new(&site, "meter", 1)? }
            .publish("app/shout", b"")
            .is_err()
    );
    let mut guess = Device::new(&site, "camera", 1)?;
    guess.login[7] = meter.login[7].clone();
    assert!(guess.publish("app/shout", b"").is_err());
    assert!(!meters_replies.log()?.contains("app/shout") && runs(&site) == 2);

    deploy(&site, &with_web("camera"))?.success()?;
    assert!(meter.publish("app/shout", b"").is_err());
    Ok(())
}

#[test]
fn a_device_on_an_outside_broker_is_served_by_one_gateway_and_then_by_the_other() -> Result<()> {
    let rig = Rig::up(2)?;
    let broker = Mosquitto::start(&rig, 1883, Security::Password)?;
    let site = Site::on(rig).broker(&broker).start()?;
    deploy(&site, &project(&busybox(&site)?, "camera"))?.success()?;
    let login = format!("-h {} -u {} -P {}", site.cloud().address(), Mosquitto::USER, Mosquitto::PASSWORD);
    let camera =
        Device { login: login.split(' ').map(Into::into).collect(), ..Device::new(&site, "camera", 1)? };
    let replies = camera.listen("camera")?;
    // A device repeats a request until it is answered, since a broker keeps nothing for a gateway that is away.
    let ask = |id: u8| {
        wait_for("a result", PATIENCE, || {
            camera.publish(&format!("app/shout/{id}"), b"hi")?;
            std::thread::sleep(std::time::Duration::from_millis(1100));
            ensure!(replies.log()?.contains(&format!("result/app/shout/{id} HI!")), "{}", replies.log()?);
            Ok(())
        })
    };
    ask(0)?;
    for gateway in [1, 2] {
        site.stop_agent(gateway)?;
        ask(gateway)?;
        site.start_agent(gateway)?;
        site.wait_until_ready(&[gateway])?;
    }
    assert_eq!(runs(&site), 3);
    Ok(())
}
