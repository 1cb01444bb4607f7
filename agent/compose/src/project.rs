//! A project as read, and the questions that can be asked of it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::error::{Fault, Location, Position, Result};
use crate::keys::PROJECT;
use crate::layers::{self, Unit};
use crate::reader::Reader;
use crate::tree::Node;
use crate::variables::Variables;
use crate::{discovery, print, resolve};

/// A project with every file merged and every variable, default and path resolved.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Project {
    pub name: String,
    /// What relative paths started from.
    pub directory: PathBuf,
    /// As Compose's JSON, but a `$` is not doubled, and `x-` keys at every level and `models` are kept.
    pub model: serde_json::Value,
    /// The process's variables over those of `.env`, and any that a secret or config of an included project names.
    pub environment: BTreeMap<String, String>,
    /// Each starts with its location, if it has one.
    pub warnings: Vec<String>,
    /// The services that are not in the model because their profiles are off.
    pub inactive_services: Vec<String>,
    files: Vec<PathBuf>,
    positions: Positions,
    binds: BTreeMap<(String, String), BindSource>,
}

/// How the source of a bind mount was written, which the model's absolute path no longer shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BindSource {
    Relative,
    /// Also a variable that `.env` or a default sets to a fixed absolute path.
    Absolute,
    /// With `~`.
    Home,
    /// Starting with this variable of the process, such as `HOME` or `PWD`, directly or through `.env`.
    FromVariable(String),
}

impl Project {
    pub(crate) fn read(reader: &mut Reader) -> Result<Self> {
        let discovery::Found { name, directory, files, mut variables, profiles } =
            discovery::discover(reader)?;
        let first =
            files.first().map(|(file, _)| reader.shown(file).display().to_string()).unwrap_or_default();
        let mut contents = Variables::new();
        let unit = Unit { directory: &directory, variables: &[&variables], included_by: &[] };
        let mut root = layers::assemble(files, &unit, &mut contents, reader)?;
        if root.entries().next().is_none() {
            return Err(Fault::new(format!("{first} is empty"), "add `services:`, with a service below it"));
        }
        let inactive = resolve::resolve(&mut root, &name, &profiles, &variables, reader)?;
        variables.append(&mut contents);
        Ok(Self {
            name,
            directory,
            model: print::model(&root, Some(&PROJECT)),
            environment: variables.into_iter().map(|(name, text)| (name, text.value)).collect(),
            warnings: std::mem::take(&mut reader.warnings),
            inactive_services: inactive.into_iter().collect(),
            files: std::mem::take(&mut reader.files),
            positions: Positions::of(&root),
            binds: bind_sources(&root),
        })
    }

    /// What `docker compose config --format json` prints, which has no line break at its end.
    pub fn to_json(&self) -> String {
        print::json::print(&self.model)
    }

    /// What `docker compose config` prints. It reads back to the same model.
    pub fn to_yaml(&self) -> String {
        print::yaml::print(&self.model)
    }

    /// Where a value of the model, such as `["services", "web", "ports", "0"]`, or else its nearest ancestor, was written.
    pub fn locate(&self, path: &[&str]) -> Option<Location> {
        let mut nearest = &self.positions;
        for key in path {
            let Some((_, below)) = nearest.below.iter().find(|(name, _)| name == key) else { break };
            nearest = below;
        }
        nearest.at.locate(&self.files)
    }

    /// How the source of the bind mount at `target` was written. Any other mount counts as absolute.
    pub fn bind_source(&self, service: &str, target: &str) -> BindSource {
        self.binds.get(&(service.to_owned(), target.to_owned())).cloned().unwrap_or(BindSource::Absolute)
    }
}

#[derive(Clone, Debug)]
struct Positions {
    at: Position,
    below: Vec<(String, Positions)>,
}

impl Positions {
    fn of(node: &Node) -> Self {
        let items = node.items().iter().enumerate().map(|(index, item)| (index.to_string(), Self::of(item)));
        let entries = node.entries().map(|(key, entry)| (key.clone(), Self::of(entry)));
        let adds_nothing = |child: &Self| child.at == node.at && child.below.is_empty();
        Self { at: node.at, below: items.chain(entries).filter(|(_, child)| !adds_nothing(child)).collect() }
    }
}

fn bind_sources(root: &Node) -> BTreeMap<(String, String), BindSource> {
    let mut binds = BTreeMap::new();
    for (name, service) in root.entries_of("services") {
        for mount in service.items_of("volumes").iter().filter(|mount| mount.text_of("type") == Some("bind"))
        {
            let written = mount.get("source").and_then(|source| source.written.as_deref());
            if let Some((target, written)) = mount.text_of("target").zip(written) {
                binds.insert((name.clone(), target.to_owned()), written.clone());
            }
        }
    }
    binds
}
