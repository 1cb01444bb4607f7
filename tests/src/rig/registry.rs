//! Real registries in the cloud, speaking plain HTTP.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::host::Host;
use super::network::CLOUD;
use super::process::Process;
use super::wait_for;

const PORTS: Range<u16> = 5000..5004;

/// Where a rig's registries can be. Engines and agents are told to use plain HTTP for these.
pub fn addresses() -> impl Iterator<Item = SocketAddr> {
    PORTS.map(|port| (CLOUD, port).into())
}

/// Stops on drop.
pub struct Registry {
    pub(crate) cloud: Arc<Host>,
    address: SocketAddr,
    /// `USER:PASSWORD`
    login: Option<String>,
    _process: Process,
}

impl Registry {
    pub(super) fn start(cloud: &Arc<Host>, number: usize, login: Option<(&str, &str)>) -> Result<Self> {
        let address = addresses().nth(number).context("the rig has no port left for another registry")?;
        let name = format!("registry{number}");
        let folder = cloud.lifetime.folder().join(&name);
        fs::create_dir(&folder)?;
        let mut config = json!({
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": true}},
            "storage": {"filesystem": {"rootdirectory": folder}, "delete": {"enabled": true}},
            "http": {"addr": address},
        });
        if let Some((user, password)) = login {
            let path = folder.join("htpasswd");
            fs::write(&path, cloud.run(&["htpasswd", "-Bbn", user, password])?)?;
            config["auth"] = json!({"htpasswd": {"realm": "rig", "path": path}});
        }
        let path = folder.join("config.yml");
        fs::write(&path, config.to_string())?;
        let process = cloud.spawn(&name, cloud.command("docker-registry")?.arg("serve").arg(path))?;
        wait_for("the registry", Duration::from_secs(60), || {
            cloud.inside(|| Ok(TcpStream::connect(address)?))
        })?;
        let login = login.map(|(user, password)| format!("{user}:{password}"));
        Ok(Self { cloud: cloud.clone(), address, login, _process: process })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The `auth` of a Docker `config.json`, which is also the HTTP Basic credential.
    pub fn auth(&self) -> Option<String> {
        self.login.as_ref().map(|login| data_encoding::BASE64.encode(login.as_bytes()))
    }
}
