//! Finds or makes a delta for each new layer of a release, against what the site holds.

use anyhow::Result;
use covey_oci::Registries;
use covey_shared::placement::Placement;
use covey_shared::release::Release;
use covey_shared::spec::{Delta, Image, Layer, Origin};
use covey_shared::wire::Record;

use super::Session;
use crate::cli::{note, report};
use crate::deltas::{self, Effort};

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Policy {
    /// Use the registry's, and make the rest unless this machine is on the site's own network
    #[default]
    Auto,
    /// Use the registry's, and make the rest
    Always,
    /// Use only the registry's
    Kept,
    /// Use none
    Never,
}

impl Session {
    /// Adds to the release's deltas. Whatever fails here only costs bytes, so it is a note and no error.
    pub async fn add_deltas(
        &self,
        release: &mut Release,
        placement: &Placement,
        (policy, effort): (Policy, Effort),
        registries: &Registries,
    ) {
        let papers = self.papers_of(&release.project);
        // Downloading both versions to compare them would cost a machine inside the site more than it saves.
        let making = (policy == Policy::Always || (policy == Policy::Auto && !self.is_inside_the_site()))
            .then_some(effort);
        if policy == Policy::Never {
            release.deltas.clear();
            return;
        }
        let mut tried = Vec::new();
        for group in release.spec.groups() {
            let hosts = placement
                .seats_of(group.name)
                .map(|seat| &seat.gateway)
                .chain(placement.spares.get(group.name));
            let hosts: Vec<_> = hosts.filter_map(|id| self.records.get(id)).collect();
            for (name, platform, new) in group.services.iter().flat_map(|(name, service)| {
                service.images.iter().map(move |(platform, image)| (name, platform, image))
            }) {
                // A release that failed may be closer to its fix than the committed one is.
                let olds = papers.target().into_iter().chain(papers.committed());
                let olds = olds.filter_map(|old| old.spec.services.get(name)?.images.get(platform));
                let held_by = |old: &Image, host: &Record| {
                    old.layers.iter().filter(|layer| host.stock.holds_layer(layer)).count()
                };
                let pairs = olds.flat_map(|old| {
                    hosts
                        .iter()
                        .filter(|host| host.member.platform == *platform)
                        .map(move |host| (old, *host))
                });
                let Some((old, host)) = pairs
                    .filter(|(old, host)| held_by(old, host) > 0)
                    .min_by_key(|(old, host)| old.layers.len() - held_by(old, host))
                else {
                    continue;
                };
                let mut layers = deltas::candidates(old, new);
                layers.retain(|layer| {
                    !tried.contains(&layer.diff_id)
                        && !self.records.values().any(|any| any.stock.holds_layer(layer))
                });
                tried.extend(layers.iter().map(|layer| layer.diff_id));
                match self.deltas_to(&layers, (old, new), host, making, registries).await {
                    Ok(found) => {
                        release.deltas.retain(|earlier| found.iter().all(|delta| delta.tar != earlier.tar));
                        release.deltas.extend(found);
                    }
                    Err(error) => note(format_args!("{name} goes without a delta: {error:#}")),
                }
            }
        }
    }

    async fn deltas_to(
        &self,
        layers: &[&Layer],
        (old, new): (&Image, &Image),
        host: &Record,
        making: Option<Effort>,
        registries: &Registries,
    ) -> Result<Vec<Delta>> {
        let kept = match &new.origin {
            Origin::Registry { host, .. } if !layers.is_empty() => {
                registries.deltas(new, covey_oci::credential(host)?.as_ref()).await?
            }
            _ => Vec::new(),
        };
        let mut found = Vec::new();
        for layer in layers {
            let usable = kept
                .iter()
                .filter(|kept| kept.tar.digest == layer.diff_id && kept.patch.size < layer.blob.size)
                .filter_map(|kept| {
                    let base = |id| {
                        old.layers
                            .iter()
                            .find(|base| base.diff_id == id && host.stock.holds_layer(base))
                            .cloned()
                    };
                    let bases = kept.bases.iter().copied().map(base).collect::<Option<_>>()?;
                    Some(Delta { tar: kept.tar, bases, patch: kept.patch, origin: new.origin.clone() })
                });
            let delta = match usable.min_by_key(|delta| delta.patch.size) {
                None if let Some(effort) = making => {
                    report(format_args!("Making a delta for a layer of {} in {}", layer.blob.size, new.name));
                    let bases = deltas::bases(old, new, |base| host.stock.holds_layer(base));
                    deltas::make(&self.store, registries, (old, bases), (new, layer), effort).await?
                }
                kept => kept,
            };
            if let Some(delta) = delta {
                report(format_args!(
                    "A delta of {} stands in for a layer of {} in {}",
                    delta.patch.size, layer.blob.size, new.name
                ));
                found.push(delta);
            }
        }
        Ok(found)
    }

    /// Whether it reaches a built-in broker on a network of its own. A VPN's link has no hardware address.
    fn is_inside_the_site(&self) -> bool {
        let links = sysinfo::Networks::new_with_refreshed_list();
        let links =
            links.iter().flat_map(|links| links.values()).filter(|link| !link.mac_address().is_unspecified());
        let subnets: Vec<_> = links
            .flat_map(|link| link.ip_networks())
            .filter_map(|own| ipnet::IpNet::new(own.addr, own.prefix).ok())
            .collect();
        let mut addresses =
            self.records.values().filter_map(|record| record.profile.address).map(|address| address.ip());
        self.reaches_a_built_in_broker()
            && addresses.any(|address| {
                address.is_loopback() || subnets.iter().any(|subnet| subnet.contains(&address))
            })
    }
}
