//! What containers mount from the state folder, and the copying of their data in a move.

mod attachments;
pub mod cargo;
pub mod patches;
mod shipped;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use covey_oci::Store;
use covey_shared::digest::Digest;
use covey_shared::names::ProjectName;
use covey_shared::pods::{Pod, PodKey};
use covey_shared::spec::{AnonymousVolume, File, Shipped};
use parking_lot::Mutex;

pub use self::cargo::Place;
use crate::disk;

/// Where an application finds its lock.
const LOCK: &str = "/run/covey/lock";

#[derive(Clone)]
pub struct Files {
    root: PathBuf,
    store: Store,
    /// Pods of one project share files.
    writing: Arc<Mutex<()>>,
}

impl Files {
    pub fn new(state_dir: &Path, store: Store) -> Self {
        Self { root: state_dir.join("projects"), store, writing: Arc::default() }
    }

    fn folder(&self, project: &ProjectName) -> PathBuf {
        self.root.join(project.as_str())
    }

    /// For reading and writing by the agent, which a link that a container left must not lead astray.
    pub fn shipped_within(&self, project: &ProjectName, path: &str) -> Result<PathBuf> {
        let (top, place) = (place(&self.folder(project), "."), place(&self.folder(project), path));
        let link = place
            .ancestors()
            .skip(1)
            .take_while(|above| above.starts_with(&top))
            .find(|above| above.is_symlink());
        ensure!(link.is_none(), "{path:?} lies behind a link");
        disk::private_folder(&self.folder(project))?;
        Ok(place)
    }

    /// The project's folder, or one for this bundle alone.
    fn folder_of(&self, pod: &Pod, shipped: &Shipped) -> PathBuf {
        match shipped.bundle.filter(|_| pod.release.spec.has_own_files(&pod.service)) {
            Some(bundle) => {
                self.attachments(&pod.release.project).join(format!("{}.files", bundle.digest.hex()))
            }
            None => self.folder(&pod.release.project),
        }
    }

    fn attachments(&self, project: &ProjectName) -> PathBuf {
        self.folder(project).join("mounted")
    }

    fn attachment(&self, project: &ProjectName, file: &File) -> PathBuf {
        self.attachments(project).join(Digest::of_json(file).hex())
    }

    /// A replacement has a lock of its own.
    pub fn lock(&self, project: &ProjectName, pod: &PodKey, hash: Digest) -> PathBuf {
        self.attachments(project).join(format!("{pod}-{}.lock", hash.short()))
    }

    /// The engine's `Binds` for what the gateway provides.
    pub fn binds(&self, pod: &Pod) -> Vec<String> {
        let (project, container) = (&pod.release.project, &pod.service.container);
        let bind =
            |source: PathBuf, target: &str, options: &str| format!("{}:{target}:{options}", source.display());
        let volumes = container.anonymous_volumes.iter();
        let volumes = volumes
            .map(|volume| bind(volume_name(pod, volume).into(), &volume.target, &volume.options.join(",")));
        let shipped = container.shipped.iter();
        let shipped = shipped.map(|shipped| {
            bind(
                place(&self.folder_of(pod, shipped), &shipped.path),
                &shipped.target,
                &shipped.options.join(","),
            )
        });
        let files =
            container.files.iter().map(|file| bind(self.attachment(project, file), &file.target, "ro"));
        let lock = pod.service.lock.then(|| bind(self.lock(project, &pod.key, pod.hash), LOCK, "rw"));
        let patches = (!pod.contents.is_empty()).then(|| bind(self.patches(pod), patches::MOUNT, "ro"));
        volumes.chain(shipped).chain(files).chain(lock).chain(patches).collect()
    }

    /// Puts all that a pod mounts in place, and returns the shipped files that were in conflict. It blocks.
    pub fn install(&self, pod: &Pod) -> Result<Vec<String>> {
        self.install_where(pod, |_| true)
    }

    /// Like `install`, but changes nothing that a running container may have mounted.
    pub fn install_missing(&self, pod: &Pod) -> Result<Vec<String>> {
        self.install_where(pod, |shipped| {
            place(&self.folder_of(pod, shipped), &shipped.path).symlink_metadata().is_err()
        })
    }

    fn install_where(&self, pod: &Pod, is_due: impl Fn(&Shipped) -> bool) -> Result<Vec<String>> {
        let _alone = self.writing.lock();
        self.attach(pod)?;
        let mut conflicts = Vec::new();
        for shipped in pod.service.container.shipped.iter().filter(|shipped| is_due(shipped)) {
            let bundle = shipped.bundle.map(|bundle| bundle.digest);
            conflicts.extend(shipped::install(
                &self.folder_of(pod, shipped),
                &shipped.path,
                bundle,
                &self.store,
            )?);
        }
        Ok(conflicts)
    }
}

fn place(folder: &Path, shipped: &str) -> PathBuf {
    folder.join("files").join(shipped).components().collect()
}

/// The same in every release, so that a replica's data outlives updates.
pub fn volume_name(pod: &Pod, volume: &AnonymousVolume) -> String {
    format!("{}_{}_{}", pod.release.project, pod.key, Digest::of(volume.target.as_bytes()).short())
}

/// An agent that is not root cannot give files away, and its containers then see it as the owner.
fn unless_unprivileged(result: std::io::Result<()>) -> std::io::Result<()> {
    result.or_else(|error| if rustix::process::geteuid().is_root() { Err(error) } else { Ok(()) })
}
