//! Pushing blobs and manifests.

use bytes::Bytes;
use covey_shared::digest::Digest;
use reqwest::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION};
use reqwest::{Method, Response, StatusCode};
use url::Url;

use super::answer::header;
use super::{Pull, Registries};
use crate::Result;

pub(super) struct Upload<'a> {
    registries: &'a Registries,
    pull: Pull<'a>,
    /// `/v2/REPOSITORY/`, in the scheme that the registry speaks.
    base: Url,
}

impl<'a> Upload<'a> {
    pub async fn begin(registries: &'a Registries, pull: Pull<'a>) -> Result<Self> {
        let (greeting, _) = registries.transport.get_from_registry(pull, "/v2/", &HeaderMap::new()).await?;
        let base = greeting
            .url()
            .join(&format!("/v2/{}/", pull.repository))
            .map_err(|error| pull.bad_answer(error))?;
        Ok(Self { registries, pull, base })
    }

    pub async fn blob(&self, bytes: Bytes) -> Result<()> {
        let opened = self
            .send(Method::POST, self.url("blobs/uploads/")?, "application/octet-stream", Bytes::new())
            .await?;
        let location = header(&opened, LOCATION)
            .ok_or_else(|| self.pull.bad_answer("it gave no place for the upload"))?;
        let mut url = self.url(location)?;
        url.query_pairs_mut().append_pair("digest", &Digest::of(&bytes).to_string());
        self.send(Method::PUT, url, "application/octet-stream", bytes).await.map(drop)
    }

    pub async fn manifest(&self, tag: &str, media_type: &'static str, bytes: Bytes) -> Result<()> {
        self.send(Method::PUT, self.url(&format!("manifests/{tag}"))?, media_type, bytes).await.map(drop)
    }

    fn url(&self, path: &str) -> Result<Url> {
        self.base.join(path).map_err(|error| self.pull.bad_answer(error))
    }

    /// The login goes no further than the registry itself.
    async fn send(
        &self,
        method: Method,
        url: Url,
        media_type: &'static str,
        body: Bytes,
    ) -> Result<Response> {
        let (Registries { transport, tokens }, pull) = (self.registries, self.pull);
        let is_registry = url.origin() == self.base.origin();
        let attempt = |token: Option<HeaderValue>| {
            let mut headers = HeaderMap::from_iter([
                (CONTENT_TYPE, HeaderValue::from_static(media_type)),
                (CONTENT_LENGTH, body.len().into()),
            ]);
            headers.extend(token.filter(|_| is_registry).map(|token| (AUTHORIZATION, token)));
            transport.write(&self.base, method.clone(), &url, headers, body.clone())
        };
        let mut response = attempt(tokens.cached(pull)).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && is_registry
            && let Some(token) = tokens.log_in(transport, pull, &response).await?
        {
            response = attempt(Some(token)).await?;
        }
        if response.status().is_success() { Ok(response) } else { Err(pull.refusal(response).await) }
    }
}
