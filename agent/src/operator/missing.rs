//! The blobs that a release would bring into the site.

use std::collections::BTreeMap;

use covey_shared::release::Release;
use covey_shared::spec::{Blob, Image, Origin, Service};

use super::Session;

impl Session {
    /// Each blob of a service that no gateway holds, with a delta's patch in place of its layer.
    /// The first `present` layers of the image are left out.
    pub fn missing<'a>(
        &self,
        release: &'a Release,
        service: &Service,
        image: &'a Image,
        present: usize,
    ) -> BTreeMap<Blob, &'a Origin> {
        let stocks = || self.records.values().map(|record| &record.stock);
        let layers = image
            .layers
            .iter()
            .skip(present)
            .filter(|layer| !stocks().any(|stock| stock.holds_layer(layer)))
            .map(|layer| {
                let mut deltas = release.deltas.iter().filter(|delta| delta.tar.digest == layer.diff_id);
                let usable = deltas.find(|delta| {
                    stocks().any(|stock| delta.bases.iter().all(|base| stock.holds_layer(base)))
                });
                usable.map_or((layer.blob, &image.origin), |delta| (delta.patch, &delta.origin))
            });
        let rest =
            service.file_blobs().map(|blob| (blob, &Origin::Operator)).chain([(image.config, &image.origin)]);
        layers
            .chain(rest)
            .filter(|(blob, _)| !stocks().any(|stock| stock.held.contains(&blob.digest.prefix())))
            .collect()
    }

    /// For every service and platform.
    pub fn all_missing<'a>(&self, release: &'a Release) -> BTreeMap<Blob, &'a Origin> {
        let images = release
            .spec
            .all_services()
            .flat_map(|service| service.images.values().map(move |image| (service, image)));
        images.flat_map(|(service, image)| self.missing(release, service, image, 0)).collect()
    }
}
