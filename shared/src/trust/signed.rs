//! Documents that an operator signs. The body is deflated JSON, so that it still opens when types gain fields.

use std::io::Read;
use std::ops::Deref;
use std::sync::Arc;

use flate2::read::{DeflateDecoder, DeflateEncoder};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Identity, PublicKey, raw};
use crate::digest::Digest;
use crate::units::Bytes;

/// Four releases fit in one MQTT packet.
pub const LARGEST_DOCUMENT: Bytes = Bytes(480 << 10);
const LARGEST_INFLATED: Bytes = Bytes::mib(16);

pub trait Document: Serialize + DeserializeOwned {
    const PURPOSE: &str;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum BadDocument {
    #[error("it is signed by key {0}, which is not an operator of this site")]
    Stranger(PublicKey),
    #[error("its signature is wrong")]
    Forged,
    #[error("this version of covey cannot read it: {0}")]
    Unreadable(String),
    #[error("it takes {0}, and the limit is {LARGEST_DOCUMENT} compressed or {LARGEST_INFLATED} in full")]
    TooLarge(Bytes),
}

/// A document as it travels, not yet checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unchecked {
    signer: PublicKey,
    #[serde(with = "raw")]
    body: Vec<u8>,
    #[serde(with = "raw")]
    signature: [u8; 64],
}

impl Unchecked {
    pub fn signer(&self) -> PublicKey {
        self.signer
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.body)
    }

    /// Checks the signature. Whether the signer has any authority is for the caller to say.
    pub(super) fn open<T: Document>(self) -> Result<Signed<T>, BadDocument> {
        if !self.signer.verifies(T::PURPOSE, &self.body, &self.signature) {
            return Err(BadDocument::Forged);
        }
        let unreadable = |error: &dyn std::error::Error| BadDocument::Unreadable(error.to_string());
        let mut json = Vec::new();
        let mut inflated = DeflateDecoder::new(&self.body[..]).take(LARGEST_INFLATED.0);
        inflated.read_to_end(&mut json).map_err(|error| unreadable(&error))?;
        let value = serde_json::from_slice(&json).map_err(|error| unreadable(&error))?;
        Ok(Signed(Arc::new(Opened { digest: self.digest(), unchecked: self, value })))
    }
}

/// A document with a good signature. Cheap to clone.
#[derive(Debug)]
pub struct Signed<T>(Arc<Opened<T>>);

#[derive(Debug)]
struct Opened<T> {
    unchecked: Unchecked,
    digest: Digest,
    value: T,
}

impl<T: Document> Signed<T> {
    pub fn new(value: &T, signer: &Identity) -> Result<Self, BadDocument> {
        let unreadable = |error: &dyn std::error::Error| BadDocument::Unreadable(error.to_string());
        let json = serde_json::to_vec(value).map_err(|error| unreadable(&error))?;
        let mut body = Vec::new();
        let mut deflated = DeflateEncoder::new(&json[..], flate2::Compression::default());
        deflated.read_to_end(&mut body).map_err(|error| unreadable(&error))?;
        for (size, limit) in [(json.len(), LARGEST_INFLATED), (body.len(), LARGEST_DOCUMENT)] {
            if size as u64 > limit.0 {
                return Err(BadDocument::TooLarge(Bytes(size as u64)));
            }
        }
        Unchecked { signer: signer.public(), signature: signer.sign(T::PURPOSE, &body), body }.open()
    }

    pub fn digest(&self) -> Digest {
        self.0.digest
    }

    pub fn unchecked(&self) -> &Unchecked {
        &self.0.unchecked
    }
}

impl<T> Clone for Signed<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> PartialEq for Signed<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.digest == other.0.digest
    }
}

impl<T> Deref for Signed<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> Serialize for Signed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.unchecked.serialize(serializer)
    }
}

/// For what we stored ourselves. Documents from the network go through [`super::Site::open`].
impl<'de, T: Document> Deserialize<'de> for Signed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Unchecked::deserialize(deserializer)?.open().map_err(de::Error::custom)
    }
}
