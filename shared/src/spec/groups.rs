//! Groups: the services that are placed as one.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Access, Class, Scale, Service, Spec, Storage};
use crate::names::ServiceName;

#[derive(Clone, Debug)]
pub struct Group<'a> {
    /// The first of its services.
    pub name: &'a ServiceName,
    pub services: Vec<(&'a ServiceName, &'a Service)>,
    pub copies: Copies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Copies {
    /// One on each gateway that admits it.
    Everywhere,
    /// At most once each, at their homes.
    Homed(u32),
    /// At least once each, wherever there is room.
    Stateless(u32),
}

/// What a home is remembered by. It outlasts the grouping and naming of services.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Anchor(String);

impl fmt::Display for Anchor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Group<'_> {
    /// The replicas that one copy consists of, numbered from 1.
    pub fn pods(&self, slot: u32) -> impl Iterator<Item = (&ServiceName, &Service, u32)> {
        let alone = self.services.len() == 1 && self.copies != Copies::Everywhere;
        self.services.iter().flat_map(move |&(name, service)| {
            let first = if alone { slot.saturating_add(1) } else { 1 };
            let last = match service.scale {
                Scale::Replicas(count) if !alone => count,
                _ => first,
            };
            (first..=last).map(move |index| (name, service, index))
        })
    }

    pub fn contains(&self, service: &ServiceName) -> bool {
        self.services.iter().any(|(name, _)| *name == service)
    }

    /// How many copies its autoscaler may ask for, if it may choose.
    pub fn replica_bounds(&self) -> Option<RangeInclusive<u32>> {
        let ([(_, service)], Copies::Stateless(_)) = (&self.services[..], self.copies) else { return None };
        service.replica_bounds()
    }

    pub fn is_elastic(&self) -> bool {
        self.services.iter().all(|(_, service)| service.class == Class::Elastic)
    }

    /// The data and hardware that tie the group to its home.
    pub fn ties(&self) -> BTreeSet<Anchor> {
        self.services.iter().flat_map(|(name, service)| ties(name, service)).collect()
    }

    /// Its ties, and its services' names, which keep a group without ties where it is.
    pub fn anchors(&self) -> BTreeSet<Anchor> {
        self.services.iter().map(|(name, _)| service_anchor(name)).chain(self.ties()).collect()
    }
}

pub fn service_anchor(name: &ServiceName) -> Anchor {
    Anchor(format!("service {name}"))
}

fn ties(name: &ServiceName, service: &Service) -> impl Iterator<Item = Anchor> {
    let storage = service.storage.iter().filter_map(|(storage, access)| match (storage, access) {
        (Storage::Volume(volume), _) => Some(format!("volume {volume}")),
        (Storage::Bind(path), Access::Write) => Some(format!("path {path}")),
        (Storage::Shipped(path), Access::Write) => Some(format!("project path {path}")),
        (_, Access::Read) => None,
    });
    let own = service.hardware || !service.container.anonymous_volumes.is_empty();
    storage.map(Anchor).chain(own.then(|| service_anchor(name)))
}

fn share_storage(one: &Service, other: &Service) -> bool {
    let nested = |a: &str, b: &str| a == "." || Path::new(b).starts_with(a);
    one.storage.iter().any(|(ours, our_access)| {
        other.storage.iter().any(|(theirs, their_access)| match (ours, theirs) {
            (Storage::Volume(a), Storage::Volume(b)) => a == b,
            (Storage::Bind(a), Storage::Bind(b)) | (Storage::Shipped(a), Storage::Shipped(b)) => {
                [our_access, their_access].contains(&&Access::Write) && (nested(a, b) || nested(b, a))
            }
            _ => false,
        })
    })
}

type Entry<'a> = (&'a ServiceName, &'a Service);

fn belong_together(one: Entry, other: Entry) -> bool {
    let joins = |a: Entry, b: Entry| a.1.container.joins.iter().any(|(_, joined)| joined == b.0);
    (!one.1.spread && !other.1.spread)
        || joins(one, other)
        || joins(other, one)
        // A global service is beside the other wherever that is, and must not take it everywhere.
 || (share_storage(one.1, other.1) && (one.1.scale == Scale::Global) == (other.1.scale == Scale::Global))
}

impl Spec {
    /// Whether each release's shipped files get a folder of their own, since old and new containers run side by side.
    pub fn has_own_files(&self, service: &Service) -> bool {
        service.spread
            && !service.writes_data()
            && !self.services.values().any(|other| share_storage(service, other))
    }

    pub fn groups(&self) -> Vec<Group<'_>> {
        let mut sets: Vec<Vec<Entry>> = Vec::new();
        for entry in &self.services {
            let linked = sets.extract_if(.., |set| set.iter().any(|&other| belong_together(entry, other)));
            let mut merged = linked.reduce(|a, b| [a, b].concat()).unwrap_or_default();
            merged.push(entry);
            sets.push(merged);
        }
        let mut groups: Vec<_> = sets.into_iter().filter_map(|set| self.group(set)).collect();
        groups.sort_by_key(|group| group.name);
        groups
    }

    fn group<'a>(&self, mut services: Vec<Entry<'a>>) -> Option<Group<'a>> {
        services.sort_by_key(|(name, _)| *name);
        let count = match services[..] {
            [(_, Service { scale: Scale::Replicas(count), .. })] => *count,
            _ => 1,
        };
        let copies = if self.each || services.iter().any(|(_, service)| service.scale == Scale::Global) {
            Copies::Everywhere
        } else if services
            .iter()
            .any(|(name, service)| !service.spread || ties(name, service).next().is_some())
        {
            Copies::Homed(count)
        } else {
            Copies::Stateless(count)
        };
        Some(Group { name: services.first()?.0, services, copies })
    }
}
