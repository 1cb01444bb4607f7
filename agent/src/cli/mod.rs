//! The command line.

mod compose;
mod delta;
mod deploy;
mod doctor;
mod explain;
mod init;
mod jobs;
mod manage;
mod model;
mod moving;
mod offline;
mod output;
mod patch;
mod status;
mod up;
mod upkeep;

use anyhow::{Context, Result};
use covey_shared::names::{ProjectName, ServiceName, SiteName};
use covey_shared::trust::Token;

pub use self::jobs::Exit;
pub use self::output::{ReaderGone, note, print, printable, report, table};
use crate::operator::Session;
use crate::operator::follow::Patience;
use crate::operator::home::Home;
use crate::run::state::State;
use crate::settings::Settings;

/// Runs Compose projects on a site of small gateways, with no control plane.
#[derive(clap::Parser)]
#[command(version)]
pub struct Cli {
    /// The site, if COVEY_HOME holds several
    #[arg(long, env = "COVEY_SITE", global = true, display_order = 100)]
    site: Option<SiteName>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a Compose project on this one machine: init, agent and deploy in one
    Up(up::Up),
    /// Make a site and its keys
    Init(init::Init),
    /// Print a token with which gateways join the site
    Token {
        /// How many gateways it may enrol
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=10_000))]
        uses: u32,
    },
    /// Run a gateway
    Agent {
        /// A token from `covey token`; needed once
        #[arg(long, env = "COVEY_JOIN", value_name = "TOKEN", hide_env_values = true)]
        join: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Roll a Compose project out on the site, and wait until it is committed
    Deploy(deploy::Deploy),
    /// Send new versions of files to a running service, in the order of what they gain
    Patch(patch::Command),
    /// Print a Compose project as covey reads it
    Config(compose::Config),
    /// Show the site's gateways, projects and services
    Status {
        #[arg(long)]
        json: bool,
    },
    /// Say why a service runs where it does, at the size that it has
    Explain(explain::Explain),
    /// Stop a project and remove its containers; its volumes stay
    Remove(manage::Change),
    /// Go back to the last good release of a project
    Rollback(manage::Change),
    /// Start no further wave of a rollout
    Pause { project: ProjectName },
    /// Go on with a rollout
    Resume {
        project: ProjectName,
        /// Wait for no maintenance window, application's lock or monthly budget
        #[arg(long)]
        now: bool,
        #[command(flatten)]
        patience: Patience,
    },
    /// Move a service to another gateway, with its data
    Move(moving::Move),
    /// Run a container once, on whichever gateway suits it, and exit with its code
    Run(Box<jobs::Run>),
    /// List jobs, or look at one
    Jobs(jobs::Jobs),
    /// Print the login and the topics with which a device submits jobs
    Device(jobs::Device),
    #[command(flatten)]
    Upkeep(upkeep::Upkeep),
    /// Make, apply and publish deltas
    #[command(subcommand)]
    Delta(delta::Delta),
    /// Collect the site's decisions, and roll out a retrained model or take it back
    #[command(subcommand)]
    Model(model::Command),
    /// On a gateway of an offline site: write what an operator needs to know of the site to a file
    Report(offline::OnGateway),
    /// On a gateway of an offline site: roll out a bundle from `covey deploy --output`
    Import(offline::OnGateway),
    /// Check this machine, and say how to mend what is wrong
    Doctor {
        /// Only run each model on its check vectors
        #[arg(long)]
        models: bool,
        #[command(flatten)]
        settings: Settings,
    },
}

impl Cli {
    pub async fn run(self) -> Result<()> {
        let home = || Home::open(self.site.as_ref());
        let session = || Session::open(home()?);
        match self.command {
            Command::Up(up) => up.run(self.site).await,
            Command::Init(init) => init.run(),
            Command::Token { uses } => {
                let home = home()?;
                print(Token::issue(&home.site, &home.identity, uses, &mut crate::random::rng()?))
            }
            Command::Agent { join, settings } => agent(join, settings).await,
            Command::Deploy(deploy) => {
                let read = deploy.read()?;
                deploy.run(read, session()?, false).await
            }
            Command::Patch(patch) => patch.run(session()?).await,
            Command::Config(config) => config.run(),
            Command::Status { json } => {
                // A gateway can ask under its own key.
                let gateway = || {
                    Home::of_gateway(&Settings::from_environment().with_file().ok()?.state_dir().ok()?)
                        .ok()?
                };
                let is_operator = self.site.is_some() || !Home::names()?.is_empty();
                status::run(
                    Session::open((!is_operator).then(gateway).flatten().map_or_else(home, Ok)?)?,
                    json,
                )
                .await
            }
            Command::Explain(explain) => explain.run(session()?).await,
            Command::Remove(change) => change.remove(session()?).await,
            Command::Rollback(change) => change.roll_back(session()?).await,
            Command::Pause { project } => manage::pause(session()?, &project).await,
            Command::Resume { project, now, patience } => {
                manage::resume(session()?, &project, now, &patience).await
            }
            Command::Move(moving) => moving.run(session()?).await,
            Command::Run(run) => jobs::as_docker_would(run.run(session).await),
            Command::Jobs(jobs) => jobs.run(session()?).await,
            Command::Device(device) => device.run(&home()?),
            Command::Upkeep(command) => command.run(session()?).await,
            Command::Delta(delta) => delta.run().await,
            Command::Model(command) => command.run(session()?).await,
            Command::Report(command) => command.report().await,
            Command::Import(command) => command.import().await,
            Command::Doctor { models, settings } => doctor::run(models, settings).await,
        }
    }
}

fn service(text: &str) -> Result<(ProjectName, ServiceName)> {
    let (project, service) = text.split_once('/').context("write PROJECT/SERVICE")?;
    Ok((project.parse()?, service.parse()?))
}

async fn agent(join: Option<String>, settings: Settings) -> Result<()> {
    let help = "copy the whole line that `covey token` prints";
    let token = join
        .map(|token| token.parse())
        .transpose()
        .map_err(|error| anyhow::anyhow!("{error}\n  help: {help}"))?;
    let settings = settings.with_file()?;
    output::start_log(tracing::Level::INFO)?;
    let folder = settings.state_dir()?;
    let state =
        State::open(&folder)?.with_context(|| format!("another agent is running on {}", folder.display()))?;
    crate::run::run(settings, state, token).await
}
