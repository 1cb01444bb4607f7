//! A service's data on its way to a new home, as a tar stream.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use covey_shared::pods::Pod;
use covey_shared::spec::{Access, Storage};
use serde::{Deserialize, Serialize};

use super::volume_name;

const TOP: &str = "data";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Place {
    Volume(String),
    Shipped(String),
}

/// Where these pods keep data, apart from the gateway's own paths.
pub fn places(pods: &[Pod]) -> BTreeSet<Place> {
    let named = pods.iter().flat_map(|pod| &pod.service.storage).filter_map(|stored| match stored {
        (Storage::Volume(name), _) => Some(Place::Volume(name.clone())),
        (Storage::Shipped(path), Access::Write) => Some(Place::Shipped(path.clone())),
        _ => None,
    });
    let anonymous = pods.iter().flat_map(|pod| {
        pod.service.container.anonymous_volumes.iter().map(|volume| Place::Volume(volume_name(pod, volume)))
    });
    let all: BTreeSet<_> = named.chain(anonymous).collect();
    let is_inside = |place: &Place, other: &Place| match (place, other) {
        (Place::Shipped(inner), Place::Shipped(outer)) => {
            inner != outer && (outer == "." || Path::new(inner).starts_with(outer))
        }
        _ => false,
    };
    all.iter().filter(|place| !all.iter().any(|other| is_inside(place, other))).cloned().collect()
}

/// It blocks. What was never created gives an empty archive.
pub fn pack(source: Option<&Path>, out: impl Write) -> Result<()> {
    let mut tar = tar::Builder::new(io::BufWriter::with_capacity(64 << 10, out));
    tar.follow_symlinks(false);
    if let Some(source) = source.filter(|source| source.symlink_metadata().is_ok()) {
        for entry in walkdir::WalkDir::new(source).follow_root_links(false) {
            let entry = entry?;
            let (kind, path) = (entry.file_type(), entry.path());
            if kind.is_file() || kind.is_dir() || kind.is_symlink() {
                let name: PathBuf = Path::new(TOP).join(path.strip_prefix(source)?).components().collect();
                tar.append_path_with_name(path, name)
                    .with_context(|| format!("cannot read {}", path.display()))?;
            }
        }
    }
    Ok(tar.into_inner()?.flush()?)
}

/// It blocks. `archive` must fail if it is cut short. Nothing changes until all is on disk, and whatever
/// `target` held is kept beside it.
pub fn unpack(mut archive: impl Read, target: &Path, number: u64) -> Result<()> {
    let beside = |suffix: String| target.with_added_extension(suffix);
    let (incoming, aside) = (beside("incoming".into()), beside(format!("before-move-{number}")));
    let _ = fs::remove_dir_all(&incoming);
    fs::create_dir_all(&incoming)?;
    let mut tar = tar::Archive::new(&mut archive);
    tar.set_preserve_permissions(true);
    tar.set_preserve_ownerships(rustix::process::geteuid().is_root());
    tar.unpack(&incoming)?;
    io::copy(&mut archive, &mut io::sink())?;

    let (copy, folder) = (incoming.join(TOP), File::open(&incoming)?);
    if copy.symlink_metadata().is_ok() {
        rustix::fs::syncfs(&folder)?;
        if target.symlink_metadata().is_ok() && fs::remove_dir(target).is_err() {
            // With that name taken, the target is what an earlier attempt copied.
            fs::rename(target, if aside.exists() { incoming.join("earlier") } else { aside })?;
        }
        fs::rename(copy, target)?;
    }
    fs::remove_dir_all(&incoming)?;
    Ok(rustix::fs::syncfs(&folder)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    struct Cut;

    impl Read for Cut {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }

    #[test]
    fn data_arrives_whole_or_not_at_all_and_what_was_there_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let [source, target] = ["source", "target"].map(|name| folder.path().join(name));
        for (path, text) in [(&source, "new"), (&target, "old")] {
            fs::create_dir(path).unwrap();
            fs::write(path.join("file"), text).unwrap();
        }
        fs::set_permissions(&source, fs::Permissions::from_mode(0o750)).unwrap();
        std::os::unix::fs::symlink("/nowhere", source.join("link")).unwrap();
        let _socket = std::os::unix::net::UnixListener::bind(source.join("socket")).unwrap();
        let mut archive = Vec::new();
        pack(Some(&source), &mut archive).unwrap();

        assert!(unpack(archive.as_slice().chain(Cut), &target, 3).is_err());
        assert_eq!(fs::read_to_string(target.join("file")).unwrap(), "old");
        for _ in 0..2 {
            unpack(archive.as_slice(), &target, 3).unwrap();
        }
        assert_eq!(fs::read_to_string(target.join("file")).unwrap(), "new");
        assert_eq!(fs::read_link(target.join("link")).unwrap(), Path::new("/nowhere"));
        assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o750);
        assert_eq!(fs::read_to_string(folder.path().join("target.before-move-3/file")).unwrap(), "old");
    }
}
