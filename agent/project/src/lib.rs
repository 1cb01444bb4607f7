//! Turns a Compose model into the spec of a release.
//!
//! [`draft`] does all that needs no image, so that a bad file is refused before anything is downloaded or
//! built. [`Draft::finish`] adds what the images declare.

mod body;
mod conflicts;
mod declared;
mod finish;
mod model;
mod service;
mod shipping;
mod templates;

use std::collections::BTreeMap;
use std::fmt;

use covey_compose::{Error, Project};
use covey_shared::digest::Digest;
use covey_shared::names::{ProjectName, ServiceName};
use covey_shared::spec::{Blob, Spec};
use serde_json::Value;
use tempfile::TempPath;

pub use shipping::{ITEM, pack_patch};

use model::Model;
use service::Outline;
use shipping::Shipment;

/// A project that covey can run, still without its images.
pub struct Draft {
    pub name: ProjectName,
    /// Each harmless skip or caveat, once.
    pub notes: Vec<String>,
    pub images: BTreeMap<ServiceName, ImageRequest>,
    /// All but the services.
    spec: Spec,
    services: BTreeMap<ServiceName, Outline>,
    /// Those of the services that are job templates.
    sketches: BTreeMap<ServiceName, templates::Sketch>,
    blobs: Vec<(Blob, TempPath)>,
}

/// The image that a service asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageRequest {
    /// The `image` key, or Compose's default name for a build.
    pub name: String,
    pub platform: Option<String>,
    pub pull_policy: Option<String>,
    /// The model's `build` section. Whoever builds it answers for its keys.
    pub build: Option<Value>,
}

/// A spec, with everything that it names and only the operator has.
pub struct Packed {
    pub spec: Spec,
    /// Bundles and configs, each once.
    pub blobs: Vec<(Blob, TempPath)>,
    /// Keyed by fingerprint.
    pub secrets: BTreeMap<Digest, Vec<u8>>,
}

/// Checks every key of a project, and packs the files that travel with it.
pub fn draft(project: &Project, each: bool) -> Result<Draft, Error> {
    let model = Model::new(project);
    let root = model.root();
    root.at("name").take();
    let name = root.at("name").name(&project.name)?;
    root.at("x-covey").forbid("is not a key of the project", "put it in a service")?;
    service::ports::limit_exposed(&root.at("services"))?;

    let mut shipment = Shipment::default();
    let (mut services, mut sketches) = (BTreeMap::new(), BTreeMap::new());
    for (name, key) in root.at("services").entries() {
        let name = key.name(name)?;
        let mut outline = Outline::read(&name, &key, each, &mut shipment)?;
        sketches.extend(templates::read(&key, &mut outline)?.map(|sketch| (name.clone(), sketch)));
        services.insert(name, outline);
    }
    if services.is_empty() {
        return Err(root.at("services").refuse("is empty", "add a service, or switch on a profile"));
    }
    templates::check(&root.at("services"), &services, &sketches)?;
    service::connect(&root.at("services"), &mut services)?;
    conflicts::check(&root.at("services"), &services)?;
    let (networks, volumes) = (declared::networks(&root)?, declared::volumes(&root)?);
    declared::skip_unused_files(&root);
    model.refuse_unread()?;

    let (bundles, blobs) = shipment.pack(&root)?;
    for shipped in services.values_mut().flat_map(|outline| &mut outline.service.container.shipped) {
        shipped.bundle = bundles.get(&shipped.path).copied();
    }
    Ok(Draft {
        name,
        notes: model.notes(),
        images: services.iter().map(|(name, outline)| (name.clone(), outline.image.clone())).collect(),
        spec: Spec { networks, volumes, each, ..Spec::default() },
        services,
        sketches,
        blobs,
    })
}

impl Draft {
    pub fn has_templates(&self) -> bool {
        !self.sketches.is_empty()
    }
}

// Both hold secrets, which must not reach a log.
impl fmt::Debug for Draft {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Draft").field("name", &self.name).field("notes", &self.notes).finish_non_exhaustive()
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Packed").field("blobs", &self.blobs).finish_non_exhaustive()
    }
}
