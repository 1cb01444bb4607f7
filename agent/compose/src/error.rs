//! What went wrong, where, and what to do about it.

use std::fmt;
use std::path::PathBuf;

/// A place in a file. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// Relative to the caller's working directory if the file is inside it.
    pub file: PathBuf,
    pub line: usize,
    pub column: usize,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file.display(), self.line, self.column)
    }
}

/// Why a project cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub message: String,
    pub location: Option<Location>,
    pub help: Option<String>,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(location) = &self.location {
            write!(f, "\n  {location}")?;
        }
        if let Some(help) = &self.help {
            write!(f, "\n  help: {help}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

/// An [`Error`] on its way up the tree, gathering the keys that lead to it.
#[derive(Debug)]
pub(crate) struct Fault {
    message: String,
    help: String,
    position: Option<Position>,
    /// Innermost first.
    keys: Vec<String>,
}

impl Fault {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into(), position: None, keys: Vec::new() }
    }

    pub fn exclusive(first: &str, second: &str) -> Self {
        Self::new(format!("`{first}` and `{second}` cannot be set together"), "remove one of them")
    }

    /// The first position given is the most exact, so it stays.
    pub fn at(mut self, position: Position) -> Self {
        self.position.get_or_insert(position);
        self
    }

    pub fn within(mut self, key: impl ToString) -> Self {
        self.keys.push(key.to_string());
        self
    }

    /// Replaces the remedy if `word` looks like a slip for one of `known`.
    pub fn suggest(mut self, word: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let word = word.to_lowercase();
        let tolerance = (word.len() / 3).clamp(1, 3);
        let nearest = known
            .into_iter()
            .filter(|name| name.as_ref().len().abs_diff(word.len()) <= tolerance && word.len() <= 64)
            .map(|name| (strsim::osa_distance(&word, &name.as_ref().to_lowercase()), name))
            .min_by_key(|(distance, _)| *distance);
        if let Some((_, name)) = nearest.filter(|(distance, _)| *distance <= tolerance) {
            self.help = format!("did you mean {:?}?", name.as_ref());
        }
        self
    }

    pub fn into_error(mut self, files: &[PathBuf]) -> Error {
        self.keys.reverse();
        if !self.keys.is_empty() {
            self.message = format!("{}: {}", self.keys.join("."), self.message);
        }
        let location = self.position.and_then(|position| position.locate(files));
        Error { message: self.message, location, help: Some(self.help) }
    }
}

/// A [`Location`] that is cheap enough for every value to carry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub file: usize,
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub fn locate(self, files: &[PathBuf]) -> Option<Location> {
        let file = files.get(self.file).filter(|_| self.line > 0)?.clone();
        Some(Location { file, line: self.line, column: self.column })
    }
}
