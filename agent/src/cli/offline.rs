//! `covey report` and `covey import`, which are run on a gateway.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{print, report};
use crate::operator::Session;
use crate::operator::follow::Patience;
use crate::operator::home::Home;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct OnGateway {
    file: PathBuf,
    #[command(flatten)]
    settings: Settings,
}

impl OnGateway {
    async fn session(&self) -> Result<Session> {
        let folder = self.settings.clone().with_file()?.state_dir()?;
        let help = "run this on a gateway, as the agent's user";
        let home = Home::of_gateway(&folder)?
            .with_context(|| format!("{} has joined no site\n  help: {help}", folder.display()))?;
        let mut session = Session::open(home)?;
        session.survey(&BTreeSet::new()).await?;
        session.read_all_papers().await?;
        Ok(session)
    }

    pub async fn report(self) -> Result<()> {
        self.session().await?.write_report(&self.file)?;
        print(format_args!(
            "Wrote {}. Give it to `covey deploy --output BUNDLE --report`.",
            self.file.display()
        ))
    }

    pub async fn import(self) -> Result<()> {
        let mut session = self.session().await?;
        let release = session.read_bundle(&self.file)?;
        report(format_args!(
            "Deploying {} of {} to site {}",
            release.id(),
            release.project,
            session.home.site.charter.name
        ));
        session.roll_out(&release, &Patience::default()).await
    }
}
