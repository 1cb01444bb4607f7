//! Results go to standard output. Progress, notes and the log go to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// As when the output is piped into `head`.
#[derive(Debug, thiserror::Error)]
#[error("nobody reads the output")]
pub struct ReaderGone;

pub fn print(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderGone.into()),
        written => written.context("cannot write the output"),
    }
}

pub fn report(text: impl Display) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn note(text: impl Display) {
    report(format_args!("note: {text}"));
}

/// Text from a gateway, an engine or a registry must not drive the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// `COVEY_LOG` overrides the level.
pub fn start_log(level: Level) -> Result<()> {
    let chosen = std::env::var("COVEY_LOG").ok().filter(|level| !level.is_empty());
    let level = chosen
        .map_or(Ok(level), |level| level.parse())
        .ok()
        .context("COVEY_LOG must be error, warn, info, debug or trace")?;
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .with_ansi(false)
        .log_internal_errors(false);
    Ok(tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("covey", level))
        .try_init()?)
}
