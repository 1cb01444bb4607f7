//! Configs, secrets and locks: single files in a folder that only the agent's user can enter.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, fchown};

use anyhow::{Context, Result};
use covey_shared::names::ProjectName;
use covey_shared::pods::Pod;
use covey_shared::spec::Content;

use super::{Files, unless_unprivileged};
use crate::disk;

impl Files {
    pub(super) fn attach(&self, pod: &Pod) -> Result<()> {
        let project = &pod.release.project;
        for file in &pod.service.container.files {
            let path = self.attachment(project, file);
            if path.is_file() {
                continue;
            }
            let bytes = match &file.content {
                Content::Config(blob) => self.store.path(&blob.digest).map(fs::read).transpose()?,
                Content::Secret(print) => {
                    pod.vault.as_ref().and_then(|vault| Some(vault.secrets.get(print)?.0.clone()))
                }
            };
            // The engine makes a folder of a source that it misses.
            let _ = fs::remove_dir(&path);
            disk::replace(
                &path,
                &bytes.with_context(|| format!("the content of {} is missing", file.target))?,
                |written| {
                    unless_unprivileged(fchown(written, Some(file.uid), Some(file.gid)))?;
                    written.set_permissions(Permissions::from_mode(file.mode))
                },
            )?;
        }
        let lock = self.lock(project, &pod.key, pod.hash);
        if pod.service.lock && !lock.is_file() {
            disk::replace(&lock, &[], |written| written.set_permissions(Permissions::from_mode(0o666)))?;
        }
        Ok(())
    }

    /// Removes those that none of these pods mounts. It blocks.
    pub fn tidy(&self, project: &ProjectName, pods: &[Pod]) -> Result<()> {
        let _alone = self.writing.lock();
        self.tidy_patches(project, pods)?;
        let files = pods
            .iter()
            .flat_map(|pod| &pod.service.container.files)
            .map(|file| self.attachment(project, file));
        let folders = pods
            .iter()
            .flat_map(|pod| pod.service.container.shipped.iter().map(|shipped| self.folder_of(pod, shipped)));
        let keep: BTreeSet<_> = files
            .chain(folders)
            .chain(pods.iter().map(|pod| self.lock(project, &pod.key, pod.hash)))
            .collect();
        for entry in fs::read_dir(self.attachments(project)).into_iter().flatten() {
            let path = entry?.path();
            if !keep.contains(&path) {
                let removed = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
                removed.with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        Ok(())
    }
}
