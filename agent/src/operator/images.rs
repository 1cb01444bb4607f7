//! Turns each service's image name or build into digests, once for the whole deploy.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow};
use covey_compose::Project;
use covey_oci::{Error, Registries, Resolved, Store, parse_platform, runs_on};
use covey_project::ImageRequest;
use covey_shared::names::ServiceName;
use covey_shared::spec::{Image, Platform};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::engine::Engine;
use crate::settings::Settings;

/// An image and its config, for each platform of the site's gateways that can run it.
pub type Variants = BTreeMap<Platform, (Image, Value)>;

pub struct Resolver<'a> {
    pub project: &'a Project,
    pub store: &'a Store,
    pub registries: &'a Registries,
    pub platforms: &'a BTreeSet<Platform>,
    /// The site is this machine, whose images Compose would use as they are.
    pub prefers_local: bool,
}

impl Resolver<'_> {
    pub async fn resolve(
        &self,
        requests: &BTreeMap<ServiceName, ImageRequest>,
    ) -> Result<BTreeMap<ServiceName, Variants>> {
        let mut distinct: Vec<(&ServiceName, &ImageRequest)> = Vec::new();
        for (service, request) in requests {
            if distinct.iter().all(|(_, other)| *other != request) {
                distinct.push((service, request));
            }
        }
        // Builds go first and one by one: their output is shown, and another service may name their image.
        let (builds, pulls): (Vec<_>, Vec<_>) =
            distinct.into_iter().partition(|(_, request)| request.build.is_some());
        let mut found: Vec<(&ImageRequest, Variants)> = Vec::new();
        for (service, request) in builds {
            found.push((request, self.variants(service, request).await?));
        }
        let pulls = pulls.into_iter().map(async |(service, request)| {
            let built = found
                .iter()
                .find(|(built, _)| built.name == request.name && built.platform == request.platform);
            match built {
                Some((_, variants)) => Ok((request, variants.clone())),
                None => self.variants(service, request).await.map(|variants| (request, variants)),
            }
        });
        let pulled: Vec<_> = stream::iter(pulls).buffered(4).try_collect().await?;
        let variants = |request| {
            found
                .iter()
                .chain(&pulled)
                .find(|(known, _)| *known == request)
                .map(|(_, variants)| variants.clone())
        };
        Ok(requests
            .iter()
            .filter_map(|(service, request)| Some((service.clone(), variants(request)?)))
            .collect())
    }

    async fn variants(&self, service: &ServiceName, request: &ImageRequest) -> Result<Variants> {
        self.find(request).await.map_err(|error| {
            let key = if request.build.is_some() { "build" } else { "image" };
            let location = self.project.locate(&["services", service.as_str(), key]);
            anyhow!(
                "service \"{service}\": {error:#}{}",
                location.map(|at| format!("\n  {at}")).unwrap_or_default()
            )
        })
    }

    pub async fn find(&self, request: &ImageRequest) -> Result<Variants> {
        let (name, registries) = (&request.name, self.registries);
        let pinned = request.platform.as_deref().map(parse_platform).transpose()?;
        let wanted: Vec<_> =
            pinned.as_ref().map_or_else(|| self.platforms.iter().cloned().collect(), |one| vec![one.clone()]);
        let policy = request.pull_policy.as_deref();
        let images = match &request.build {
            Some(_)
                if policy == Some("always")
                    && let Ok(pulled) = pull(registries, name, &wanted).await =>
            {
                pulled
            }
            Some(section) => self.build(name, section, &wanted).await?,
            None if matches!(policy, Some("never" | "build")) => {
                self.local(name, &wanted, true).await?.with_context(|| {
                    format!("this machine's engine has no image {name}, and `pull_policy` forbids a pull")
                })?
            }
            None if self.prefers_local
                && policy != Some("always")
                && let Ok(Some(local)) = self.local(name, &wanted, true).await =>
            {
                local
            }
            None => match pull(registries, name, &wanted).await {
                Ok(pulled) => pulled,
                Err(error) => {
                    // A copy of a registry's image would cross the uplink whole, and may be stale.
                    let is_missing = error.is_not_found() || error.is_denied();
                    let may_be_local = policy != Some("always")
                        && (is_missing || matches!(error, Error::Unreachable { .. }));
                    let local =
                        if may_be_local { self.local(name, &wanted, is_missing).await? } else { None };
                    let local = local.ok_or(error)?;
                    crate::cli::note(format_args!(
                        "{name} comes from this machine's engine, since its registry did not serve it"
                    ));
                    local
                }
            },
        };
        let mut variants = Variants::new();
        for gateway in self.platforms {
            let suits = |pinned: &&Platform| runs_on(pinned, gateway) || is_32_bit_of(pinned, gateway);
            let image = if pinned.is_some() { pinned.as_ref().filter(suits) } else { Some(gateway) };
            if let Some(Resolved { image, config }) = image.and_then(|platform| images.get(platform)) {
                variants.insert(gateway.clone(), (image.clone(), serde_json::from_slice(config)?));
            }
        }
        if variants.is_empty() {
            let has = images.keys().map(Platform::to_string).collect();
            return Err(Error::WrongPlatform {
                name: name.clone(),
                has,
                wanted: self.platforms.iter().cloned().collect(),
            }
            .into());
        }
        Ok(variants)
    }

    async fn build(
        &self,
        name: &str,
        section: &Value,
        wanted: &[Platform],
    ) -> Result<BTreeMap<Platform, Resolved>> {
        let mut section = section.clone();
        for secret in section.get_mut("secrets").and_then(Value::as_array_mut).into_iter().flatten() {
            let declared = &self.project.model["secrets"][secret["source"].as_str().unwrap_or_default()];
            for key in ["file", "environment"].into_iter().filter(|key| !declared[key].is_null()) {
                secret[key] = declared[key].clone();
            }
        }
        let mut images = BTreeMap::new();
        for platform in wanted {
            crate::cli::report(format_args!("Building {name} for {platform}"));
            let id = covey_oci::build(name, &section, platform).await?;
            images.insert(platform.clone(), covey_oci::export(self.store, &id, name).await?);
        }
        Ok(images)
    }

    /// `None` also where this machine has no engine.
    async fn local(
        &self,
        name: &str,
        wanted: &[Platform],
        even_if_pulled: bool,
    ) -> Result<Option<BTreeMap<Platform, Resolved>>> {
        let Some(local) = covey_oci::inspect(name)
            .await
            .ok()
            .flatten()
            .filter(|local| even_if_pulled || !local.from_registry)
        else {
            return Ok(None);
        };
        let suited: Vec<_> = wanted.iter().filter(|platform| runs_on(&local.platform, platform)).collect();
        if suited.is_empty() {
            return Err(Error::WrongPlatform {
                name: name.into(),
                has: vec![local.platform.to_string()],
                wanted: wanted.into(),
            }
            .into());
        }
        let image = covey_oci::export(self.store, &local.id, name).await?;
        Ok(Some(suited.into_iter().map(|platform| (platform.clone(), image.clone())).collect()))
    }
}

/// Such an image runs if the file asks for it by name.
fn is_32_bit_of(image: &Platform, gateway: &Platform) -> bool {
    let family = |platform: &Platform| platform.0.split('/').next().unwrap_or_default().to_owned();
    matches!((family(image).as_str(), family(gateway).as_str()), ("arm", "arm64") | ("386", "amd64"))
}

pub fn registries() -> Registries {
    Registries::new(Settings::from_environment().insecure_registries())
}

/// A registry that speaks plain HTTP may be in the local engine's list. `registries` then allows it from there on.
pub async fn pull(
    registries: &Registries,
    name: &str,
    wanted: &[Platform],
) -> Result<BTreeMap<Platform, Resolved>, Error> {
    let credential = covey_oci::credential(&covey_oci::registry_host(name)?)?;
    match registries.resolve(name, wanted, credential.as_ref()).await {
        Err(Error::PlainHttp { .. })
            if let Ok(engine) = Engine::connect(Settings::from_environment().docker_host()).await =>
        {
            registries.allow_insecure(&engine.info.insecure_registries);
            registries.resolve(name, wanted, credential.as_ref()).await
        }
        resolved => resolved,
    }
}
