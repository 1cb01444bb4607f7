//! A gateway's settings: flags, then `COVEY_*` variables, then the settings file.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use covey_shared::names::GatewayName;
use covey_shared::rollout::Window;
use covey_shared::units::{Bytes, Millicores};
use serde::{Deserialize, Deserializer, de};

pub const BROKER_PORT: u16 = 7483;
const PEER_PORT: u16 = 7484;
pub const DEVICE_PORT: u16 = 7486;
const FILE: &str = "/etc/covey/config.toml";
const LARGEST_FILE: u64 = 1 << 20;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(deny_unknown_fields)]
#[command(next_help_heading = "Gateway settings")]
pub struct Settings {
    /// The settings file [default: /etc/covey/config.toml]
    #[arg(long, env = "COVEY_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// The gateway's name [default: its hostname]
    #[arg(long, env = "COVEY_NAME")]
    name: Option<GatewayName>,
    /// Where the gateway keeps its key, releases and layers [default: /var/lib/covey]
    #[arg(long, env = "COVEY_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The engine [default: unix:///var/run/docker.sock]
    #[arg(long, env = "DOCKER_HOST", value_name = "URL")]
    docker_host: Option<String>,
    /// Cores that pods may reserve, such as 3.5 [default: all]
    #[arg(long, env = "COVEY_CPUS")]
    pub cpus: Option<Text<Cpus>>,
    /// Memory that pods may reserve, such as 768MiB [default: all]
    #[arg(long, env = "COVEY_MEMORY", value_name = "SIZE")]
    pub memory: Option<Text<Size<{ 16 << 20 }>>>,
    /// For placement constraints, such as zone=north,role=meter
    #[arg(long, env = "COVEY_LABELS", value_name = "NAME=VALUE,...")]
    labels: Option<Labels>,
    /// Where neighbours reach it [default: its address on the way to the broker]
    #[arg(long, env = "COVEY_ADDRESS", value_name = "IP")]
    pub address: Option<IpAddr>,
    /// The port for neighbours [default: 7484]
    #[arg(long, env = "COVEY_PEER_PORT", value_name = "PORT")]
    peer_port: Option<u16>,
    /// The port for devices, which is open while a job template names one [default: 7486]
    #[arg(long, env = "COVEY_DEVICE_PORT", value_name = "PORT")]
    device_port: Option<u16>,
    /// Stand outside the site, and take only the jobs that no gateway has room for
    #[arg(long, env = "COVEY_CLOUD", value_parser = clap::builder::BoolishValueParser::new())]
    #[serde(default)]
    pub cloud: bool,
    /// Of one core, where 1 is a Raspberry Pi 4's [default: its clock rate over 1.5 GHz]
    #[arg(long, env = "COVEY_SPEED", value_name = "FACTOR")]
    pub speed: Option<Text<Speed>>,
    /// The time between heartbeats; use the same on every gateway of a site [default: 1s]
    #[arg(long, env = "COVEY_HEARTBEAT", value_name = "TIME")]
    heartbeat: Option<Text<Heartbeat>>,
    /// Registries that may use plain HTTP, besides those in the engine's own list
    #[arg(long, env = "COVEY_INSECURE_REGISTRIES", value_name = "HOST,...", value_delimiter = ',')]
    insecure_registries: Option<Vec<String>>,
    /// When it may download over the uplink, such as "Mon-Fri 01:00-05:00" [default: always]
    #[arg(long, env = "COVEY_DOWNLOAD_WINDOW", value_name = "PERIODS")]
    pub download_window: Option<Text<Window>>,
    /// When an update may interrupt its services [default: always]
    #[arg(long, env = "COVEY_SWITCH_WINDOW", value_name = "PERIODS")]
    pub switch_window: Option<Text<Window>>,
    /// The most that the site downloads per second, such as 250kB; use the same on every gateway [default: no cap]
    #[arg(long, env = "COVEY_UPLINK_RATE", value_name = "SIZE")]
    pub uplink_rate: Option<Text<Size<1000>>>,
    /// The most that the site downloads per month, such as 500MB; use the same on every gateway [default: no cap]
    #[arg(long, env = "COVEY_MONTHLY_BUDGET", value_name = "SIZE")]
    pub monthly_budget: Option<Text<Size<1000>>>,
    /// What the layer store may hold between rollouts [default: a tenth of its disk]
    #[arg(long, env = "COVEY_STORE_LIMIT", value_name = "SIZE")]
    pub store_limit: Option<Text<Size<0>>>,
    #[command(flatten)]
    #[serde(default)]
    pub upgrade: crate::run::upkeep::Hooks,
}

impl Settings {
    /// Fills in from the settings file what flags and variables left open.
    pub fn with_file(self) -> Result<Self> {
        let path = self.config.clone().unwrap_or_else(|| FILE.into());
        let file = match read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.config.is_none() => {
                return Ok(self);
            }
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let file: Self = toml::from_str(&file).map_err(|error| {
            let line = file[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            anyhow!("{}\n  {}:{line}", error.message(), path.display())
        })?;
        ensure!(
            file.state_dir.as_ref().is_none_or(|dir| dir.is_absolute()),
            "`state_dir` must be an absolute path, with no ~\n  {}",
            path.display()
        );
        Ok(Self {
            config: self.config,
            name: self.name.or(file.name),
            state_dir: self.state_dir.or(file.state_dir),
            docker_host: self.docker_host.or(file.docker_host),
            cpus: self.cpus.or(file.cpus),
            memory: self.memory.or(file.memory),
            labels: self.labels.or(file.labels),
            address: self.address.or(file.address),
            peer_port: self.peer_port.or(file.peer_port),
            device_port: self.device_port.or(file.device_port),
            cloud: self.cloud || file.cloud,
            speed: self.speed.or(file.speed),
            heartbeat: self.heartbeat.or(file.heartbeat),
            insecure_registries: self.insecure_registries.or(file.insecure_registries),
            download_window: self.download_window.or(file.download_window),
            switch_window: self.switch_window.or(file.switch_window),
            uplink_rate: self.uplink_rate.or(file.uplink_rate),
            monthly_budget: self.monthly_budget.or(file.monthly_budget),
            store_limit: self.store_limit.or(file.store_limit),
            upgrade: self.upgrade.or(file.upgrade),
        })
    }

    pub fn name(&self) -> Result<GatewayName> {
        let hostname = || sysinfo::System::host_name().unwrap_or_default().parse();
        self.name
            .clone()
            .map_or_else(hostname, Ok)
            .map_err(|error| anyhow!("{error}\n  help: give it a name with --name"))
    }

    /// Absolute, since the engine mounts files from it.
    pub fn state_dir(&self) -> Result<PathBuf> {
        let own = || env::home_dir().map(|home| home.join(".local/state/covey"));
        let default =
            || if rustix::process::geteuid().is_root() { Some("/var/lib/covey".into()) } else { own() };
        let path = self
            .state_dir
            .clone()
            .or_else(default)
            .context("set COVEY_STATE_DIR: there is no home folder")?;
        let path = std::path::absolute(path).context("the state folder has no name")?;
        ensure!(
            path.to_str().is_some_and(|text| !text.contains(':')),
            "the engine cannot mount from {path:?}; choose a state folder with no colon"
        );
        Ok(path)
    }

    pub fn docker_host(&self) -> &str {
        self.docker_host.as_deref().filter(|host| !host.is_empty()).unwrap_or("unix:///var/run/docker.sock")
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        self.labels.clone().map(|labels| labels.0).unwrap_or_default()
    }

    pub fn peer_port(&self) -> u16 {
        self.peer_port.unwrap_or(PEER_PORT)
    }

    pub fn device_port(&self) -> u16 {
        self.device_port.unwrap_or(DEVICE_PORT)
    }

    pub fn heartbeat(&self) -> Duration {
        self.heartbeat.as_ref().map_or(Duration::from_secs(1), |heartbeat| heartbeat.0.0)
    }

    pub fn insecure_registries(&self) -> Vec<String> {
        let hosts = self.insecure_registries.iter().flatten().flat_map(|list| list.split(','));
        hosts.map(str::trim).filter(|host| !host.is_empty()).map(Into::into).collect()
    }

    /// For the operator's commands, which take no flag for these.
    pub fn from_environment() -> Self {
        let insecure_registries = env::var("COVEY_INSECURE_REGISTRIES").ok().map(|list| vec![list]);
        let (config, state_dir) =
            (env::var_os("COVEY_CONFIG").map(Into::into), env::var_os("COVEY_STATE_DIR").map(Into::into));
        Self {
            config,
            state_dir,
            docker_host: env::var("DOCKER_HOST").ok(),
            insecure_registries,
            ..Self::default()
        }
    }
}

fn read(path: &Path) -> io::Result<String> {
    let text = io::read_to_string(io::Read::take(fs::File::open(path)?, LARGEST_FILE + 1))?;
    if text.len() as u64 > LARGEST_FILE { Err(io::Error::other("it is larger than 1 MiB")) } else { Ok(text) }
}

/// Written the same way in a flag, a variable and the file.
#[derive(Clone, Debug)]
pub struct Text<T>(T);

impl<T> Deref for Text<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: FromStr> FromStr for Text<T> {
    type Err = T::Err;
    fn from_str(text: &str) -> Result<Self, T::Err> {
        text.trim().parse().map(Self)
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse().map_err(de::Error::custom)
    }
}

#[derive(Clone, Debug)]
pub struct Cpus(pub Millicores);

impl FromStr for Cpus {
    type Err = anyhow::Error;
    fn from_str(text: &str) -> Result<Self> {
        match text.parse::<f64>() {
            Ok(cores @ 0.01..=4096.0) => Ok(Self(Millicores((cores * 1000.0).round() as u32))),
            _ => bail!("{text:?} is not a number of cores, such as 2 or 3.5"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Speed(pub f32);

impl FromStr for Speed {
    type Err = anyhow::Error;
    fn from_str(text: &str) -> Result<Self> {
        let speed = text.parse().ok().filter(|speed| (0.01..=100.0).contains(speed));
        speed.map(Self).with_context(|| format!("{text:?} is not a factor from 0.01 to 100, such as 2.5"))
    }
}

#[derive(Clone, Debug)]
pub struct Size<const LEAST: u64>(pub Bytes);

impl<const LEAST: u64> FromStr for Size<LEAST> {
    type Err = anyhow::Error;
    fn from_str(text: &str) -> Result<Self> {
        // A bare number could be meant in any unit, and a small b may be meant as bits.
        let size = text
            .parse::<bytesize::ByteSize>()
            .ok()
            .filter(|_| text.ends_with(|last: char| last.is_alphabetic() && last != 'b'));
        let size = Bytes(
            size.with_context(|| format!("{text:?} is not a size in bytes, such as 500kB, 768MiB or 2GB"))?.0,
        );
        ensure!(size.0 >= LEAST, "{text:?} is less than {}", Bytes(LEAST));
        Ok(Self(size))
    }
}

#[derive(Clone, Debug)]
struct Heartbeat(Duration);

impl FromStr for Heartbeat {
    type Err = anyhow::Error;
    fn from_str(text: &str) -> Result<Self> {
        let allowed = Duration::from_millis(200)..=Duration::from_secs(600);
        let period = humantime::parse_duration(text).ok().filter(|period| allowed.contains(period));
        period.map(Self).with_context(|| format!("{text:?} is not a time from 200ms to 10m, such as 1s"))
    }
}

#[derive(Clone, Debug, Deserialize)]
struct Labels(BTreeMap<String, String>);

impl FromStr for Labels {
    type Err = anyhow::Error;
    fn from_str(text: &str) -> Result<Self> {
        let mut labels = BTreeMap::new();
        for pair in text.split(',').map(str::trim).filter(|pair| !pair.is_empty()) {
            let (name, value) =
                pair.split_once('=').with_context(|| format!("{pair:?} is not NAME=VALUE"))?;
            ensure!(
                labels.insert(name.trim().into(), value.trim().into()).is_none(),
                "label {name:?} is given twice"
            );
        }
        Ok(Self(labels))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(flags: Settings, file: &str) -> Result<Settings> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("config.toml");
        fs::write(&path, file)?;
        Settings { config: Some(path), ..flags }.with_file()
    }

    #[test]
    fn a_flag_wins_over_the_file_and_the_file_fills_in_the_rest() {
        let flags = Settings { cpus: "1.5".parse().ok(), ..Settings::default() };
        let file = "\u{feff}cpus = 4\r\n\r\nmemory = \"1 GiB\"\r\n[labels]\r\nzone = \"Süd\"\r\n";
        let settings = with(flags, file).unwrap();
        assert_eq!(settings.labels()["zone"], "Süd");
        assert_eq!(
            (settings.cpus.unwrap().0.0, settings.memory.unwrap().0.0),
            (Millicores(1500), Bytes::mib(1024))
        );
    }

    #[test]
    fn a_mistake_in_the_file_is_named_with_its_line() {
        for (file, cause) in [
            ("\ncpu = 4", "unknown field `cpu`"),
            ("\nmemory = 512", "768MiB"),
            ("\nswitch_window = '2-4'", "02:00-04:00"),
        ] {
            let error = with(Settings::default(), file).unwrap_err().to_string();
            assert!(error.contains(cause) && error.ends_with("config.toml:2"), "{error}");
        }
    }
}
