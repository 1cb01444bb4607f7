//! `scripts/rig [GATEWAYS]`: a site for trying things by hand, until Ctrl-C.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use covey_tests::images::Image;
use covey_tests::rig::clean_up_before_exit;
use covey_tests::site::Site;

fn main() -> Result<()> {
    let gateways = env::args().nth(1).map_or(Ok(3), |count| count.parse());
    let gateways = gateways.context("usage: scripts/rig [GATEWAYS]")?;
    clean_up_before_exit()?;
    let site = Site::start(gateways)?;
    for version in ["1", "2"] {
        println!("image {}", site.registry().push(&format!("web:{version}"), &Image::server(version)?)?);
    }

    println!("\nRun these as root, with absolute paths for files:");
    launcher(&site, "covey", "status", &site.operator().command(site.folder())?)?;
    for gateway in site.gateways() {
        launcher(&site, gateway.name(), "docker ps", &gateway.command("env")?)?;
    }
    launcher(&site, "client", &format!("ping {}", site.cloud().address()), &site.client().command("env")?)?;
    println!("\nLogs are in {}. Ctrl-C removes everything.", site.folder().display());
    loop {
        thread::park();
    }
}

/// Writes a script that runs `command` with further arguments, and prints an example of its use.
fn launcher(site: &Site, name: &str, example: &str, command: &Command) -> Result<()> {
    let variables = command.get_envs().filter_map(|(name, value)| Some([name, value?].join("=".as_ref())));
    let words =
        variables.chain([command.get_program()].into_iter().chain(command.get_args()).map(Into::into));
    let words: Vec<_> = words.map(|word| word.to_string_lossy().into_owned()).collect();
    let script = format!(
        "#!/bin/sh\nexec env -i TERM=\"$TERM\" {} \"$@\"\n",
        shlex::try_join(words.iter().map(String::as_str))?
    );
    let path = site.folder().join("bin").join(name);
    fs::create_dir_all(site.folder().join("bin"))?;
    fs::write(&path, script)?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
    println!("  {} {example}", path.display());
    Ok(())
}
