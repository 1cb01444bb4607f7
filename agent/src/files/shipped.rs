//! Unpacks a relative bind over what is there, by a three-way comparison with what was shipped last.
//!
//! Containers write in this folder, so every path is resolved inside it and no link can lead out.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, fchown, lchown};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use cap_std::fs::Dir;
use covey_oci::Store;
use covey_shared::digest::{Digest, Hasher};
use flate2::read::GzDecoder;
use serde::{Deserialize, Serialize};
use tar::EntryType;

use super::unless_unprivileged;
use crate::disk;

/// A container has put a file, or a link that leads out, where a folder was.
const IN_THE_WAY: [io::ErrorKind; 3] =
    [io::ErrorKind::PermissionDenied, io::ErrorKind::NotADirectory, io::ErrorKind::AlreadyExists];

/// What the releases have put there.
#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    bundles: BTreeMap<String, Option<Digest>>,
    /// By path, as bytes in base64, since a file's name need not be text.
    entries: BTreeMap<Name, Entry>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Name(#[serde(with = "covey_shared::trust::raw")] Vec<u8>);

impl Name {
    fn path(&self) -> &Path {
        Path::new(std::ffi::OsStr::from_bytes(&self.0))
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Entry {
    content: Content,
    mode: u32,
    owner: (u32, u32),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Content {
    Folder,
    File(Digest),
    Link(Digest),
    /// Only ever found, never shipped.
    Other,
}

/// Returns the files that both the release and a container have changed. They are left as they are.
pub fn install(project: &Path, path: &str, bundle: Option<Digest>, store: &Store) -> Result<Vec<String>> {
    let (manifest_path, files) = (project.join("shipped"), project.join("files"));
    let mut manifest: Manifest = disk::load(&manifest_path)?.unwrap_or_default();
    disk::private_folder(project)?;
    fs::create_dir_all(&files)?;
    let root = Dir::open_ambient_dir(&files, cap_std::ambient_authority())?;
    if found(&root, Path::new(path))?.is_none() {
        // Somebody has cleared it out, so it starts afresh.
        manifest.entries.retain(|name, _| !name.path().starts_with(Path::new(".").join(path)));
    } else if manifest.bundles.get(path) == Some(&bundle) {
        return Ok(Vec::new());
    }

    let staging = project.join("staging");
    let _ = fs::remove_dir_all(&staging);
    fs::create_dir(&staging)?;
    let entries = match bundle {
        Some(bundle) => stage(&store.path(&bundle).context("its shipped files are missing")?, &staging)?,
        None => Vec::new(),
    };
    let staged = Dir::open_ambient_dir(&staging, cap_std::ambient_authority())?;
    // After a power cut, a file that was renamed but not written would pass for a container's work.
    rustix::fs::syncfs(File::open(&staging)?)?;

    remove_dropped(&root, &mut manifest, path, &entries);
    let mut conflicts = Vec::new();
    for (number, (name, entry)) in entries.into_iter().enumerate() {
        let before = manifest.entries.insert(name.clone(), entry);
        if before == Some(entry) {
            continue;
        }
        let placed = match place(&root, name.path(), entry, before, (&staged, number)) {
            Err(error) if IN_THE_WAY.contains(&error.kind()) => false,
            placed => placed.with_context(|| format!("cannot write {:?}", name.path()))?,
        };
        if !placed {
            conflicts.push(name.path().strip_prefix(".").unwrap_or(name.path()).display().to_string());
        }
    }
    if found(&root, Path::new(path))?.is_none() {
        root.create_dir_all(path)?;
    }
    fs::remove_dir_all(&staging)?;
    rustix::fs::syncfs(File::open(project)?)?;
    manifest.bundles.insert(path.into(), bundle);
    disk::save(&manifest_path, &manifest)?;
    Ok(conflicts)
}

/// Unpacks each file and link under its number.
fn stage(bundle: &Path, staging: &Path) -> Result<Vec<(Name, Entry)>> {
    let mut entries = Vec::new();
    for item in tar::Archive::new(GzDecoder::new(File::open(bundle)?)).entries()? {
        let mut item = item?;
        let (header, to) = (item.header().clone(), staging.join(entries.len().to_string()));
        let (mode, owner) = (header.mode()?, (u32::try_from(header.uid()?)?, u32::try_from(header.gid()?)?));
        let content = match header.entry_type() {
            EntryType::Directory => Content::Folder,
            EntryType::Symlink => {
                let target = item.link_name()?.context("a link has no target")?;
                std::os::unix::fs::symlink(&target, &to)?;
                unless_unprivileged(lchown(&to, Some(owner.0), Some(owner.1)))?;
                Content::Link(Digest::of(target.as_os_str().as_bytes()))
            }
            _ => {
                io::copy(&mut item, &mut File::create(&to)?)?;
                let content = Content::File(digest(File::open(&to)?)?);
                set_access(&File::open(&to)?, mode, owner)?;
                content
            }
        };
        let path = item.path()?;
        let parts = path.components().filter(|part| *part != Component::CurDir);
        let path: PathBuf = [Component::CurDir].into_iter().chain(parts).collect();
        entries.push((Name(path.as_os_str().as_bytes().into()), Entry { content, mode, owner }));
    }
    Ok(entries)
}

/// Removes what the bundle no longer has, unless a container has changed it or put something in it.
fn remove_dropped(root: &Dir, manifest: &mut Manifest, path: &str, entries: &[(Name, Entry)]) {
    let kinds: BTreeMap<_, _> =
        entries.iter().map(|(name, entry)| (name, entry.content == Content::Folder)).collect();
    let top = Path::new(".").join(path);
    let is_dropped = |name: &Name, entry: &mut Entry| {
        name.path().starts_with(&top) && kinds.get(name) != Some(&(entry.content == Content::Folder))
    };
    let dropped: Vec<_> = manifest.entries.extract_if(.., is_dropped).collect();
    for (name, entry) in dropped.iter().rev() {
        let _ = match found(root, name.path()) {
            Ok(Some(Content::Folder)) => root.remove_dir(name.path()),
            Ok(Some(content)) if content == entry.content => root.remove_file(name.path()),
            _ => Ok(()),
        };
    }
}

/// False if what a container did stands in the way.
fn place(
    root: &Dir,
    path: &Path,
    entry: Entry,
    before: Option<Entry>,
    staged: (&Dir, usize),
) -> io::Result<bool> {
    let now = found(root, path)?;
    if entry.content == Content::Folder {
        root.create_dir_all(path)?;
        // One that a container made, or that came with a move, keeps its owner.
        if now.is_none() || before.is_some() || path == Path::new(".") {
            set_access(&root.open(path)?.into_std(), entry.mode, entry.owner)?;
        }
        return Ok(true);
    }
    // A file that used to be missing was mounted as an empty folder.
    let is_vacant = now.is_none() || (now == Some(Content::Folder) && root.remove_dir(path).is_ok());
    if !is_vacant && now != before.map(|before| before.content) {
        return Ok(now == Some(entry.content));
    }
    root.create_dir_all(path.parent().unwrap_or(path))?;
    staged.0.rename(staged.1.to_string(), root, path).map(|()| true)
}

fn found(root: &Dir, path: &Path) -> io::Result<Option<Content>> {
    let kind = match root.symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        metadata => metadata?.file_type(),
    };
    Ok(Some(match kind {
        _ if kind.is_dir() => Content::Folder,
        _ if kind.is_symlink() => {
            Content::Link(Digest::of(root.read_link_contents(path)?.as_os_str().as_bytes()))
        }
        _ if kind.is_file() => Content::File(digest(root.open(path)?.into_std())?),
        _ => Content::Other,
    }))
}

fn digest(mut file: File) -> io::Result<Digest> {
    let mut hasher = Hasher::default();
    io::copy(&mut file, &mut hasher).map(|_| hasher.finish())
}

fn set_access(file: &File, mode: u32, (uid, gid): (u32, u32)) -> io::Result<()> {
    unless_unprivileged(fchown(file, Some(uid), Some(gid)))?;
    file.set_permissions(Permissions::from_mode(mode))
}

#[cfg(test)]
mod tests {
    use flate2::write::GzEncoder;

    use super::*;

    struct Project(tempfile::TempDir);

    impl Project {
        /// Ships the folder `conf` with these files.
        fn ship(&self, files: &[(&str, &str)]) -> Vec<String> {
            let source = tempfile::tempdir().unwrap();
            for (name, text) in files {
                fs::create_dir_all(source.path().join(name).parent().unwrap()).unwrap();
                fs::write(source.path().join(name), text).unwrap();
            }
            let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
            tar.append_dir_all("conf", source.path()).unwrap();
            let store = Store::open(self.0.path().join("blobs")).unwrap();
            let bundle = store.insert(&tar.into_inner().unwrap().finish().unwrap()[..]).unwrap();
            install(&self.0.path().join("project"), "conf", Some(bundle.digest), &store).unwrap()
        }

        fn path(&self, name: &str) -> PathBuf {
            self.0.path().join("project/files/conf").join(name)
        }

        fn read(&self, name: &str) -> Option<String> {
            fs::read_to_string(self.path(name)).ok()
        }
    }

    #[test]
    fn an_update_changes_adds_and_removes_only_what_no_container_wrote() {
        let project = Project(tempfile::tempdir().unwrap());
        let first = [
            ("edited", "1"),
            ("dropped", "1"),
            ("written", "1"),
            ("both", "1"),
            ("dropped but written", "1"),
        ];
        assert!(project.ship(&first).is_empty());
        for name in ["written", "both", "dropped but written", "own"] {
            fs::write(project.path(name), "container").unwrap();
        }
        assert_eq!(
            project.ship(&[("edited", "2"), ("written", "1"), ("both", "2"), ("née/new", "2")]),
            ["conf/both"]
        );
        for name in ["written", "both", "dropped but written", "own"] {
            assert_eq!(project.read(name).as_deref(), Some("container"), "{name}");
        }
        assert_eq!(
            [project.read("edited"), project.read("née/new"), project.read("dropped")],
            [Some("2".into()), Some("2".into()), None]
        );
    }

    #[test]
    fn a_link_that_a_container_left_does_not_lead_out_of_the_project() {
        let (project, outside) = (Project(tempfile::tempdir().unwrap()), tempfile::tempdir().unwrap());
        project.ship(&[("sub/file", "1")]);
        fs::remove_dir_all(project.path("sub")).unwrap();
        std::os::unix::fs::symlink(outside.path(), project.path("sub")).unwrap();
        assert_eq!(project.ship(&[("sub/file", "2")]), ["conf/sub/file"]);
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_file_can_become_a_folder_and_back() {
        let project = Project(tempfile::tempdir().unwrap());
        for name in ["x", "x/y", "x"] {
            assert!(project.ship(&[(name, name)]).is_empty());
            assert_eq!(project.read(name).as_deref(), Some(name));
        }
    }
}
