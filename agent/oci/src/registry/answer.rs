//! Reading a registry's answers, and putting its refusals into words.

use std::time::{Duration, SystemTime};

use reqwest::header::{AsHeaderName, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use serde_json::Value;

use super::Pull;
use super::transport::root_cause;
use crate::{Error, Result};

const REFUSAL_LIMIT: u64 = 64 << 10;

pub(super) fn header(response: &Response, name: impl AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

pub(super) fn retry_after(response: &Response) -> Option<Duration> {
    let text = header(response, RETRY_AFTER)?;
    let until_date =
        || Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

impl Pull<'_> {
    pub(super) async fn body(self, mut response: Response, limit: u64) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) =
            response.chunk().await.map_err(|error| self.unavailable(root_cause(&error)))?
        {
            if (body.len() + chunk.len()) as u64 > limit {
                return Err(self.bad_answer(format!("it is longer than {limit} bytes")));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    /// The error that an unsuccessful answer stands for.
    pub(super) async fn refusal(self, response: Response) -> Error {
        let (status, retry_after) = (response.status(), retry_after(&response));
        let body = self.body(response, REFUSAL_LIMIT).await.unwrap_or_default();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let why = match body.pointer("/errors/0/message").and_then(Value::as_str) {
            Some(message) => message.chars().filter(|c| !c.is_control()).take(200).collect(),
            None => format!("it answered {status}"),
        };
        let (host, what) = (self.host.into(), self.what.into());
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Error::Denied { host, what, why },
            // OAuth's answer to a revoked identity token.
            StatusCode::BAD_REQUEST if body["error"] == "invalid_grant" => Error::Denied { host, what, why },
            StatusCode::NOT_FOUND => Error::NotFound { host, what },
            StatusCode::TOO_MANY_REQUESTS => Error::RateLimited { host, retry_after },
            _ if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT => self.unavailable(why),
            _ => self.bad_answer(why),
        }
    }

    pub(super) fn unavailable(self, why: impl ToString) -> Error {
        Error::Unavailable { host: self.host.into(), what: self.what.into(), why: why.to_string() }
    }

    pub(super) fn bad_answer(self, why: impl ToString) -> Error {
        Error::BadAnswer { host: self.host.into(), what: self.what.into(), why: why.to_string() }
    }
}
