//! Secrets and registry credentials inside a release, sealed to the gateways that may run their services.

use std::collections::{BTreeMap, BTreeSet};

use rand::CryptoRng;
use serde::{Deserialize, Serialize};

use super::{Identity, PublicKey, SealKey, Secret, Wrapped, raw};
use crate::digest::Digest;
use crate::names::ServiceName;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    /// By fingerprint.
    pub secrets: BTreeMap<Digest, SecretBytes>,
    /// By registry host, in the registry client's own form.
    pub credentials: BTreeMap<String, serde_json::Value>,
}

impl std::fmt::Debug for Contents {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Contents(..)")
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SecretBytes(#[serde(with = "raw")] pub Vec<u8>);

/// Serves services that may run on the same gateways.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Locker {
    pub services: BTreeSet<ServiceName>,
    #[serde(with = "raw")]
    sealed: Vec<u8>,
    pub keys: BTreeMap<PublicKey, Wrapped>,
}

impl Locker {
    pub fn seal(
        services: BTreeSet<ServiceName>,
        contents: &Contents,
        readers: impl Iterator<Item = (PublicKey, SealKey)>,
        rng: &mut impl CryptoRng,
    ) -> Self {
        let key = Secret::generate(rng);
        let sealed = key.encrypt(&serde_json::to_vec(contents).unwrap_or_default(), &[], rng);
        let keys =
            readers.filter_map(|(reader, seal_key)| Some((reader, seal_key.wrap(&key, rng)?))).collect();
        Self { services, sealed, keys }
    }

    pub fn id(&self) -> Digest {
        Digest::of(&self.sealed)
    }

    /// `passed_on` holds keys that came after the locker was sealed, by its id.
    pub fn key(&self, reader: &Identity, passed_on: &BTreeMap<Digest, Wrapped>) -> Option<Secret> {
        reader.unwrap_secret(self.keys.get(&reader.public()).or_else(|| passed_on.get(&self.id()))?)
    }

    pub fn open(&self, key: &Secret) -> Option<Contents> {
        serde_json::from_slice(&key.decrypt(&self.sealed, &[])?).ok()
    }
}
