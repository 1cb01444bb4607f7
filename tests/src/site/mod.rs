//! covey on a rig: an operator, and an agent on each gateway.

mod binary;
mod mosquitto;
mod operator;
mod status;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

pub use self::binary::covey_binary;
pub use self::mosquitto::{Mosquitto, Security};
pub use self::operator::Operator;
pub use self::status::{GatewayStatus, PodStatus, ProjectStatus, ServiceStatus, Status};
use crate::rig::{Outcome, Process, Rig, lock, registry, wait_for};

const JOINING: Duration = Duration::from_secs(90);

/// Derefs to its rig. Gateways are given by number, from 1.
pub struct Site {
    // First, so that its logs are printed before any agent sees another end.
    rig: Rig,
    agents: Mutex<BTreeMap<u8, Process>>,
    env: Vec<(u8, String, String)>,
}

pub struct SiteBuilder {
    site: Site,
    name: String,
    init_args: Vec<String>,
}

impl SiteBuilder {
    pub fn name(mut self, name: &str) -> Self {
        name.clone_into(&mut self.name);
        self
    }

    /// Runs a built-in broker on this gateway. With no `host` and no `broker`, gateway 1 runs one.
    pub fn host(self, gateway: u8) -> Self {
        let address = self.site.gateway(gateway).address().to_string();
        self.init_args(["--host".into(), address])
    }

    pub fn broker(self, broker: &Mosquitto) -> Self {
        self.init_args(broker.init_args())
    }

    /// Further arguments of `covey init`, which then must name the brokers.
    pub fn init_args(mut self, args: impl IntoIterator<Item = String>) -> Self {
        self.init_args.extend(args);
        self
    }

    /// Sets a variable for one gateway's agent.
    pub fn env(mut self, gateway: u8, name: &str, value: &str) -> Self {
        self.site.env.push((gateway, name.to_owned(), value.to_owned()));
        self
    }

    /// Runs `covey init`, and starts no agent.
    pub fn init(self) -> Result<Site> {
        let Self { site, name, init_args } = if self.init_args.is_empty() { self.host(1) } else { self };
        let args: Vec<_> = ["init", &name].into_iter().chain(init_args.iter().map(String::as_str)).collect();
        site.covey(&args)?.success().context("`covey init` failed")?;
        Ok(site)
    }

    /// Runs `covey init`, joins every gateway, and waits until all are ready.
    pub fn start(self) -> Result<Site> {
        let site = self.init()?;
        let token = site.operator().token()?;
        let gateways: Vec<_> = (1..=u8::try_from(site.gateways().len())?).collect();
        gateways.iter().try_for_each(|&gateway| site.join(gateway, &token))?;
        site.wait_until_ready(&gateways)?;
        Ok(site)
    }
}

impl Deref for Site {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Site {
    /// A new rig whose gateways have all joined, with the built-in broker on gateway 1.
    pub fn start(gateways: u8) -> Result<Self> {
        covey_binary()?;
        Self::on(Rig::up(gateways)?).start()
    }

    pub fn on(rig: Rig) -> SiteBuilder {
        let site = Self { rig, agents: Mutex::default(), env: Vec::new() };
        SiteBuilder { site, name: "rig".to_owned(), init_args: Vec::new() }
    }

    /// The operator who made the site.
    pub fn operator(&self) -> Operator<'_> {
        Operator::new(&self.rig, "owner")
    }

    pub fn covey(&self, args: &[&str]) -> Result<Outcome> {
        self.operator().covey(args)
    }

    pub fn deploy(&self, project: &str, compose: &str) -> Result<Outcome> {
        self.operator().deploy(project, compose)
    }

    pub fn status(&self) -> Result<Status> {
        self.operator().status()
    }

    /// A gateway's `COVEY_STATE_DIR`.
    pub fn state_dir(&self, gateway: u8) -> PathBuf {
        self.gateway(gateway).disk().join("covey")
    }

    /// `covey` on a gateway, with the settings of its agent.
    pub fn gateway_command(&self, gateway: u8) -> Result<Command> {
        let host = self.gateway(gateway);
        let own = self.env.iter().filter(|(number, ..)| *number == gateway);
        let mut command = host.command(covey_binary()?)?;
        command
            .env("HOME", host.disk())
            .env("COVEY_STATE_DIR", self.state_dir(gateway))
            .env("DOCKER_HOST", host.docker_host())
            .env("COVEY_INSECURE_REGISTRIES", insecure_registries())
            .envs([("COVEY_CPUS", "4"), ("COVEY_MEMORY", "1GiB")])
            .envs(own.map(|(_, name, value)| (name, value)));
        Ok(command)
    }

    /// Starts an agent with a token, and does not wait for it.
    pub fn join(&self, gateway: u8, token: &str) -> Result<()> {
        self.spawn_agent(gateway, &["--join", token])
    }

    /// Starts the agent of a gateway that has joined, and does not wait for it.
    pub fn start_agent(&self, gateway: u8) -> Result<()> {
        self.spawn_agent(gateway, &[])
    }

    fn spawn_agent(&self, gateway: u8, args: &[&str]) -> Result<()> {
        let mut agents = lock(&self.agents);
        if let Some(agent) = agents.get_mut(&gateway) {
            ensure!(agent.exit_status()?.is_some(), "the agent of gw{gateway} is already running");
        }
        let mut command = self.gateway_command(gateway)?;
        agents.insert(gateway, self.gateway(gateway).spawn("agent", command.arg("agent").args(args))?);
        Ok(())
    }

    /// Works on a gateway's latest agent, to signal it or to read its log or exit status.
    pub fn with_agent<T>(&self, gateway: u8, work: impl FnOnce(&mut Process) -> Result<T>) -> Result<T> {
        work(lock(&self.agents).get_mut(&gateway).with_context(|| format!("gw{gateway} has had no agent"))?)
    }

    /// Sends SIGTERM and waits for the end.
    pub fn stop_agent(&self, gateway: u8) -> Result<ExitStatus> {
        self.with_agent(gateway, Process::stop)
    }

    pub fn restart_agent(&self, gateway: u8) -> Result<()> {
        self.stop_agent(gateway)?;
        self.start_agent(gateway)
    }

    /// Boots a gateway after `Gateway::power_cut`, and starts its agent.
    pub fn power_on(&self, gateway: u8) -> Result<()> {
        self.gateway(gateway).power_on()?;
        self.start_agent(gateway)
    }

    /// Waits until `covey status` shows these gateways as ready. Fails at once if an agent has ended.
    pub fn wait_until_ready(&self, gateways: &[u8]) -> Result<()> {
        let ended = wait_for("the gateways to be ready", JOINING, || {
            for &gateway in gateways {
                if let Some(exit) = self.with_agent(gateway, Process::exit_status)? {
                    return Ok(Some((gateway, exit)));
                }
            }
            let status = self.status()?;
            for &gateway in gateways {
                let GatewayStatus { name, state, .. } = status.gateway(self.gateway(gateway).name())?;
                ensure!(state == "ready", "{name} is {state}");
            }
            Ok(None)
        })?;
        let Some((gateway, exit)) = ended else { return Ok(()) };
        bail!("the agent of gw{gateway} ended ({exit}):\n{}", self.with_agent(gateway, |agent| agent.log())?)
    }
}

fn insecure_registries() -> String {
    registry::addresses().map(|address| address.to_string()).collect::<Vec<_>>().join(",")
}
