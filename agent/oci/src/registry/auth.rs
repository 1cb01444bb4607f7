//! Answering a registry's challenge, and keeping the answer while it lasts.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use covey_shared::digest::Digest;
use data_encoding::BASE64;
use http_auth::{ChallengeParser, ChallengeRef};
use reqwest::Response;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use serde::Deserialize;
use url::{Url, form_urlencoded};

use super::Pull;
use super::transport::Transport;
use crate::{Credential, Result};

const GRANT_LIMIT: u64 = 1 << 20;
/// The life of a token that states none.
const DEFAULT_LIFE: Duration = Duration::from_secs(60);
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);

/// `Authorization` headers with their expiry, by host, repository and credential.
#[derive(Default)]
pub(super) struct Tokens(Mutex<Cache>);

type Cache = BTreeMap<Digest, (HeaderValue, Instant)>;

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
    expires_in: Option<u64>,
}

impl Tokens {
    pub fn cached(&self, pull: Pull) -> Option<HeaderValue> {
        self.live().get(&key(pull)).map(|(token, _)| token.clone())
    }

    /// Answers the challenge in a 401, if it is one that the credential can answer.
    pub async fn log_in(
        &self,
        transport: &Transport,
        pull: Pull<'_>,
        refusal: &Response,
    ) -> Result<Option<HeaderValue>> {
        let headers =
            refusal.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let challenges: Vec<_> =
            headers.flat_map(|text| ChallengeParser::new(text).map_while(Result::ok)).collect();
        let offered =
            |scheme| challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case(scheme));
        let (token, life) = match (offered("bearer"), offered("basic").and(basic(pull))) {
            (Some(challenge), _) => bearer(transport, pull, refusal.url(), challenge).await?,
            (None, Some(password)) => (password, LONGEST_LIFE),
            (None, None) => return Ok(None),
        };
        // A token is renewed a little early, so that it does not expire on its way.
        let expiry = Instant::now() + life.min(LONGEST_LIFE) * 9 / 10;
        self.live().insert(key(pull), (token.clone(), expiry));
        Ok(Some(token))
    }

    fn live(&self) -> MutexGuard<'_, Cache> {
        let mut cache = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        cache.retain(|_, (_, expiry)| *expiry > Instant::now());
        cache
    }
}

fn key(pull: Pull) -> Digest {
    Digest::of_json(&(pull.host, pull.repository, pull.credential, pull.pushes))
}

fn secret_header(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn basic(pull: Pull) -> Option<HeaderValue> {
    let Credential::Password { username, password } = pull.credential? else { return None };
    secret_header(format!("Basic {}", BASE64.encode(format!("{username}:{password}").as_bytes())))
}

async fn bearer(
    transport: &Transport,
    pull: Pull<'_>,
    registry: &Url,
    challenge: &ChallengeRef<'_>,
) -> Result<(HeaderValue, Duration)> {
    let parameter = |name: &str| {
        challenge
            .params
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.to_unescaped())
    };
    let realm = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
    let mut realm = realm.ok_or_else(|| pull.bad_answer("its challenge names no token server"))?;
    let mut fields = vec![(
        "scope",
        format!("repository:{}:pull{}", pull.repository, if pull.pushes { ",push" } else { "" }),
    )];
    fields.extend(parameter("service").map(|service| ("service", service)));
    let response = if let Some(Credential::IdentityToken(token)) = pull.credential {
        let grant = [("grant_type", "refresh_token"), ("client_id", "covey"), ("refresh_token", token)];
        let form =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).extend_pairs(grant).finish();
        transport.post_form(registry, &realm, form).await?
    } else {
        realm.query_pairs_mut().extend_pairs(fields);
        let headers = HeaderMap::from_iter(basic(pull).map(|password| (AUTHORIZATION, password)));
        transport.get(pull, registry, &realm, headers).await?.0
    };
    if !response.status().is_success() {
        return Err(pull.refusal(response).await);
    }
    let no_token = || pull.bad_answer("its token server sent no token");
    let grant: Grant =
        serde_json::from_slice(&pull.body(response, GRANT_LIMIT).await?).map_err(|_| no_token())?;
    let token = grant.token.into_iter().chain(grant.access_token).find(|token| !token.is_empty());
    let token = token.and_then(|token| secret_header(format!("Bearer {token}"))).ok_or_else(no_token)?;
    Ok((token, grant.expires_in.map_or(DEFAULT_LIFE, Duration::from_secs)))
}
