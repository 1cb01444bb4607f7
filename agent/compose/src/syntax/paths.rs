//! Paths, which Compose joins and tidies as text, without asking the file system.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::BindSource;
use crate::error::{Fault, Result};
use crate::keys::{PROJECT, Place};
use crate::reader::Reader;
use crate::tree::Node;

pub fn clean(path: &str) -> String {
    let rooted = path.starts_with('/');
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            ".." if rooted => {}
            _ => parts.push(part),
        }
    }
    match (rooted, parts.join("/")) {
        (true, joined) => format!("/{joined}"),
        (false, joined) if joined.is_empty() => ".".into(),
        (false, joined) => joined,
    }
}

pub fn absolute(directory: &Path, path: impl AsRef<Path>) -> PathBuf {
    let joined = directory.join(path);
    joined.to_str().map(|text| clean(text).into()).unwrap_or(joined)
}

pub fn folder_of(file: &Path) -> PathBuf {
    file.parent().unwrap_or(file).to_owned()
}

fn is_remote(path: &str) -> bool {
    path.contains("://") || path.starts_with("git@") || path.starts_with("github.com/")
}

/// The Compose file that `-f`, `include` or `extends` names.
pub fn compose_file(directory: &Path, path: &Path) -> Result<PathBuf> {
    let file = absolute(directory, path);
    if path.to_str().is_some_and(is_remote) && !file.exists() {
        let message = format!("{} is a remote Compose file, which covey does not fetch", path.display());
        return Err(Fault::new(message, "download it, and name the copy"));
    }
    Ok(file)
}

/// Makes every path in `project` absolute.
pub fn resolve(project: &mut Node, directory: &Path, reader: &mut Reader) -> Result<()> {
    PROJECT.walk(project, &mut |shape, node| {
        let Some(place) = shape.place else { return Ok(()) };
        let path = match place {
            Place::Mount if node.text_of("type") == Some("bind") => {
                let missing = || Fault::new("a bind mount has no source", "add `source:` with a path");
                Some(node.get_mut("source").ok_or_else(missing)?)
            }
            Place::Volume if node.text_of("driver") == Some("local") => node
                .get_mut("driver_opts")
                .filter(|options| options.text_of("o") == Some("bind"))
                .and_then(|options| options.get_mut("device")),
            _ => Some(node),
        };
        path.into_iter().for_each(|path| resolve_one(path, place, directory, reader));
        Ok(())
    })
}

fn resolve_one(node: &mut Node, place: Place, directory: &Path, reader: &mut Reader) {
    let Some(path) = node.text() else { return };
    let stays = match place {
        Place::Local | Place::Watched => path.is_empty() || path.contains("://"),
        Place::BuildContext => path.is_empty() || is_remote(path) || path.starts_with("service:"),
        Place::Engine | Place::Mount | Place::Volume => is_windows_absolute(path),
    };
    if !stays && !path.starts_with('/') {
        let (written, resolved) = match (path.strip_prefix('~'), reader.options.environment.get("HOME")) {
            (None, _) => (BindSource::Relative, absolute(directory, path)),
            (Some(rest), Some(home)) if !home.is_empty() => {
                (BindSource::Home, absolute(directory, format!("{home}/{rest}")))
            }
            (Some(_), _) => {
                reader.warn(node.at, "HOME is not set, so ~ is read as a folder of the project".into());
                (BindSource::Home, absolute(directory, path))
            }
        };
        (node.value, node.written) = (resolved.to_string_lossy().as_ref().into(), Some(Rc::new(written)));
    }
    if let (Place::Watched, Some(path)) = (place, node.text().and_then(through_first_link)) {
        node.value = path.to_string_lossy().trim_end_matches('/').into();
    }
}

fn through_first_link(path: &str) -> Option<PathBuf> {
    let path = Path::new(path);
    let link = path.ancestors().filter(|ancestor| ancestor.is_symlink()).last()?;
    Some(link.canonicalize().ok()?.join(path.strip_prefix(link).ok()?))
}

fn is_windows_absolute(path: &str) -> bool {
    matches!(path.as_bytes(), [_, b':', b'\\' | b'/', ..] | [b'\\', b'\\' | b'/', ..])
}
