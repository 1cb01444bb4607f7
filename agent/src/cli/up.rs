//! `covey up`: a site of one machine.

use anyhow::{Context, Result};
use covey_shared::names::SiteName;
use covey_shared::trust::{Broker, Token};

use super::compose::Source;
use super::deploy::Deploy;
use super::{output, report};
use crate::engine::Engine;
use crate::operator::Session;

use crate::operator::home::Home;
use crate::run::state::{self, State};
use crate::settings::{BROKER_PORT, Settings};

#[derive(clap::Args)]
pub struct Up {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    settings: Settings,
}

impl Up {
    pub async fn run(self, chosen: Option<SiteName>) -> Result<()> {
        let deploy = Deploy { source: self.source, ..Deploy::default() };
        let read = deploy.read()?;
        let settings = self.settings.with_file()?;
        Engine::connect(settings.docker_host()).await?;
        let folder = settings.state_dir()?;
        let (home, token) = match state::enrolled(&folder)? {
            Some(enrolled) => {
                let name = &enrolled.site.charter.name;
                let home = Home::find(name)?.filter(|home| home.site.id() == enrolled.site.id()).with_context(|| {
                    format!("this machine is a gateway of site {name}, whose keys are not in COVEY_HOME\n  help: deploy from where they are")
                })?;
                (home, None)
            }
            None => {
                let name = chosen.map_or_else(|| "local".parse(), Ok)?;
                let brokers = vec![Broker::BuiltIn { host: "127.0.0.1".into(), port: BROKER_PORT }];
                let home = Home::find(&name)?.map_or_else(|| Home::create(name, brokers), Ok)?;
                let token = Token::issue(&home.site, &home.identity, 1, &mut crate::random::rng()?);
                (home, Some(token))
            }
        };
        let mut session = Session::open(home)?;
        let Some(state) = State::open(&folder)? else { return deploy.run(read, session, true).await };

        session.is_patient = true;
        output::start_log(tracing::Level::WARN)?;
        let deploy = async {
            deploy.run(read, session, true).await?;
            report("The agent keeps running here. Ctrl-C ends it and leaves the containers running.");
            std::future::pending().await
        };
        tokio::select! {
            ended = crate::run::run(settings, state, token) => ended,
            failed = deploy => failed,
        }
    }
}
