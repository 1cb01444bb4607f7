//! Relative binds, configs and secrets.

use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use covey_tests::images::Image;
use covey_tests::site::Site;

use crate::{IDLE, QUICK, running};

#[test]
fn files_travel_with_a_release_and_never_overwrite_what_a_container_wrote() -> Result<()> {
    let site = Site::start(1)?;
    let (gateway, image) = (site.gateway(1), site.registry().push("box:1", &Image::busybox()?)?);
    let compose = format!(
        "services:
           app:
             image: {image}
             command: {IDLE}
             deploy: {{{QUICK}}}
             volumes: ['./conf:/conf', './one.txt:/one.txt:ro', './absent:/absent', /anonymous]
             configs: [{{source: motd, target: /motd}}]
             secrets: [{{source: key, uid: '65534', mode: 0400}}]
           bystander: {{image: '{image}', command: {IDLE}, deploy: {{{QUICK}}}}}
\nconfigs: {{motd: {{content: grüß}}}}\nsecrets: {{key: {{file: key.txt}}}}"
    );
    let deploy = |version: &str| {
        let secret = format!("secret-{version}");
        let files =
            [("conf/shipped", version), ("conf/both", version), ("one.txt", version), ("key.txt", &secret)];
        site.operator().deploy_with("app", &compose, &files, &[])
    };
    let inside = |script: &str| gateway.docker(&["exec", "app-app-1", "sh", "-c", script]);
    deploy("1")?.success()?;
    assert_eq!(
        inside("cat /conf/shipped /one.txt /motd /run/secrets/key; stat -c ' %u %a' /run/secrets/key")?,
        "11grüßsecret-1 65534 400\n"
    );
    inside("for file in /conf/both /conf/own /absent/own /anonymous/own; do printf own >$file; done")?;

    let before = running(&site)?;
    deploy("1")?.success()?;
    assert_eq!(running(&site)?, before, "a new timestamp is no change");

    let outcome = deploy("2")?;
    assert!(outcome.stderr.contains("gw1 kept \"conf/both\" as a container wrote it"), "{outcome:?}");
    outcome.success()?;
    assert_eq!(
        inside(
            "cat /conf/shipped /one.txt /run/secrets/key /conf/both /conf/own /absent/own /anonymous/own"
        )?,
        "22secret-2ownownownown"
    );
    assert_eq!(running(&site)?[1], before[1], "the bystander is left alone");

    let state = site.state_dir(1);
    let holding = |secret| {
        gateway
            .run(&["grep", "-rl", secret, &state.to_string_lossy()])
            .map_or(0, |files| files.lines().count())
    };
    assert_eq!((holding("secret-1"), holding("secret-2")), (0, 1));
    let folder = std::fs::metadata(state.join("projects/app/mounted"))?;
    assert_eq!((folder.uid(), folder.mode() & 0o777), (0, 0o700));
    site.covey(&["remove", "app"])?.success()?;
    assert_eq!(
        (holding("secret-2"), std::fs::read_to_string(state.join("projects/app/files/conf/own"))?),
        (0, "own".into())
    );
    Ok(())
}
