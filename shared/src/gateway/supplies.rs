//! Gets a pod's image into the engine and its files into the store.

use std::collections::{BTreeMap, BTreeSet};

use super::project::Context;
use super::{Action, Shelf, Supplier};
use crate::clock::Backoff;
use crate::images::{Fetches, Setback, Source, Want, Way};
use crate::pods::{EngineView, Pod};
use crate::release::Release;
use crate::routes::Neighbour;
use crate::spec::{Blob, Delta, Layer, Origin};
use crate::trust::{Contents, GatewayId, PublicKey, Signed};
use crate::units::{Bytes, Time};

/// Failed loads after which every layer is sent, and after which the image is given up.
const LOADS_WITH_GAPS: u32 = 2;
const LOADS: u32 = 4;

/// On whose behalf blobs are fetched, and what came of it.
pub(super) struct Errand<'a> {
    pub context: &'a Context<'a>,
    pub release: &'a Signed<Release>,
    pub vault: Option<&'a Contents>,
    /// Gateways that have not heard of the plan, and may want the same blobs once they do.
    pub expected: Vec<GatewayId>,
    /// It waits for no window and no budget.
    pub is_urgent: bool,
    /// Gains the blobs that it takes.
    pub needed: &'a mut BTreeSet<Blob>,
    pub actions: &'a mut Vec<Action>,
}

/// Why a pod cannot be created yet, the worst last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lack {
    UnderWay,
    Trouble(String),
    Lasting(String),
}

#[derive(Default)]
pub(super) struct Supplies {
    pub fetches: Fetches,
    pub shelf: Shelf,
    /// One at a time, for the SD card's sake.
    pub is_loading: bool,
    failed_loads: BTreeMap<String, (Backoff, Setback)>,
}

impl Supplies {
    pub fn new(shelf: Shelf) -> Self {
        Self { shelf, ..Self::default() }
    }

    pub fn is_idle(&self) -> bool {
        self.fetches.is_idle() && !self.is_loading && self.failed_loads.is_empty()
    }

    /// `None` if all is there.
    pub fn supply(&mut self, pod: &Pod, errand: &mut Errand) -> Option<Lack> {
        let Some(engine) = errand.context.engine else {
            return Some(Lack::Trouble("the engine cannot be reached".into()));
        };
        let files = pod
            .service
            .file_blobs()
            .filter_map(|blob| self.fetch(blob, Some(&Origin::Operator), errand))
            .max();
        let lack = files.max(self.load(pod, engine, errand));
        match pod.vault {
            Some(_) => lack,
            None => {
                Some(Lack::Trouble(format!("no gateway has passed on the secrets of {}", pod.key.service)))
            }
        }
    }

    fn load(&mut self, pod: &Pod, engine: &EngineView, errand: &mut Errand) -> Option<Lack> {
        let (image, tag) = (&pod.image, pod.image.tag());
        // A load that was cut short may have left a tag on layers that never reached the disk.
        let unsynced = self.shelf.unsynced.get(&tag).copied();
        if engine.tags.contains(&tag) && unsynced.is_none() {
            return None;
        }
        let (backoff, setback) = self.failed_loads.get(&tag).cloned().unzip();
        let backoff = backoff.unwrap_or_default();
        if let Some(setback) = setback.as_ref().filter(|setback| setback.lasting && backoff.failures >= LOADS)
        {
            return Some(Lack::Lasting(setback.reason.clone()));
        }
        let present = if backoff.failures < LOADS_WITH_GAPS {
            engine.present(image).min(unsynced.unwrap_or(usize::MAX))
        } else {
            0
        };
        let layers = image
            .layers
            .iter()
            .skip(present)
            .filter_map(|layer| self.fetch_layer(layer, &image.origin, errand))
            .max();
        let missing = layers.max(self.fetch(image.config, Some(&image.origin), errand));
        if missing.is_none() && !self.is_loading && backoff.is_over(errand.context.clock) {
            self.is_loading = true;
            self.shelf.loaded.insert(tag.clone());
            self.shelf.unsynced.insert(tag, present);
            errand.actions.push(Action::Load { image: image.clone(), present, afresh: unsynced.is_some() });
        }
        missing.max(Some(setback.map_or(Lack::UnderWay, |setback| Lack::Trouble(setback.reason))))
    }

    pub fn fetch_layer(&mut self, layer: &Layer, origin: &Origin, errand: &mut Errand) -> Option<Lack> {
        let release = errand.release;
        self.fetch_content(layer, &release.deltas, origin, errand)
    }

    pub fn fetch_content(
        &mut self,
        layer: &Layer,
        deltas: &[Delta],
        origin: &Origin,
        errand: &mut Errand,
    ) -> Option<Lack> {
        if self.fetches.holds_layer(layer) {
            return None;
        }
        let context = errand.context;
        match self.fetches.way(layer, deltas, context.others, !errand.expected.is_empty(), context.clock) {
            Way::Rebuild(delta) => {
                let patch = self.fetch(delta.patch, Some(&delta.origin), errand);
                errand.needed.extend(patch.is_none().then_some(delta.tar));
                if self.fetches.rebuild(delta, context.clock) {
                    errand.actions.push(Action::Fetch(delta.tar, Supplier::Delta(delta.clone())));
                }
                Some(patch.unwrap_or(Lack::UnderWay))
            }
            Way::Follow(tar) => self.fetch(tar, None, errand),
            Way::Whole(delta) => {
                delta.and_then(|delta| self.fetch(delta.patch, Some(&delta.origin), errand));
                self.fetch(layer.blob, Some(origin), errand)
            }
        }
    }

    pub fn fetch(&mut self, blob: Blob, origin: Option<&Origin>, errand: &mut Errand) -> Option<Lack> {
        errand.needed.insert(blob);
        if self.fetches.holds(&blob) {
            return None;
        }
        let context = errand.context;
        let obstacle = origin.and_then(|_| self.obstacle(blob, context)).filter(|_| !errand.is_urgent);
        let has_login = errand.vault.is_some() || origin == Some(&Origin::Operator);
        let want = Want {
            blob,
            origin,
            expected: &errand.expected,
            may_go_outside: obstacle.is_none() && has_login && context.has_listened,
        };
        if let Some(source) = self.fetches.want(&want, context.me(), context.others, context.clock) {
            let supplier = match (member_supplier(source, context), origin) {
                (Some(member), _) => member,
                (_, Some(Origin::Registry { host, repository })) => Supplier::Registry {
                    host: host.clone(),
                    repository: repository.clone(),
                    credential: errand.vault.and_then(|vault| vault.credentials.get(host).cloned()),
                },
                _ => Supplier::Broker(errand.release.unchecked().signer()),
            };
            errand.actions.push(Action::Fetch(blob, supplier));
        }
        let is_coming = |record: &&crate::wire::Record| {
            record.stock.offers(blob.digest) || record.stock.wanted.contains(&blob.digest.prefix())
        };
        Some(match (self.fetches.setback(&blob).cloned(), obstacle) {
            (_, Some(obstacle)) if !context.others.iter().any(is_coming) => Lack::Trouble(obstacle),
            (Some(Setback { reason, lasting: true }), _) => Lack::Lasting(reason),
            (Some(Setback { reason, .. }), _) => Lack::Trouble(reason),
            (None, _) => Lack::UnderWay,
        })
    }

    /// A job's input or output, from any member that has it or else from `operator`. True if it is here.
    pub fn fetch_parcel(
        &mut self,
        blob: Blob,
        operator: Option<PublicKey>,
        context: &Context,
        actions: &mut Vec<Action>,
    ) -> bool {
        if self.fetches.holds(&blob) {
            return true;
        }
        let mut holders: Vec<_> = context.members.live().filter(|it| it.stock.offers(blob.digest)).collect();
        if holders.iter().any(|holder| !holder.member.cloud) {
            holders.retain(|holder| !holder.member.cloud);
        }
        if operator.is_none() {
            self.fetches.start_over(&blob, &holders);
        }
        let want =
            Want { blob, origin: Some(&Origin::Operator), expected: &[], may_go_outside: operator.is_some() };
        let source = self.fetches.want(&want, context.me(), &holders, context.clock);
        let supplier =
            source.and_then(|source| member_supplier(source, context).or(operator.map(Supplier::Broker)));
        actions.extend(supplier.map(|supplier| Action::Fetch(blob, supplier)));
        false
    }

    /// Why the uplink may not be used for a blob now.
    fn obstacle(&self, blob: Blob, context: &Context) -> Option<String> {
        let (cost, left) =
            (self.fetches.cost(&blob), context.budget.map(|budget| budget - self.shelf.meter.total()));
        match left.filter(|left| cost > *left) {
            _ if !context.openings.download => Some("the download window is closed".into()),
            left => {
                left.map(|left: Bytes| format!("the monthly budget has {left} left, and {cost} is needed"))
            }
        }
    }

    pub fn loaded(&mut self, tag: String, result: Result<(), Setback>, now: Time) {
        self.is_loading = false;
        let before = self.failed_loads.remove(&tag);
        match result {
            Ok(()) => drop(self.shelf.unsynced.remove(&tag)),
            Err(setback) => {
                let mut backoff = before.map(|(backoff, _)| backoff).unwrap_or_default();
                backoff.fail(now);
                self.failed_loads.insert(tag, (backoff, setback));
            }
        }
    }

    /// A new release deserves a fresh try.
    pub fn forget_setbacks(&mut self) {
        self.fetches.forget_setbacks();
        self.failed_loads.clear();
    }
}

/// `None` for a source that is no member. The site's addresses mean nothing to a cloud agent.
fn member_supplier(source: Source, context: &Context) -> Option<Supplier> {
    let address = |id| context.members.record(&id)?.profile.address.filter(|_| !context.own.member.cloud);
    match source {
        Source::Neighbour(id) if let Some(address) = address(id) => {
            Some(Supplier::Neighbour(Neighbour { id, address }))
        }
        Source::Neighbour(id) | Source::Relay(id) => Some(Supplier::Broker(id)),
        _ => None,
    }
}
