//! Reads Compose files as Docker Compose does.

mod error;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use error::{Error, Location};

/// What `docker compose` takes from its flags and its process.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub files: Vec<PathBuf>,
    pub working_dir: PathBuf,
    pub project_name: Option<String>,
    pub project_directory: Option<PathBuf>,
    pub env_files: Vec<PathBuf>,
    pub profiles: Vec<String>,
    pub environment: BTreeMap<String, String>,
}

/// How the source of a bind mount was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BindSource {
    Relative,
    Absolute,
    Home,
    FromVariable(String),
}

/// A project, fully resolved.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Project {
    pub name: String,
    pub directory: PathBuf,
    pub model: serde_json::Value,
    pub environment: BTreeMap<String, String>,
    pub warnings: Vec<String>,
}

pub fn load(_options: &Options) -> Result<Project, Error> {
    Err(Error { message: "this build cannot read Compose files".into(), location: None, help: None })
}

impl Project {
    pub fn to_json(&self) -> String {
        self.model.to_string()
    }

    pub fn to_yaml(&self) -> String {
        self.to_json()
    }

    pub fn locate(&self, _path: &[&str]) -> Option<Location> {
        None
    }

    pub fn bind_source(&self, _service: &str, _target: &str) -> BindSource {
        BindSource::Absolute
    }
}
