//! Adds what only the images can tell: their ports, volumes, users and health checks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use covey_compose::Error;
use covey_shared::names::ServiceName;
use covey_shared::spec::{AnonymousVolume, Condition, Image, Join, Platform};
use serde_json::Value;

use crate::service::{Outline, health, ports};
use crate::templates::Sketch;
use crate::{Draft, Packed};

/// For each platform of the site's gateways, an image and its OCI config.
type Variants = BTreeMap<Platform, (Image, Value)>;

impl Draft {
    /// `salt` keys the secrets' fingerprints. It must stay the same for a site, or every secret looks changed.
    pub fn finish(
        mut self,
        images: BTreeMap<ServiceName, Variants>,
        salt: &[u8; 32],
    ) -> Result<Packed, Error> {
        let unresolved = |name: &&ServiceName| images.get(name).is_none_or(Variants::is_empty);
        if let Some(name) = self.services.keys().find(unresolved) {
            return Err(Error {
                message: format!("service \"{name}\" has no image"),
                location: None,
                help: None,
            });
        }
        self.await_only_health_that_is_checked(&images)?;
        self.add_image_volumes(&images);

        let mut secrets = BTreeMap::new();
        for (name, variants) in images {
            let Some(Outline { mut service, mut config, host, files, .. }) = self.services.remove(&name)
            else {
                continue;
            };
            let exposed = declared(&variants, "ExposedPorts").filter_map(ports::parse_exposed);
            service.exposed.extend(exposed.flatten());
            let users = config.get("User").into_iter().chain(settings(&variants, "User"));
            let user = users.filter_map(Value::as_str).next().unwrap_or_default();
            for file in files {
                service.container.files.push(file.finish(user, salt, &mut secrets));
            }
            config.set("HostConfig", host);
            service.container.create = config.into();
            service.images = variants.into_iter().map(|(platform, (image, _))| (platform, image)).collect();
            self.spec.services.insert(name, service);
        }
        let take =
            |(name, sketch): (ServiceName, Sketch)| Some((self.spec.services.remove(&name)?, name, sketch));
        for (service, name, sketch) in self.sketches.into_iter().filter_map(take).collect::<Vec<_>>() {
            let template = sketch.finish(service, &self.spec, salt);
            self.spec.jobs.insert(name, template);
        }
        Ok(Packed { spec: self.spec, blobs: self.blobs, secrets })
    }

    fn await_only_health_that_is_checked(
        &mut self,
        images: &BTreeMap<ServiceName, Variants>,
    ) -> Result<(), Error> {
        let has_check =
            |(_, config): &(Image, Value)| health::runs(&config["config"]["Healthcheck"]) == Some(true);
        for outline in self.services.values_mut() {
            for (other, refusal) in &outline.image_checks {
                if images.get(other).is_some_and(|variants| variants.values().all(has_check)) {
                    continue;
                }
                match outline.service.depends_on.get_mut(other) {
                    Some(optional) if !optional.required => optional.condition = Condition::Started,
                    _ => return Err(refusal.clone()),
                }
            }
        }
        Ok(())
    }

    fn add_image_volumes(&mut self, images: &BTreeMap<ServiceName, Variants>) {
        let volumes = |name: &ServiceName| -> BTreeSet<PathBuf> {
            let paths = images.get(name).into_iter().flat_map(|variants| declared(variants, "Volumes"));
            paths.map(|path| Path::new("/").join(path).components().collect()).collect()
        };
        let mut added = Vec::new();
        for (name, outline) in &self.services {
            let Some(lenders) = self.lenders(outline) else { continue };
            let mut paths = volumes(name);
            paths.retain(|path| !outline.mounted.contains(path));
            for (name, lender) in lenders {
                let lent = volumes(name);
                paths.retain(|path| !lender.mounted.contains(path) && !lent.contains(path));
            }
            added.push((name.clone(), paths));
        }
        for (name, paths) in added {
            let Some(outline) = self.services.get_mut(&name) else { continue };
            let volumes = &mut outline.service.container.anonymous_volumes;
            // A bind cannot spell a colon, so such a volume is left to the engine.
            let targets =
                paths.iter().map(|path| path.display().to_string()).filter(|path| !path.contains(':'));
            volumes.extend(targets.map(|target| AnonymousVolume { target, options: vec!["rw".into()] }));
            volumes.sort_by(|a, b| a.target.cmp(&b.target));
        }
    }

    /// The services whose mounts `volumes_from` brings in. `None` if a container outside the project lends
    /// some too, since only the engine can then tell which paths are covered.
    fn lenders<'a>(&'a self, borrower: &'a Outline) -> Option<BTreeMap<&'a ServiceName, &'a Outline>> {
        let mut lenders = BTreeMap::new();
        let mut pending = vec![borrower];
        while let Some(outline) = pending.pop() {
            if outline.host.get("VolumesFrom").is_some() {
                return None;
            }
            for (join, name) in &outline.service.container.joins {
                if let (Join::Volumes(_), Some(lender)) = (join, self.services.get(name))
                    && lenders.insert(name, lender).is_none()
                {
                    pending.push(lender);
                }
            }
        }
        Some(lenders)
    }
}

fn settings<'a>(variants: &'a Variants, field: &'a str) -> impl Iterator<Item = &'a Value> {
    variants.values().map(move |(_, config)| &config["config"][field])
}

/// The members of a set that an image config writes as a map.
fn declared<'a>(variants: &'a Variants, field: &'a str) -> impl Iterator<Item = &'a str> {
    settings(variants, field).filter_map(Value::as_object).flatten().map(|(name, _)| name.as_str())
}
