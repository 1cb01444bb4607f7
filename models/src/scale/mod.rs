//! The `scale` task, which has no model yet.

use anyhow::{Result, bail};

use crate::report::Report;
use crate::{Evaluation, Training};

#[derive(clap::Args)]
pub struct Options {}

pub fn evaluate(_: &Evaluation, _: &Options) -> Result<Report> {
    bail!("scale has no model yet")
}

pub fn train(_: &Training) -> Result<()> {
    bail!("scale has no model yet")
}
