//! A body on its way through.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::link::Link;
use crate::balance::Claim;

#[derive(Default)]
pub struct Payload {
    source: Source,
    /// A request is in flight for as long as its response's body is.
    lease: Option<(Link, Claim)>,
}

enum Source {
    Passed(Incoming),
    Own(&'static str),
}

impl Default for Source {
    fn default() -> Self {
        Self::Own("")
    }
}

impl Payload {
    pub fn leased(body: Incoming, link: Link, claim: Claim) -> Self {
        Self { source: Source::Passed(body), lease: Some((link, claim)) }
    }
}

impl From<Incoming> for Payload {
    fn from(body: Incoming) -> Self {
        Self { source: Source::Passed(body), lease: None }
    }
}

impl From<&'static str> for Payload {
    fn from(text: &'static str) -> Self {
        Self { source: Source::Own(text), lease: None }
    }
}

impl Drop for Payload {
    fn drop(&mut self) {
        // If the body was abandoned, hyper closes the link, and the pool never hands it out.
        if let Some((link, claim)) = self.lease.take() {
            claim.pool.put(link);
        }
    }
}

impl Body for Payload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match &mut self.source {
            Source::Passed(body) => Pin::new(body).poll_frame(cx),
            Source::Own("") => Poll::Ready(None),
            Source::Own(text) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(text).into())))),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Passed(body) => body.is_end_stream(),
            Source::Own(text) => text.is_empty(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Passed(body) => body.size_hint(),
            Source::Own(text) => SizeHint::with_exact(text.len() as u64),
        }
    }
}
