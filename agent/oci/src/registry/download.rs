//! Downloading a blob from any offset.

use std::ops::Range;

use bytes::Bytes;
use covey_shared::spec::Blob;
use futures_util::stream::{self, BoxStream, StreamExt};
use reqwest::header::{CONTENT_RANGE, HeaderMap, HeaderValue, RANGE};
use reqwest::{Response, StatusCode};

use super::answer::header;
use super::transport::root_cause;
use super::{Pull, Registries};
use crate::{Credential, Error, Result};

impl Registries {
    /// Exactly the bytes of `blob` from `offset` on, or an error. The [`crate::Receiver`] checks the digest.
    pub async fn blob(
        &self,
        host: &str,
        repository: &str,
        blob: Blob,
        offset: u64,
        credential: Option<&Credential>,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        self.slice(host, repository, blob, offset..blob.size.0, credential).await
    }

    /// As [`Self::blob`], but it ends with the range. From a registry that knows no ranges it runs to the blob's end.
    pub async fn slice(
        &self,
        host: &str,
        repository: &str,
        blob: Blob,
        Range { start: offset, end }: Range<u64>,
        credential: Option<&Credential>,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        if offset >= blob.size.0 {
            return Ok(stream::empty().boxed());
        }
        let what = format!("blob {} of {repository}", blob.digest.short());
        let pull = Pull { host, repository, credential, what: &what, pushes: false };
        let last = if end < blob.size.0 { end.saturating_sub(1).to_string() } else { String::new() };
        let range = HeaderValue::try_from(format!("bytes={offset}-{last}"))
            .ok()
            .filter(|_| offset > 0 || end < blob.size.0);
        let headers = HeaderMap::from_iter(range.map(|range| (RANGE, range)));
        let response = self.get(pull, &format!("blobs/{}", blob.digest), headers).await?;
        let position = first_byte(&response).filter(|first| *first <= offset);
        let position = position.ok_or_else(|| pull.bad_answer("it sent another range than was asked for"))?;
        let end =
            if response.status() == StatusCode::PARTIAL_CONTENT { end.min(blob.size.0) } else { blob.size.0 };
        let download = Download { response, position, offset, end, blob, host: host.into(), what };
        Ok(stream::try_unfold(download, Download::next).boxed())
    }
}

/// A server that ignores `Range` starts at zero.
fn first_byte(response: &Response) -> Option<u64> {
    if response.status() != StatusCode::PARTIAL_CONTENT {
        return Some(0);
    }
    header(response, CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok()
}

struct Download {
    response: Response,
    /// Where in the blob the response has got to.
    position: u64,
    offset: u64,
    end: u64,
    blob: Blob,
    host: String,
    what: String,
}

impl Download {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>> {
        let size = self.blob.size.0;
        while let Some(chunk) =
            self.response.chunk().await.map_err(|error| self.broken(root_cause(&error)))?
        {
            let unwanted = self.offset.saturating_sub(self.position);
            self.position = self.position.saturating_add(chunk.len() as u64);
            if self.position > size {
                return Err(Error::TooLong { digest: self.blob.digest, size });
            }
            if unwanted < chunk.len() as u64 {
                return Ok(Some((chunk.slice(unwanted as usize..), self)));
            }
        }
        if self.position < self.end {
            return Err(self.broken(format!("it stopped after {} of {size} bytes", self.position)));
        }
        Ok(None)
    }

    fn broken(&self, why: String) -> Error {
        Error::Unavailable { host: self.host.clone(), what: self.what.clone(), why }
    }
}
