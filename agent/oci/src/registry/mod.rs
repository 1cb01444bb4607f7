//! A client for the OCI distribution API.

mod answer;
mod auth;
mod deltas;
mod download;
mod resolve;
mod transport;
mod upload;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest::{Response, StatusCode};

use self::auth::Tokens;
pub use self::deltas::KeptDelta;
use self::transport::Transport;
use crate::reference::check_location;
use crate::{Credential, Error, Result};

/// A registry that asks for a longer wait, or asks more often, is reported as [`Error::RateLimited`].
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const MOST_WAITS: u32 = 3;

/// Cheap to make and to clone. Clones share connections and tokens.
#[derive(Clone)]
pub struct Registries {
    transport: Arc<Transport>,
    tokens: Arc<Tokens>,
}

/// Who is asked, as whom, and for what.
#[derive(Clone, Copy)]
struct Pull<'a> {
    host: &'a str,
    repository: &'a str,
    credential: Option<&'a Credential>,
    /// For messages.
    what: &'a str,
    /// It needs the right to push as well.
    pushes: bool,
}

impl Registries {
    /// `insecure` holds `HOST[:PORT]` names and CIDR ranges. As in Docker, those registries may use plain
    /// HTTP or any certificate.
    pub fn new(insecure: Vec<String>) -> Self {
        Self::with_certificates(insecure, "/etc/docker/certs.d".into())
    }

    /// As [`Self::new`], with private CAs in `dir/HOST[:PORT]/*.crt`.
    pub fn with_certificates(insecure: Vec<String>, dir: PathBuf) -> Self {
        Self { transport: Arc::new(Transport::new(insecure, dir)), tokens: Arc::default() }
    }

    /// Adds to the list given to [`Self::new`].
    pub fn allow_insecure(&self, more: &[String]) {
        self.transport.allow_insecure(more);
    }

    /// A successful answer for `/v2/REPOSITORY/PATH`, after any logging in, waiting and redirection.
    async fn get(&self, pull: Pull<'_>, path: &str, mut headers: HeaderMap) -> Result<Response> {
        let Pull { host, repository, .. } = pull;
        check_location(host, repository)
            .map_err(|why| Error::BadName { name: format!("{host}/{repository}"), why })?;
        let path = format!("/v2/{repository}/{path}");
        headers.extend(self.tokens.cached(pull).map(|token| (AUTHORIZATION, token)));
        let (mut logged_in, mut waits) = (false, 0);
        loop {
            let (response, elsewhere) = self.transport.get_from_registry(pull, &path, &headers).await?;
            match response.status() {
                status if status.is_success() => return Ok(response),
                // Storage behind a redirect never gets the login, and its links expire.
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if elsewhere => {
                    return Err(pull.unavailable(format!("its storage answered {}", response.status())));
                }
                // Some registries answer 403 to a token that has expired.
                StatusCode::FORBIDDEN if !logged_in && headers.contains_key(AUTHORIZATION) => {
                    headers.remove(AUTHORIZATION);
                }
                StatusCode::UNAUTHORIZED if !logged_in => {
                    let Some(token) = self.tokens.log_in(&self.transport, pull, &response).await? else {
                        return Err(pull.refusal(response).await);
                    };
                    headers.insert(AUTHORIZATION, token);
                    logged_in = true;
                }
                StatusCode::TOO_MANY_REQUESTS if waits < MOST_WAITS => {
                    let wait = answer::retry_after(&response).unwrap_or(Duration::from_secs(1 << waits));
                    if wait > LONGEST_WAIT {
                        return Err(pull.refusal(response).await);
                    }
                    tokio::time::sleep(wait).await;
                    waits += 1;
                }
                _ => return Err(pull.refusal(response).await),
            }
        }
    }
}
