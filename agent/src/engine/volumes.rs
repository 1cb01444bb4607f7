//! A project's volumes. Nothing here removes one.

use std::path::PathBuf;

use anyhow::{Context, Result};
use bollard::models::VolumeCreateRequest;
use covey_shared::pods::Pod;
use covey_shared::spec::Resource;
use serde_json::json;

use super::{Engine, found, parsed, plain};

impl Engine {
    pub async fn ensure_volume(&self, name: &str, pod: &Pod) -> Result<()> {
        if found(self.docker.inspect_volume(name).await)?.is_some() {
            return Ok(());
        }
        let mut body = match pod.release.spec.volumes.get(name) {
            Some(Resource::External) => anyhow::bail!("the external volume {name} is missing"),
            Some(Resource::Create(body)) => body.clone(),
            None => json!({"Name": name}),
        };
        self.label(&mut body, &pod.release.project);
        let created = self.docker.create_volume(parsed::<VolumeCreateRequest>(&body)?).await;
        created.map(drop).map_err(plain).with_context(|| format!("cannot create volume {name}"))
    }

    /// Where its data is. `None` if there is no such volume, or its driver keeps the data elsewhere.
    pub async fn volume_folder(&self, name: &str) -> Result<Option<PathBuf>> {
        let volume = found(self.docker.inspect_volume(name).await)?;
        let Some(volume) = volume.filter(|volume| volume.driver == "local" && volume.options.is_empty())
        else {
            return Ok(None);
        };
        let folder = PathBuf::from(volume.mountpoint);
        // A folder that cannot be seen must not pass for an empty one.
        let above = folder.parent().unwrap_or(&folder).read_dir();
        above.with_context(|| format!("cannot open volume {name} at {}", folder.display()))?;
        Ok(Some(folder))
    }
}
