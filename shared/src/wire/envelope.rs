//! Topics, and the sealing of messages: signed by the sender, then encrypted under the site's secret.

use rand::CryptoRng;

use super::{Message, VERSION};
use crate::trust::{GatewayId, Identity, PublicKey, Secret, Site};

pub const LARGEST_PACKET: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Audience {
    All,
    /// The neighbours that watch the sender's heartbeat.
    Watchers,
    One(PublicKey),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPacket {
    #[error("it has wire version {0}, and this covey speaks {VERSION}")]
    Version(u8),
    #[error("it is not sealed with this site's secret")]
    Unsealed,
    #[error("its signature is wrong")]
    Forged,
    #[error("it is malformed")]
    Malformed,
}

/// Seals and opens the messages of one member of a site.
pub struct Envelope {
    prefix: String,
    key: Secret,
    identity: Identity,
}

impl Envelope {
    pub fn new(site: &Site, identity: Identity) -> Self {
        Self { prefix: format!("covey/{}", site.id()), key: site.secret.derive("messages"), identity }
    }

    /// The last level is the writer, so each topic has one.
    fn topic(&self, audience: Audience, writer: &dyn std::fmt::Display) -> String {
        match audience {
            Audience::All => format!("{}/all/{writer}", self.prefix),
            Audience::Watchers => format!("{}/beat/{writer}", self.prefix),
            Audience::One(reader) => format!("{}/to/{reader}/{writer}", self.prefix),
        }
    }

    pub fn filters(&self, watched: impl Iterator<Item = GatewayId>) -> Vec<String> {
        let mine =
            [Audience::All, Audience::One(self.identity.public())].map(|audience| self.topic(audience, &'+'));
        mine.into_iter().chain(watched.map(|gateway| self.topic(Audience::Watchers, &gateway))).collect()
    }

    /// The topic and the payload.
    pub fn seal(&self, audience: Audience, message: &Message, rng: &mut impl CryptoRng) -> (String, Vec<u8>) {
        let sender = self.identity.public();
        let topic = self.topic(audience, &sender);
        // Our types always serialise.
        let body = postcard::to_allocvec(message).unwrap_or_default();
        let signature = self.identity.sign(&topic, &body);
        let sealed = self.key.encrypt(&[&sender.0[..], &signature, &body].concat(), topic.as_bytes(), rng);
        (topic, [&[VERSION][..], &sealed].concat())
    }

    /// Proves who sent a message, and to whom. Whether the sender belongs is for the reader to say.
    pub fn open(&self, topic: &str, payload: &[u8]) -> Result<(PublicKey, Message), BadPacket> {
        let (&version, sealed) = payload.split_first().ok_or(BadPacket::Malformed)?;
        if version != VERSION {
            return Err(BadPacket::Version(version));
        }
        let plain = self.key.decrypt(sealed, topic.as_bytes()).ok_or(BadPacket::Unsealed)?;
        let (sender, rest) = plain.split_first_chunk().ok_or(BadPacket::Malformed)?;
        let (signature, body) = rest.split_first_chunk().ok_or(BadPacket::Malformed)?;
        let sender = PublicKey(*sender);
        if !sender.verifies(topic, body, signature) {
            return Err(BadPacket::Forged);
        }
        Ok((sender, postcard::from_bytes(body).map_err(|_| BadPacket::Malformed)?))
    }
}
