//! Reads Compose files as Docker Compose 2.40.1 does.
//!
//! [`load`] finds the files and variables (`discovery`), parses each file (`yaml`), merges them with what
//! they include and extend (`layers`), and fills in and checks the result (`resolve`). One table (`keys`)
//! tells each of these steps what to do with each key.

mod discovery;
mod error;
mod keys;
mod layers;
mod limits;
mod print;
mod project;
mod reader;
mod resolve;
mod syntax;
mod tree;
mod variables;
mod yaml;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use error::{Error, Location};
pub use limits::{
    MAX_ADDRESS_POOLS, MAX_CHAIN, MAX_FILE_BYTES, MAX_FILES, MAX_LAYERS, MAX_NESTING, MAX_PORTS,
    MAX_TEXT_BYTES, MAX_VALUES,
};
pub use project::{BindSource, Project};

/// What `docker compose` takes from its flags and its process.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `-f`, where `-` is standard input. With none, `COMPOSE_FILE` or the default names apply.
    pub files: Vec<PathBuf>,
    /// The caller's working directory, as an absolute path.
    pub working_dir: PathBuf,
    pub project_name: Option<String>,
    pub project_directory: Option<PathBuf>,
    pub env_files: Vec<PathBuf>,
    pub profiles: Vec<String>,
    /// The process's variables. The crate never reads them by itself.
    pub environment: BTreeMap<String, String>,
}

pub fn load(options: &Options) -> Result<Project, Error> {
    let mut reader = reader::Reader::new(options);
    Project::read(&mut reader).map_err(|fault| fault.into_error(&reader.files))
}
