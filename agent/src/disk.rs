//! Files that must survive a power cut whole: a line with the format and a checksum, then JSON.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use covey_shared::digest::Digest;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

const FORMAT: u32 = 1;

/// Only its owner can enter it.
pub fn private_folder(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot create {}", path.display()))
}

pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string(value)?;
    let text = format!("covey {FORMAT} {}\n{json}\n", Digest::of(json.as_bytes()));
    replace(path, text.as_bytes(), |_| Ok(()))
}

/// Writes a file that only its owner can read, unless `adjust` says otherwise.
pub fn replace(path: &Path, bytes: &[u8], adjust: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
    let folder = path.parent().context("a file needs a folder")?;
    private_folder(folder)?;
    let write = || -> io::Result<()> {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        adjust(file.as_file())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A file that a user asked for. It appears only once it is whole, and with the usual permissions.
pub fn write_whole(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let cannot = || format!("cannot write {}", path.display());
    ensure!(
        fs::metadata(path).map_or(true, |existing| existing.is_file()),
        "{}: it is not a regular file",
        cannot()
    );
    let folder = std::path::absolute(path)
        .ok()
        .and_then(|path| Some(path.parent()?.to_owned()))
        .with_context(cannot)?;
    let file = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .with_context(cannot)?;
    write(file.as_file())?;
    file.as_file().sync_all().and_then(|()| Ok(file.persist(path)?)).map(drop).with_context(cannot)
}

/// `None` if there is no such file.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes,
    };
    bytes
        .map_err(Into::into)
        .and_then(|bytes| parse(&bytes))
        .with_context(|| format!("cannot read {}", path.display()))
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<Option<T>> {
    let text = String::from_utf8_lossy(bytes);
    let (head, json) = text.split_once('\n').unwrap_or_default();
    let ["covey", format, checksum] = head.split_whitespace().collect::<Vec<_>>()[..] else {
        bail!("it is damaged, or not covey's");
    };
    ensure!(
        format.parse() == Ok(FORMAT),
        "it has format {format}, and this covey reads {FORMAT}; upgrade covey"
    );
    ensure!(
        checksum.parse() == Ok(Digest::of(json.trim_end().as_bytes())),
        "it is damaged: its checksum is wrong"
    );
    Ok(Some(serde_json::from_str(json)?))
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn what_was_saved_comes_back_and_is_private() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/state");
        assert_eq!(load::<Vec<u8>>(&path).unwrap(), None);
        save(&path, &[1, 2]).unwrap();
        assert_eq!(load(&path).unwrap(), Some([1, 2]));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0);
    }

    #[test]
    fn damage_and_a_later_format_are_named() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        save(&path, &[1, 2]).unwrap();
        let whole = fs::read_to_string(&path).unwrap();
        let cases = [
            (whole.replace("[1,", "[7,"), "checksum"),
            (whole.replace("covey 1", "covey 2"), "upgrade"),
            (String::new(), "damaged"),
        ];
        for (text, cause) in cases {
            fs::write(&path, text).unwrap();
            let error = format!("{:#}", load::<Vec<u8>>(&path).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
