//! Compose files in, specs out.
#![allow(clippy::unwrap_used)]

mod container;
mod refusals;
mod shipping;
mod site;
mod templates;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use bollard::models::{ContainerCreateBody, EndpointSettings, NetworkCreateRequest, VolumeCreateRequest};
use covey_compose::{Error, Options};
use covey_project::{Draft, Packed};
use covey_shared::digest::Digest;
use covey_shared::spec::{Blob, Image, Origin, Platform, Resource, Service};
use covey_shared::units::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

/// A project called `shop`, in a folder of its own.
struct Folder {
    parent: TempDir,
    each: bool,
    /// The `config` section of every image.
    image: Value,
    salt: [u8; 32],
}

impl Folder {
    fn new(compose: &str) -> Self {
        let folder = Self { parent: TempDir::new().unwrap(), each: false, image: json!({}), salt: [1; 32] };
        folder.write("compose.yaml", compose);
        folder
    }

    /// One service called `app`, with these keys in flow style.
    fn app(keys: &str) -> Self {
        Self::new(&format!("services:\n  app: {{image: app, {keys}}}\n"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.parent.path().join("shop").join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn draft(&self) -> Result<Draft, Error> {
        let working_dir = self.parent.path().join("shop");
        let environment = [("HOME", "/home/op"), ("PWD", working_dir.to_str().unwrap())];
        let environment =
            environment.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let project =
            covey_compose::load(&Options { working_dir, environment, ..Options::default() }).unwrap();
        covey_project::draft(&project, self.each)
    }

    fn finish(&self) -> Result<Packed, Error> {
        let draft = self.draft()?;
        let config = Blob { digest: Digest::of(b"config"), size: Bytes(6) };
        let images = draft.images.iter().map(|(service, request)| {
            let image =
                Image { name: request.name.clone(), origin: Origin::Operator, config, layers: vec![] };
            let variant = (Platform("arm64".into()), (image, json!({"config": self.image})));
            (service.clone(), BTreeMap::from([variant]))
        });
        let images = images.collect();
        draft.finish(images, &self.salt)
    }

    /// Also checks that every request survives bollard's types.
    fn pack(&self) -> Packed {
        let packed = self.finish().unwrap();
        for container in packed.spec.services.values().map(|service| &service.container) {
            assert_survives::<ContainerCreateBody>(&container.create);
            container.networks.iter().for_each(|(_, endpoint)| assert_survives::<EndpointSettings>(endpoint));
        }
        bodies(&packed.spec.networks).for_each(assert_survives::<NetworkCreateRequest>);
        bodies(&packed.spec.volumes).for_each(assert_survives::<VolumeCreateRequest>);
        packed
    }

    fn service(&self, name: &str) -> Service {
        self.pack().spec.services.remove(&name.parse().unwrap()).unwrap()
    }

    fn notes(&self) -> Vec<String> {
        self.draft().unwrap().notes
    }

    fn refusal(&self) -> String {
        self.draft().unwrap_err().to_string()
    }
}

fn bodies(resources: &BTreeMap<String, Resource>) -> impl Iterator<Item = &Value> {
    resources.values().filter_map(|resource| match resource {
        Resource::Create(body) => Some(body),
        Resource::External => None,
    })
}

fn assert_survives<T: Serialize + DeserializeOwned>(body: &Value) {
    assert_eq!(&to_json(serde_json::from_value::<T>(body.clone()).unwrap()), body);
}

fn to_json(value: impl Serialize) -> Value {
    serde_json::to_value(value).unwrap()
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
