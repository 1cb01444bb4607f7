//! Ready-made images: the test server, and programs from this machine's Debian packages.

use std::fs;

use anyhow::{Context, Result};

use super::{Files, Image, Layer};
use crate::rig::{CommandExt, system_command};

const SERVER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/server"));
const BUSYBOX: &str = "/bin/busybox";

const NGINX_CONF: &str = "daemon off;
user nobody nogroup;
pid /tmp/nginx.pid;
error_log stderr;
events {}
http {
    access_log off;
    server { listen 80; root /usr/share/nginx/html; }
}
";

impl Layer {
    /// Static busybox with its commands in `/bin`, a `/tmp`, and the users root and nobody.
    pub fn busybox() -> Result<Self> {
        let program = fs::read(BUSYBOX).context("cannot read /bin/busybox; install busybox-static")?;
        let commands = system_command(BUSYBOX).arg("--list").run()?;
        commands
            .lines()
            .fold(Files::new(), |files, command| files.symlink(&format!("/bin/{command}"), "busybox"))
            .executable(BUSYBOX, program)
            .folder("/tmp", 0o1777)
            .file("/etc/passwd", "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")
            .file("/etc/group", "root:x:0:\nnogroup:x:65534:\n")
            .pack()
    }
}

impl Image {
    /// A shell and its tools. As process 1 they ignore SIGTERM, so each stop takes 10 s without a `trap`.
    pub fn busybox() -> Result<Self> {
        Ok(Self::new([Layer::busybox()?]).command(&["sh"]))
    }

    /// Answers `VERSION HOSTNAME` on port 80. Versions differ in their last layer only.
    pub fn server(version: &str) -> Result<Self> {
        Self::server_with(Files::new().file("/version", version))
    }

    /// The server under a layer of `files`, which holds its `/version`.
    pub fn server_with(files: Files) -> Result<Self> {
        let server = Files::new().executable("/server", SERVER).pack()?;
        Ok(Self::new([server, files.pack()?]).command(&["/server"]).expose(80))
    }

    /// The server with `size` incompressible bytes in its last layer, other bytes for each version.
    pub fn heavy_server(version: u64, size: usize) -> Result<Self> {
        let files = Files::new().file("/version", version.to_string());
        Self::server_with(files.file("/noise", super::noise(version, size)))
    }

    /// Serves `page` on port 80, from `/usr/share/nginx/html`.
    pub fn nginx(page: &str) -> Result<Self> {
        let program = Files::new().program("/usr/sbin/nginx")?;
        let program = program.folder("/var/lib/nginx", 0o755).folder("/var/log/nginx", 0o755);
        let site = Files::new().file("/etc/nginx/nginx.conf", NGINX_CONF);
        let site = site.file("/usr/share/nginx/html/index.html", page);
        Ok(Self::new([Layer::busybox()?, program.pack()?, site.pack()?]).command(&["nginx"]).expose(80))
    }

    /// Takes anonymous clients on port 1883, as set in `/etc/mosquitto/mosquitto.conf`.
    pub fn mosquitto() -> Result<Self> {
        let path = "/etc/mosquitto/mosquitto.conf";
        let program = Files::new().program("/usr/sbin/mosquitto")?;
        let config = Files::new().file(path, "user nobody\nlistener 1883\nallow_anonymous true\n");
        let image = Self::new([Layer::busybox()?, program.pack()?, config.pack()?]);
        Ok(image.command(&["mosquitto", "-c", path]).expose(1883))
    }
}
