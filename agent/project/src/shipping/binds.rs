//! Finds what a relative bind holds, from metadata alone.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Component, Path, PathBuf};

use covey_compose::Error;
use covey_shared::units::Bytes;
use walkdir::WalkDir;

use super::Shipment;
use crate::model::Key;

/// Both are for all the binds of a project together.
pub const MOST_ENTRIES: usize = 50_000;
pub const MOST_BYTES: Bytes = Bytes::mib(1024);

/// Stands for `..` in a path on the gateway, which must stay inside the project's folder.
const PARENT: &str = ".covey-parent";

const TOO_MUCH: &str = "bind less, put the files in the image, or keep data in a named volume";
const UNREADABLE: &str = "make it readable, or keep what a container writes in a named volume";

pub struct Survey {
    /// The service that first bound it.
    service: String,
    source: PathBuf,
    /// Sorted by name.
    pub entries: Vec<Entry>,
    /// What to say if packing fails.
    pub failure: Error,
}

pub struct Entry {
    /// From the project's folder on the gateway.
    pub name: PathBuf,
    pub source: PathBuf,
    pub metadata: Metadata,
}

impl Shipment {
    /// Returns the bind's path on the gateway. With `creates`, a missing source becomes a folder there.
    pub fn add_bind(&mut self, key: &Key, source: &Path, creates: bool) -> Result<String, Error> {
        let path = gateway_path(&key.project().directory, source).ok_or_else(|| {
            key.refuse(
                format_args!("binds {source:?}"),
                format_args!("rename it: no colon, and not {PARENT}"),
            )
        })?;
        if self.binds.contains_key(&path) {
            return Ok(path);
        }
        // Like the engine, follow the source itself if it is a link, and nothing below it.
        let entries = match fs::canonicalize(source) {
            Ok(real) => self.survey(key, &real, Path::new(&path))?,
            Err(error) if error.kind() == io::ErrorKind::NotFound && creates => {
                key.note(format_args!("{path:?} is not in the project, so nothing is shipped for it; the gateway's own folder is used"));
                return Ok(path);
            }
            Err(error) => {
                let problem = format_args!("binds {source:?}, which cannot be read: {error}");
                return Err(key.refuse(problem, "create it, or correct the path"));
            }
        };
        let failure = key.refuse(format_args!("binds {source:?}, which cannot be packed"), UNREADABLE);
        let survey = Survey { service: key.subject(), source: source.into(), entries, failure };
        self.binds.insert(path.clone(), survey);
        Ok(path)
    }

    fn survey(&mut self, key: &Key, root: &Path, name: &Path) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::new();
        // Sorting during the walk would read a huge folder to its end before the limit is seen.
        for found in WalkDir::new(root) {
            let found = found.map(walkdir::DirEntry::into_path).map_err(io::Error::from);
            let found = found.and_then(|path| Ok((fs::symlink_metadata(&path)?, path)));
            let (metadata, source) =
                found.map_err(|error| key.refuse(format_args!("cannot be read: {error}"), UNREADABLE))?;
            self.bind_entries += 1;
            self.bind_bytes = self.bind_bytes + Bytes(if metadata.is_file() { metadata.len() } else { 0 });
            if self.bind_entries > MOST_ENTRIES || self.bind_bytes > MOST_BYTES {
                let limits = format_args!("{MOST_ENTRIES} entries or {MOST_BYTES}");
                let problem = format_args!("binds {root:?}, which takes the shipped files past {limits}");
                return Err(key.refuse(problem, TOO_MUCH));
            }
            let name = PathBuf::from_iter(name.iter().chain(source.strip_prefix(root).unwrap_or(&source)));
            if metadata.is_file() || metadata.is_dir() || metadata.is_symlink() {
                entries.push(Entry { name, source, metadata });
            } else if source == root {
                let problem =
                    format_args!("binds {root:?}, a socket, pipe or device, which cannot be shipped");
                return Err(key.refuse(problem, "bind its folder, or its absolute path on the gateway"));
            } else {
                key.note(format_args!("sockets, pipes and devices in {root:?} are not shipped"));
            }
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    pub(super) fn check_binds(&self, root: &Key) -> Result<(), Error> {
        let dotenv = root.project().directory.join(".env");
        let private: BTreeSet<_> = self
            .secret_files
            .iter()
            .chain([&dotenv])
            .filter_map(|path| fs::canonicalize(path).ok())
            .collect();
        let mut links = BTreeSet::new();
        for survey in self.binds.values() {
            for Entry { name, source, metadata } in &survey.entries {
                let name = name.strip_prefix(".").unwrap_or(name);
                if private.contains(source) {
                    let text = format_args!("{name:?} may hold secrets, and is shipped as an ordinary file");
                    root.at("services").at(&survey.service).note(text);
                }
                links.extend(metadata.is_symlink().then_some(name));
            }
        }
        // One bundle would make a link where another makes a folder.
        for (path, survey) in &self.binds {
            if let Some(link) = Path::new(path).ancestors().find(|above| links.contains(above)) {
                let problem = format_args!("binds {:?} through the link {link:?}", survey.source);
                let help = "another bind ships that link as a link; bind the path that it points to";
                return Err(root.at("services").at(&survey.service).at("volumes").refuse(problem, help));
            }
        }
        Ok(())
    }
}

/// `None` if a bind could not spell the path, or it could be taken for another.
fn gateway_path(directory: &Path, source: &Path) -> Option<String> {
    let mut tidy = PathBuf::new();
    for component in source.components() {
        if component == Component::ParentDir {
            tidy.pop();
        } else {
            tidy.push(component);
        }
    }
    let (up, below) = directory
        .ancestors()
        .enumerate()
        .find_map(|(up, above)| Some((up, tidy.strip_prefix(above).ok()?)))?;
    let below = below.to_str().filter(|text| !text.contains(':') && !below.starts_with(PARENT))?;
    let parts = std::iter::repeat_n(PARENT, up).chain([below]).filter(|part| !part.is_empty());
    let path = Vec::from_iter(parts).join("/");
    Some(if path.is_empty() { ".".into() } else { path })
}
