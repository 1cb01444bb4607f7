//! Join tokens, and the enrolments that they sign.

use std::fmt;
use std::str::FromStr;

use data_encoding::BASE64URL_NOPAD;
use rand::CryptoRng;
use serde::{Deserialize, Serialize};

use super::{GatewayId, Identity, PublicKey, SealKey, Site, raw};

const PREFIX: &str = "covey1_";

/// An operator's word that a token's key may enrol so many gateways.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub token: PublicKey,
    pub uses: u32,
    operator: PublicKey,
    #[serde(with = "raw")]
    signature: [u8; 64],
}

impl Grant {
    fn body(site: &Site, token: PublicKey, uses: u32) -> Vec<u8> {
        [&site.id().0[..], &token.0, &uses.to_be_bytes()].concat()
    }

    fn is_valid(&self, site: &Site) -> bool {
        site.is_operator(&self.operator)
            && self.operator.verifies("grant", &Self::body(site, self.token, self.uses), &self.signature)
    }
}

/// A token's word that a gateway's keys belong to the site.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enrolment {
    pub gateway: GatewayId,
    pub seal_key: SealKey,
    pub grant: Grant,
    #[serde(with = "raw")]
    signature: [u8; 64],
}

impl Enrolment {
    pub fn is_valid(&self, site: &Site) -> bool {
        let body = [self.gateway.0, self.seal_key.0].concat();
        self.grant.is_valid(site) && self.grant.token.verifies("enrolment", &body, &self.signature)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    pub site: Site,
    key: Identity,
    grant: Grant,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadToken {
    #[error("this is not a join token: those start with {PREFIX}")]
    NotAToken,
    #[error("the join token is cut short or damaged")]
    Damaged,
}

impl Token {
    pub fn issue(site: &Site, operator: &Identity, uses: u32, rng: &mut impl CryptoRng) -> Self {
        let key = Identity::generate(rng);
        let signature = operator.sign("grant", &Grant::body(site, key.public(), uses));
        let grant = Grant { token: key.public(), uses, operator: operator.public(), signature };
        Self { site: site.clone(), key, grant }
    }

    pub fn enrol(&self, gateway: &Identity) -> Enrolment {
        let (gateway, seal_key) = (gateway.public(), gateway.seal_key());
        let signature = self.key.sign("enrolment", &[gateway.0, seal_key.0].concat());
        Enrolment { gateway, seal_key, grant: self.grant.clone(), signature }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let bytes = postcard::to_allocvec(self).map_err(|_| fmt::Error)?;
        write!(f, "{PREFIX}{}", BASE64URL_NOPAD.encode(&bytes))
    }
}

impl FromStr for Token {
    type Err = BadToken;

    /// White space is skipped, because mail and terminals fold long lines.
    fn from_str(text: &str) -> Result<Self, BadToken> {
        let text: String = text.chars().filter(|c| !c.is_whitespace() && *c != '\u{feff}').collect();
        let encoded = text.strip_prefix(PREFIX).ok_or(BadToken::NotAToken)?;
        let bytes = BASE64URL_NOPAD.decode(encoded.as_bytes()).map_err(|_| BadToken::Damaged)?;
        let token: Self = postcard::from_bytes(&bytes).map_err(|_| BadToken::Damaged)?;
        let whole = token.site.is_whole()
            && token.grant.is_valid(&token.site)
            && token.grant.token == token.key.public();
        whole.then_some(token).ok_or(BadToken::Damaged)
    }
}
