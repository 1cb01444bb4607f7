//! `covey drain`, `undrain` and `upgrade`.

mod drain;
mod orders;
mod preview;
mod upgrade;
pub(super) mod view;

use anyhow::Result;

use crate::operator::Session;

#[derive(clap::Subcommand)]
pub enum Upkeep {
    /// Move what can move off a gateway, and give it no new work until `covey undrain`
    Drain(drain::Drain),
    /// Put a drained gateway back to work
    Undrain(drain::Target),
    /// Drain each gateway in turn, run its own upgrade hook, and check its health
    Upgrade(upgrade::Command),
}

impl Upkeep {
    pub async fn run(self, mut session: Session) -> Result<()> {
        session.survey(&Default::default()).await?;
        session.read_all_papers().await?;
        session.read_orders().await?;
        match self {
            Self::Drain(drain) => drain.run(&mut session).await,
            Self::Undrain(target) => target.undrain(&mut session).await,
            Self::Upgrade(upgrade) => upgrade.run(&mut session).await,
        }
    }
}
