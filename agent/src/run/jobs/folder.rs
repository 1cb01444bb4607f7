//! A file for each job, so that a change to one rewrites nothing else, and a mark for each run under way.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use covey_shared::jobs::{Entry, JobKey};
use covey_shared::names::ContainerId;
use covey_shared::trust::PublicKey;

use crate::disk;

const MARK: &str = "run";

#[derive(Clone)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn of(state_dir: &Path, site: PublicKey) -> Self {
        Self(state_dir.join("jobs").join(site.to_string()))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// A file that cannot be read is left alone. The job's other keeper has it too.
    pub fn load(&self) -> Vec<Entry> {
        let paths = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path());
        let entry = |path: PathBuf| match path.file_name()?.to_str()? {
            // A power cut ended its writing.
            name if name.starts_with(".tmp") => fs::remove_file(&path).ok().and(None),
            _ if path.extension().is_some() => None,
            _ => super::warn(disk::load(&path)).flatten(),
        };
        paths.filter_map(entry).collect()
    }

    pub(super) fn save(&self, entry: &Entry) -> Result<()> {
        disk::save(&self.0.join(entry.job.key().to_string()), entry)
    }

    pub(super) fn forget(&self, key: JobKey) {
        let _ = fs::remove_file(self.0.join(key.to_string()));
    }

    fn mark_of(&self, container: &ContainerId) -> PathBuf {
        self.0.join(container.as_str()).with_extension(MARK)
    }

    /// Says that a container has had all its input, and has been running for `ran`. It need not outlast a power
    /// cut, since the run does not.
    pub(super) fn mark(&self, container: &ContainerId, ran: Duration) -> Result<()> {
        let (path, start) = (self.mark_of(container), uptime().saturating_sub(ran));
        fs::write(&path, format!("{} {}", start.as_millis(), boot()))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// For how long a container has been running, if it was marked since this boot.
    pub(super) fn marked(&self, container: &ContainerId) -> Option<Duration> {
        let text = fs::read_to_string(self.mark_of(container)).ok()?;
        let (start, _) = text.split_once(' ').filter(|(_, then)| *then == boot())?;
        uptime().checked_sub(Duration::from_millis(start.parse().ok()?))
    }

    pub(super) fn unmark(&self, container: &ContainerId) {
        let _ = fs::remove_file(self.mark_of(container));
    }
}

fn boot() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

fn uptime() -> Duration {
    let seconds = || fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok();
    seconds().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or_default()
}
