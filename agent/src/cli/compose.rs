//! The flags that choose a Compose project, and `covey config`.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use covey_compose::{Options, Project};

use super::{note, print};

#[derive(Default, clap::Args)]
pub struct Source {
    /// A Compose file; repeat to merge several [default: as Docker Compose finds them]
    #[arg(long, short, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// The project's name [default: the file's `name`, or its folder's]
    #[arg(long, short, value_name = "NAME")]
    project_name: Option<String>,
    /// Where relative paths start [default: the first file's folder]
    #[arg(long, value_name = "DIR")]
    project_directory: Option<PathBuf>,
    /// Variables to use in place of .env; repeat for several
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    /// A profile to switch on; repeat for several
    #[arg(long)]
    profile: Vec<String>,
}

impl Source {
    pub fn load(&self) -> Result<Project> {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let project = covey_compose::load(&Options {
            files: self.file.clone(),
            working_dir: env::current_dir().context("cannot tell the current folder")?,
            project_name: self.project_name.clone(),
            project_directory: self.project_directory.clone(),
            env_files: self.env_file.clone(),
            profiles: self.profile.clone(),
            environment: env::vars_os().map(|(name, value)| (text(name), text(value))).collect(),
        })?;
        project.warnings.iter().for_each(note);
        Ok(project)
    }
}

#[derive(clap::Args)]
pub struct Config {
    #[command(flatten)]
    source: Source,
    #[arg(long, value_enum, default_value = "yaml")]
    format: Format,
}

#[derive(Clone, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

impl Config {
    pub fn run(self) -> Result<()> {
        let project = self.source.load()?;
        let text = match self.format {
            Format::Yaml => project.to_yaml(),
            Format::Json => project.to_json(),
        };
        print(text.strip_suffix('\n').unwrap_or(&text))
    }
}
