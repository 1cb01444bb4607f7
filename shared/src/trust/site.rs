//! What every member of a site knows: who may deploy, where the brokers are, and the shared secret.

use std::collections::BTreeSet;

use rand::CryptoRng;
use serde::{Deserialize, Serialize};

use super::{BadDocument, Document, Identity, PublicKey, Secret, Signed, Unchecked};
use crate::digest::Digest;
use crate::names::SiteName;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Charter {
    pub name: SiteName,
    pub operators: BTreeSet<PublicKey>,
    pub brokers: Vec<Broker>,
    /// Ties the secret to the charter, so that a damaged copy is noticed.
    pub secret: Digest,
}

impl Document for Charter {
    const PURPOSE: &str = "charter";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Broker {
    /// Run by the gateway that has this address.
    BuiltIn {
        host: String,
        port: u16,
    },
    Outside {
        host: String,
        port: u16,
        login: Option<(String, String)>,
        tls: Option<Tls>,
    },
}

/// PEM text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tls {
    pub ca: Option<String>,
    pub certificate_and_key: Option<(String, String)>,
}

impl Broker {
    pub fn address(&self) -> (&str, u16) {
        let (Self::BuiltIn { host, port } | Self::Outside { host, port, .. }) = self;
        (host, *port)
    }
}

impl std::fmt::Display for Broker {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.address() {
            (host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            (host, port) => write!(f, "{host}:{port}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub charter: Signed<Charter>,
    pub secret: Secret,
}

impl Site {
    pub fn found(
        name: SiteName,
        brokers: Vec<Broker>,
        founder: &Identity,
        rng: &mut impl CryptoRng,
    ) -> Result<Self, BadDocument> {
        let secret = Secret::generate(rng);
        let operators = [founder.public()].into();
        let charter = Charter { name, operators, brokers, secret: fingerprint(&secret) };
        Ok(Self { charter: Signed::new(&charter, founder)?, secret })
    }

    /// The founder's key.
    pub fn id(&self) -> PublicKey {
        self.charter.unchecked().signer()
    }

    pub fn is_whole(&self) -> bool {
        self.charter.secret == fingerprint(&self.secret)
    }

    pub fn is_operator(&self, key: &PublicKey) -> bool {
        self.charter.operators.contains(key)
    }

    pub fn open<T: Document>(&self, document: Unchecked) -> Result<Signed<T>, BadDocument> {
        if !self.is_operator(&document.signer()) {
            return Err(BadDocument::Stranger(document.signer()));
        }
        document.open()
    }

    /// The user name and password of the built-in broker. They open no message.
    pub fn broker_login(&self) -> (String, String) {
        ("covey".into(), Digest(self.secret.derive("broker").0).hex())
    }
}

fn fingerprint(secret: &Secret) -> Digest {
    Digest(secret.derive("fingerprint").0)
}
