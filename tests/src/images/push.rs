//! Pushing from inside the cloud, so that nothing crosses the uplink.

use std::time::Duration;

use anyhow::{Context, Result};
use ureq::RequestBuilder;

use super::{Blob, Image, index};
use crate::rig::{Registry, http_client};

impl Registry {
    /// Stores `image` as `name`, such as `web:1`, and gives the name to pull it by.
    pub fn push(&self, name: &str, image: &Image) -> Result<String> {
        self.publish(name, std::slice::from_ref(image), &image.manifest())
    }

    /// Like `push`, for an index over images of several architectures.
    pub fn push_index(&self, name: &str, images: &[Image]) -> Result<String> {
        self.publish(name, images, &index(images))
    }

    fn publish(&self, name: &str, images: &[Image], tagged: &Blob) -> Result<String> {
        let (path, tag) = name.split_once(':').unwrap_or((name, "latest"));
        let repository = Repository {
            http: http_client(Duration::from_secs(120)),
            url: format!("http://{}/v2/{path}", self.address()),
            auth: self.auth(),
        };
        let pushed = self.cloud.inside(|| {
            images.iter().try_for_each(|image| repository.put_image(image))?;
            repository.put_manifest(tag, tagged)
        });
        pushed.with_context(|| format!("cannot push {name}"))?;
        Ok(format!("{}/{name}", self.address()))
    }
}

struct Repository {
    http: ureq::Agent,
    url: String,
    auth: Option<String>,
}

impl Repository {
    fn put_image(&self, image: &Image) -> Result<()> {
        image.layers.iter().try_for_each(|layer| self.put_blob(&layer.blob))?;
        self.put_blob(&image.config_blob())?;
        let manifest = image.manifest();
        self.put_manifest(&manifest.digest, &manifest)
    }

    fn put_blob(&self, blob: &Blob) -> Result<()> {
        let upload = self.logged_in(self.http.post(format!("{}/blobs/uploads/", self.url))).send_empty()?;
        let location = upload.headers().get("location").context("the upload has no location")?.to_str()?;
        self.logged_in(self.http.put(location)).query("digest", &blob.digest).send(&*blob.bytes)?;
        Ok(())
    }

    fn put_manifest(&self, reference: &str, manifest: &Blob) -> Result<()> {
        let request = self.http.put(format!("{}/manifests/{reference}", self.url));
        self.logged_in(request).content_type(manifest.media_type).send(&*manifest.bytes)?;
        Ok(())
    }

    fn logged_in<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        match &self.auth {
            Some(auth) => request.header("authorization", format!("Basic {auth}")),
            None => request,
        }
    }
}
