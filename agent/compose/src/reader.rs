//! One reading of a project: the files it opened, what it has spent, and its warnings.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::Options;
use crate::error::{Fault, Position, Result};
use crate::limits::{MAX_FILE_BYTES, MAX_FILES, MAX_PORTS, MAX_REPARSED_BYTES, Weight};
use crate::yaml::{self, Document};

/// The file name that stands for standard input.
pub const STDIN: &str = "-";

pub struct Reader<'a> {
    pub options: &'a Options,
    /// As shown to the user. A [`Position`] holds an index into these.
    pub files: Vec<PathBuf>,
    pub warnings: Vec<String>,
    warned: BTreeSet<String>,
    spent: Weight,
    compose_files: usize,
    ports: usize,
    reparsed: usize,
}

impl<'a> Reader<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            files: Vec::new(),
            warnings: Vec::new(),
            warned: BTreeSet::new(),
            spent: Weight::default(),
            compose_files: 0,
            ports: 0,
            reparsed: 0,
        }
    }

    /// Says each thing once, at the first place where it applies.
    pub fn warn(&mut self, at: Position, message: String) {
        if self.warned.insert(message.clone()) {
            let place = at.locate(&self.files).map(|location| format!("{location}: ")).unwrap_or_default();
            self.warnings.push(place + &message);
        }
    }

    pub fn spend(&mut self, weight: Weight) -> Result<()> {
        self.spent = self.spent.plus(weight);
        self.spent.check()
    }

    pub fn spend_ports(&mut self, count: usize) -> Result<()> {
        self.ports += count;
        if self.ports > MAX_PORTS {
            let message = format!("the project's port ranges hold more than {MAX_PORTS} ports");
            return Err(Fault::new(message, "narrow the ranges, or use `network_mode: host`"));
        }
        Ok(())
    }

    pub fn spend_reparse(&mut self, bytes: usize) -> Result<()> {
        self.reparsed += bytes;
        if self.reparsed > MAX_REPARSED_BYTES {
            let help = r"quote a lone - or a word that ends in :, indent with spaces, put one before #, write \' as '";
            return Err(Fault::new(
                "too many spellings that are not standard YAML for a file of this size",
                help,
            ));
        }
        Ok(())
    }

    pub fn shown<'p>(&self, path: &'p Path) -> &'p Path {
        let inside = path.strip_prefix(&self.options.working_dir).ok();
        inside.filter(|rest| !rest.as_os_str().is_empty()).unwrap_or(path)
    }

    /// Returns the file's bytes and the position of its start.
    pub fn read(&mut self, path: &Path) -> Result<(Vec<u8>, Position)> {
        let shown = self.shown(path);
        let mut bytes = Vec::new();
        let mut fill = |source: &mut dyn Read| source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes);
        let outcome = match path == Path::new(STDIN) {
            true => fill(&mut io::stdin()),
            false => File::open(path).and_then(|mut file| fill(&mut file)),
        };
        if let Err(error) = outcome {
            let message = format!("cannot read {}: {error}", shown.display());
            return Err(Fault::new(message, "check that the path names a file that you may read"));
        }
        if bytes.len() > MAX_FILE_BYTES {
            let message = format!("{} is larger than {} MiB", shown.display(), MAX_FILE_BYTES >> 20);
            return Err(Fault::new(message, "check that it is the right file, or split it"));
        }
        self.files.push(shown.to_owned());
        self.spend(Weight::file(&bytes))?;
        Ok((bytes, Position { file: self.files.len() - 1, line: 1, column: 1 }))
    }

    pub fn read_documents(&mut self, path: &Path) -> Result<Vec<Document>> {
        self.compose_files += 1;
        if self.compose_files > MAX_FILES {
            let message = format!("the project reads more than {MAX_FILES} Compose files");
            return Err(Fault::new(message, "look for files that are included many times over"));
        }
        let (bytes, start) = self.read(path)?;
        yaml::parse(&bytes, start, self)
    }
}
