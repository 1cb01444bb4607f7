//! Identities and secrets. Every primitive comes from a vetted crate; this file only names their uses.

use std::fmt;

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use data_encoding::{BASE64URL_NOPAD, HEXLOWER};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use hkdf::Hkdf;
use hpke::kem::X25519HkdfSha256 as Kem;
use hpke::{Deserializable, Kem as _, OpModeR, OpModeS, Serializable};
use rand::CryptoRng;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::Sha256;

type Cipher = hpke::aead::ChaCha20Poly1305;
type Kdf = hpke::kdf::HkdfSha256;

/// Bytes as base64 in JSON and as they are on the wire, for `#[serde(with)]`.
pub mod raw {
    use super::*;

    pub fn serialize<S: Serializer>(bytes: &impl AsRef<[u8]>, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&BASE64URL_NOPAD.encode(bytes.as_ref()))
        } else {
            serializer.serialize_bytes(bytes.as_ref())
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: TryFrom<Vec<u8>>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        let bytes = if deserializer.is_human_readable() {
            BASE64URL_NOPAD
                .decode(String::deserialize(deserializer)?.as_bytes())
                .map_err(de::Error::custom)?
        } else {
            <&[u8]>::deserialize(deserializer)?.to_vec()
        };
        bytes.try_into().map_err(|_| de::Error::custom("bytes of the wrong length"))
    }
}

/// An Ed25519 public key: the identity of a gateway, an operator or a token.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PublicKey(#[serde(with = "raw")] pub [u8; 32]);

pub type GatewayId = PublicKey;

impl PublicKey {
    /// `purpose` keeps a signature made for one kind of document from passing for another.
    pub fn verifies(&self, purpose: &str, body: &[u8], signature: &[u8; 64]) -> bool {
        VerifyingKey::from_bytes(&self.0)
            .and_then(|key| key.verify_strict(&framed(purpose, body), &Signature::from_bytes(signature)))
            .is_ok()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&HEXLOWER.encode(&self.0[..8]))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn framed(purpose: &str, body: &[u8]) -> Vec<u8> {
    [b"covey ", purpose.as_bytes(), b"\0", body].concat()
}

/// 32 secret bytes. Each use derives its own key from them.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(#[serde(with = "raw")] pub [u8; 32]);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

const NONCE: usize = 24;

impl Secret {
    pub fn generate(rng: &mut impl CryptoRng) -> Self {
        let mut bytes = [0; 32];
        rng.fill_bytes(&mut bytes);
        Self(bytes)
    }

    pub fn derive(&self, purpose: &str) -> Self {
        let mut derived = [0; 32];
        // It fails only for outputs of over 8 KB.
        let _ = Hkdf::<Sha256>::new(None, &self.0).expand(purpose.as_bytes(), &mut derived);
        Self(derived)
    }

    pub fn encrypt(&self, msg: &[u8], aad: &[u8], rng: &mut impl CryptoRng) -> Vec<u8> {
        let mut nonce = [0; NONCE];
        rng.fill_bytes(&mut nonce);
        // It fails only for messages of over 256 GB.
        let sealed = self.cipher().encrypt(&nonce.into(), Payload { msg, aad }).unwrap_or_default();
        [&nonce[..], &sealed].concat()
    }

    pub fn decrypt(&self, sealed: &[u8], aad: &[u8]) -> Option<Vec<u8>> {
        let (nonce, msg) = sealed.split_first_chunk::<NONCE>()?;
        self.cipher().decrypt(&(*nonce).into(), Payload { msg, aad }).ok()
    }

    fn cipher(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new(&self.0.into())
    }
}

/// The keys of a gateway, an operator or a token.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Secret", into = "Secret")]
pub struct Identity(SigningKey);

impl From<Secret> for Identity {
    fn from(seed: Secret) -> Self {
        Self(SigningKey::from_bytes(&seed.0))
    }
}

impl From<Identity> for Secret {
    fn from(identity: Identity) -> Self {
        identity.seed()
    }
}

impl Identity {
    pub fn generate(rng: &mut impl CryptoRng) -> Self {
        Secret::generate(rng).into()
    }

    pub fn seed(&self) -> Secret {
        Secret(self.0.to_bytes())
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    pub fn sign(&self, purpose: &str, body: &[u8]) -> [u8; 64] {
        self.0.sign(&framed(purpose, body)).to_bytes()
    }

    pub fn seal_key(&self) -> SealKey {
        SealKey(self.sealing_pair().1.to_bytes().into())
    }

    pub fn unwrap_secret(&self, wrapped: &Wrapped) -> Option<Secret> {
        let (encapped, sealed) = wrapped.0.split_at_checked(32)?;
        let encapped = Deserializable::from_bytes(encapped).ok()?;
        let key = self.sealing_pair().0;
        let secret =
            hpke::single_shot_open::<Cipher, Kdf, Kem>(&OpModeR::Base, &key, &encapped, WRAP, sealed, &[]);
        secret.ok()?.try_into().ok().map(Secret)
    }

    fn sealing_pair(&self) -> (<Kem as hpke::Kem>::PrivateKey, <Kem as hpke::Kem>::PublicKey) {
        Kem::derive_keypair(&self.seed().derive("sealing").0)
    }
}

const WRAP: &[u8] = b"covey vault key";

/// An X25519 public key, to which secrets are sealed with HPKE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealKey(#[serde(with = "raw")] pub [u8; 32]);

/// A secret that only one gateway can open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wrapped(#[serde(with = "raw")] Vec<u8>);

impl SealKey {
    /// `None` if the key is not a usable point.
    pub fn wrap(&self, secret: &Secret, rng: &mut impl CryptoRng) -> Option<Wrapped> {
        let key = Deserializable::from_bytes(&self.0).ok()?;
        let (encapped, sealed) = hpke::single_shot_seal_with_rng::<Cipher, Kdf, Kem>(
            &OpModeS::Base,
            &key,
            WRAP,
            &secret.0,
            &[],
            rng,
        )
        .ok()?;
        Some(Wrapped([&encapped.to_bytes()[..], &sealed].concat()))
    }
}
