//! A real Mosquitto in the cloud, as a site's outside broker.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::rig::{CommandExt, Process, Rig, wait_for};

/// What a client needs. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Security {
    Password,
    Tls,
    ClientCertificate,
}

/// Stops on drop. One started again on the same port keeps its certificates, and forgets all else.
pub struct Mosquitto {
    address: SocketAddr,
    security: Security,
    folder: PathBuf,
    _process: Process,
}

impl Mosquitto {
    pub const USER: &str = "site";
    pub const PASSWORD: &str = "rig-password";

    pub fn start(rig: &Rig, port: u16, security: Security) -> Result<Self> {
        let (cloud, name) = (rig.cloud(), format!("mosquitto{port}"));
        let folder = rig.folder().join(&name);
        fs::create_dir_all(&folder)?;
        let at = folder.display();
        let mut config = format!("user root\nlistener {port}\npassword_file {at}/passwords\n");
        let login = ["-b", "-c", "passwords", Self::USER, Self::PASSWORD];
        cloud.command_in(&folder, "mosquitto_passwd")?.args(login).run()?;
        if security >= Security::Tls {
            if !folder.join("ca.pem").exists() {
                let script = ["-ec", MAKE_CERTIFICATES, "certificates", &cloud.address().to_string()];
                cloud.command_in(&folder, "sh")?.args(script).run()?;
            }
            config += &format!("cafile {at}/ca.pem\ncertfile {at}/server.pem\nkeyfile {at}/server.key\n");
            config += &format!("require_certificate {}\n", security == Security::ClientCertificate);
        }
        let path = folder.join("mosquitto.conf");
        fs::write(&path, config)?;
        let process = cloud.spawn(&name, cloud.command("mosquitto")?.arg("-c").arg(path))?;
        let address = (cloud.address(), port).into();
        wait_for("Mosquitto", Duration::from_secs(60), || cloud.inside(|| Ok(TcpStream::connect(address)?)))?;
        Ok(Self { address, security, folder, _process: process })
    }

    /// With the user and the password.
    pub fn url(&self) -> String {
        let scheme = if self.security >= Security::Tls { "mqtts" } else { "mqtt" };
        format!("{scheme}://{}:{}@{}", Self::USER, Self::PASSWORD, self.address)
    }

    /// The path of `ca.pem`, `client.pem` or `client.key`.
    pub fn file(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }

    /// What `covey init` needs to use this broker.
    pub fn init_args(&self) -> Vec<String> {
        let mut args = vec!["--broker".into(), self.url()];
        if self.security >= Security::Tls {
            args.extend(["--broker-ca".into(), self.file("ca.pem")]);
        }
        if self.security >= Security::ClientCertificate {
            args.extend(["--broker-cert".into(), self.file("client.pem")]);
            args.extend(["--broker-key".into(), self.file("client.key")]);
        }
        args
    }
}

/// The empty config keeps openssl from marking every certificate as an authority.
const MAKE_CERTIFICATES: &str = r#"
issue() {
    name=$1; shift
    openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 \
        -subj "/CN=$name" -keyout "$name.key" -out "$name.pem" "$@"
}
issue ca -addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign
issue server -CA ca.pem -CAkey ca.key -addext extendedKeyUsage=serverAuth -addext "subjectAltName=IP:$1"
issue client -CA ca.pem -CAkey ca.key -addext extendedKeyUsage=clientAuth
"#;
