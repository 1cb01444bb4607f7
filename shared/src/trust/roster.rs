//! The gateways that have enrolled. Each member counts a token's uses for itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Enrolment, GatewayId, Site};
use crate::digest::Digest;
use crate::names::GatewayName;
use crate::spec::Platform;

/// What is remembered of a gateway while it is away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub enrolment: Enrolment,
    pub name: GatewayName,
    pub platform: Platform,
    /// It is outside the site, and takes only jobs. A key that has said so once is held to it.
    #[serde(default)]
    pub cloud: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum NotAdmitted {
    #[error("its join token was not issued by an operator of this site")]
    Invalid,
    #[error("its join token has already enrolled {0} of {0} gateways")]
    UsedUp(u32),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster(BTreeMap<GatewayId, Member>);

impl Roster {
    /// Admits a gateway, or updates what it says of itself. True if it is new.
    pub fn admit(&mut self, site: &Site, member: &Member) -> Result<bool, NotAdmitted> {
        let enrolment = &member.enrolment;
        if let Some(known) = self.0.get_mut(&enrolment.gateway) {
            known.name.clone_from(&member.name);
            known.platform.clone_from(&member.platform);
            known.cloud |= member.cloud;
            return Ok(false);
        }
        if !enrolment.is_valid(site) {
            return Err(NotAdmitted::Invalid);
        }
        let used =
            self.members().filter(|other| other.enrolment.grant.token == enrolment.grant.token).count();
        if used >= enrolment.grant.uses as usize {
            return Err(NotAdmitted::UsedUp(enrolment.grant.uses));
        }
        self.0.insert(enrolment.gateway, member.clone());
        Ok(true)
    }

    /// A gateway's own entry. Whether its token had a use left is for the others to say.
    pub fn assume(&mut self, own: &Member) {
        self.0.insert(own.enrolment.gateway, own.clone());
    }

    /// Takes in the gateways that another member knows of.
    pub fn merge(&mut self, site: &Site, members: &[Member]) {
        for member in members {
            if self.get(&member.enrolment.gateway).is_none() {
                let _ = self.admit(site, member);
            }
        }
    }

    pub fn get(&self, gateway: &GatewayId) -> Option<&Member> {
        self.0.get(gateway)
    }

    pub fn ids(&self) -> impl Iterator<Item = GatewayId> {
        self.0.keys().copied()
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.0.values()
    }

    pub fn name(&self, gateway: &GatewayId) -> String {
        self.get(gateway).map_or_else(|| gateway.to_string(), |member| member.name.to_string())
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.ids().flat_map(|id| id.0).collect::<Vec<_>>())
    }
}
