//! `covey drain` and `covey upgrade`.

use anyhow::Result;

use crate::operator::Session;

#[derive(clap::Subcommand)]
pub enum Upkeep {}

impl Upkeep {
    pub async fn run(self, _session: Session) -> Result<()> {
        match self {}
    }
}
