//! Why a request gets no replica's response, and what its client is told instead.

use super::fields::MOST_FIELDS;
use super::wire::MOST_HEAD_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the request is not HTTP/1: {0}")]
    NotHttp(httparse::Error),
    #[error("{0}")]
    Malformed(&'static str),
    #[error("the head has more than {MOST_HEAD_BYTES} bytes or {MOST_FIELDS} fields")]
    HeadTooLarge,
    #[error("{0} is not carried")]
    Unsupported(&'static str),
    #[error("the replica did not answer")]
    NoAnswer,
    #[error("no replica is ready")]
    NoReplica,
    #[error("the connection has ended")]
    Closed,
}

impl Failure {
    /// Whether the fault is the service's, not the client's.
    pub fn is_of_service(&self) -> bool {
        matches!(self, Self::NoAnswer | Self::NoReplica)
    }

    pub fn response(&self) -> Option<String> {
        let status = match self {
            Self::NotHttp(_) | Self::Malformed(_) => "400 Bad Request",
            Self::HeadTooLarge => "431 Request Header Fields Too Large",
            Self::Unsupported(_) => "501 Not Implemented",
            Self::NoAnswer => "502 Bad Gateway",
            Self::NoReplica => "503 Service Unavailable",
            Self::Closed => return None,
        };
        let text = format!("{self}\n");
        let fields =
            format!("Content-Type: text/plain\r\nContent-Length: {}\r\nConnection: close", text.len());
        Some(format!("HTTP/1.1 {status}\r\n{fields}\r\n\r\n{text}"))
    }
}
