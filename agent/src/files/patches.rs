//! A service's patchable files. Each path in a container is a link into a folder that it mounts:
//!
//! ```text
//! PATH -> live-LINEAGE/N      live-LINEAGE -> set-HASH      set-HASH/N -> ../content-DIFF_ID/item
//! ```
//!
//! So one rename changes all its paths at once. A container that is replaced for a patch links to its set.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use covey_project::ITEM;
use covey_shared::digest::Digest;
use covey_shared::names::ProjectName;
use covey_shared::pods::Pod;
use covey_shared::spec::Layer;

use super::Files;
use crate::disk;

pub(super) const MOUNT: &str = "/run/covey/patches";

fn content(layer: &Layer) -> String {
    format!("content-{}", layer.diff_id.hex())
}

fn set(pod: &Pod) -> String {
    format!("set-{}", Digest::of_json(&pod.contents).hex())
}

fn live(pod: &Pod) -> String {
    format!("live-{}", pod.lineage().hex())
}

/// A tar of the links that a pod's container needs, if any.
pub fn links(pod: &Pod) -> io::Result<Option<Vec<u8>>> {
    let container = &pod.service.container;
    let (mut tar, to) =
        (tar::Builder::new(Vec::new()), if container.patch_signal.is_some() { live(pod) } else { set(pod) });
    for (number, patchable) in container.patchable.iter().enumerate() {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Symlink);
        header.set_mode(0o777);
        header.set_size(0);
        tar.append_link(
            &mut header,
            patchable.path.trim_start_matches('/'),
            format!("{MOUNT}/{to}/{number}"),
        )?;
    }
    (!container.patchable.is_empty()).then(|| tar.into_inner()).transpose()
}

impl Files {
    pub(super) fn patches(&self, pod: &Pod) -> PathBuf {
        self.folder(&pod.release.project).join("patches").join(pod.key.service.as_str())
    }

    /// After a power cut the paths lead to all of the old files or to all of the new. It blocks.
    pub fn swap(&self, pod: &Pod) -> Result<()> {
        let _alone = self.writing.lock();
        let folder = self.patches(pod);
        disk::private_folder(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        for layer in &pod.contents {
            publish(&folder, &content(layer), |staging| {
                let mut tar = tar::Archive::new(io::BufReader::new(self.store.tar(layer)?));
                tar.set_preserve_ownerships(rustix::process::geteuid().is_root());
                tar.set_preserve_mtime(false);
                Ok(tar.unpack(staging)?)
            })?;
        }
        publish(&folder, &set(pod), |staging| {
            let mut numbered = pod.contents.iter().enumerate();
            Ok(numbered.try_for_each(|(at, layer)| {
                symlink(format!("../{}/{ITEM}", content(layer)), staging.join(at.to_string()))
            })?)
        })?;
        let (link, next) = (folder.join(live(pod)), folder.join("next"));
        if fs::read_link(&link).ok() != Some(set(pod).into()) {
            let _ = fs::remove_file(&next);
            symlink(set(pod), &next).and_then(|()| fs::rename(&next, &link))?;
            File::open(&folder)?.sync_all()?;
        }
        Ok(())
    }

    /// Removes what none of these pods leads to.
    pub(super) fn tidy_patches(&self, project: &ProjectName, pods: &[Pod]) -> Result<()> {
        let mut keep = BTreeSet::new();
        for pod in pods.iter().filter(|pod| !pod.contents.is_empty()) {
            let folder = self.patches(pod);
            // A later swap may have overtaken this.
            let is_current =
                fs::read_link(folder.join(live(pod))).is_ok_and(|link| link == Path::new(&set(pod)));
            let all = list(&folder).into_iter().filter(|_| !is_current);
            keep.extend(all.chain(
                pod.contents.iter().map(content).chain([set(pod), live(pod)]).map(|name| folder.join(name)),
            ));
        }
        for path in list(&self.folder(project).join("patches")).iter().flat_map(|folder| list(folder)) {
            if !keep.contains(&path) {
                remove(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        Ok(())
    }
}

fn list(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// A folder gives up its name first, so that half of it is never taken for the whole.
fn remove(path: &Path) -> io::Result<()> {
    if path.is_symlink() {
        return fs::remove_file(path);
    }
    let doomed = tempfile::tempdir_in(path.parent().unwrap_or(path))?;
    fs::rename(path, doomed.path().join("old"))?;
    File::open(doomed.path())?.sync_all().and_then(|()| doomed.close())
}

/// Makes a folder, which gets its name only once all of it is on disk.
fn publish(folder: &Path, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if folder.join(name).exists() {
        return Ok(());
    }
    let staging = tempfile::tempdir_in(folder)?;
    fill(staging.path()).context("cannot unpack the patch")?;
    fs::set_permissions(staging.path(), Permissions::from_mode(0o755))?;
    rustix::fs::syncfs(File::open(staging.path())?)?;
    fs::rename(staging.path(), folder.join(name))?;
    Ok(File::open(folder)?.sync_all()?)
}
