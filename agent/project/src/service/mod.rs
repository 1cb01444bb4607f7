//! One service. Each file reads one family of keys into the same outline.

mod autoscale;
mod dependencies;
mod deploy;
mod devices;
pub mod health;
mod image;
mod mounts;
mod networks;
mod patching;
pub mod ports;
mod process;
mod resources;
mod restart;
mod storage;

use std::collections::BTreeSet;
use std::path::PathBuf;

use covey_compose::Error;
use covey_shared::names::ServiceName;
use covey_shared::spec::Service;

use crate::ImageRequest;
use crate::body::Body;
use crate::model::Key;
use crate::shipping::{Attachment, Shipment};

pub use dependencies::connect;

/// Keys that covey cannot honour, with what to do about each.
const REFUSED: [(&str, &str); 6] = [
    ("post_start", "run the command from the entrypoint, or in a service that depends on this one"),
    ("pre_stop", "run the command from the entrypoint when it gets the stop signal"),
    ("provider", "run the provider yourself, and pass what it makes in `environment`"),
    ("models", "run the model's server as a service"),
    ("credential_spec", "remove it: it is for Windows containers"),
    ("use_api_socket", "bind /var/run/docker.sock, and pass registry credentials as a secret"),
];

/// Keys that are harmless to skip, with the reason.
const SKIPPED: [(&str, &str); 6] = [
    ("attach", "no terminal is attached to a deployed service"),
    ("develop", "only `docker compose watch` reads it"),
    ("cpu_count", "it is for Windows containers"),
    ("cpu_percent", "it is for Windows containers"),
    ("x-ports", "it is for Uncloud; publish with `ports`"),
    ("x-machines", "it is for Uncloud; choose gateways with `deploy.placement.constraints`"),
];

/// A service as far as the Compose file tells.
pub struct Outline {
    pub image: ImageRequest,
    pub service: Service,
    /// The create request, and its `HostConfig`.
    pub config: Body,
    pub host: Body,
    /// The paths in the container where something is mounted.
    pub mounted: BTreeSet<PathBuf>,
    /// Those of them that `x-covey.patch` names.
    pub patchable: BTreeSet<PathBuf>,
    pub files: Vec<Attachment>,
    /// Dependencies whose image must bring a health check, with the refusal if it does not.
    pub image_checks: Vec<(ServiceName, Error)>,
}

impl Outline {
    pub fn read(name: &ServiceName, key: &Key, each: bool, shipment: &mut Shipment) -> Result<Self, Error> {
        for (name, help) in REFUSED {
            key.at(name).forbid("is not supported", help)?;
        }
        for (name, why) in SKIPPED {
            key.at(name).skip(why);
        }
        // The reader has applied these.
        for name in ["profiles", "env_file", "label_file"] {
            key.at(name).take();
        }
        let mut outline = Self {
            image: image::read(name, key)?,
            service: Service::default(),
            config: Body::default(),
            host: Body::default(),
            mounted: BTreeSet::new(),
            patchable: patching::paths(key),
            files: Vec::new(),
            image_checks: Vec::new(),
        };
        process::read(key, &mut outline)?;
        health::read(&key.at("healthcheck"), &mut outline)?;
        restart::read(key, &mut outline)?;
        deploy::read(key, &mut outline.service)?;
        outline.service.spread |= key.at("x-covey").at("autoscale").is_set();
        outline.service.spread &= !each;
        resources::read(key, &mut outline)?;
        devices::read(key, &mut outline)?;
        networks::read(name, key, &mut outline)?;
        ports::read(key, &mut outline)?;
        autoscale::read(key, each, &mut outline)?;
        mounts::read(name, key, &mut outline, shipment)?;
        patching::read(key, &mut outline)?;
        dependencies::read(key, &mut outline)?;
        Ok(outline)
    }
}
