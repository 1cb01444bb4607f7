//! A stream that carries HTTP messages. It has no buffer while nothing is waiting to be passed on.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, ReadBuf};

use super::Failure;
use crate::relay::with_scratch;
use crate::tcp::Stream;

/// Bounds a head, a chunk's size line and the trailers.
pub const MOST_HEAD_BYTES: usize = 64 * 1024;

pub struct Wire {
    pub stream: Stream,
    held: BytesMut,
    /// So many of the held bytes are known not to be a whole head.
    searched: usize,
}

impl Wire {
    pub fn new(stream: Stream) -> Self {
        Self { stream, held: BytesMut::new(), searched: 0 }
    }

    /// What has been read and not yet consumed.
    pub fn held(&self) -> &[u8] {
        &self.held
    }

    pub fn consume(&mut self, length: usize) {
        self.held.advance(length);
        self.searched = 0;
        if self.held.is_empty() {
            self.held = BytesMut::new();
        }
    }

    /// Reads more. False at the end of the stream.
    pub fn poll_fill(&mut self, cx: &mut Context) -> Poll<io::Result<bool>> {
        with_scratch(|scratch| {
            let mut read = ReadBuf::new(scratch);
            ready!(Pin::new(&mut self.stream).poll_read(cx, &mut read))?;
            self.held.extend_from_slice(read.filled());
            Poll::Ready(Ok(!read.filled().is_empty()))
        })
    }

    /// Consumes the lines that `parse` finds complete. It gives their length and what it made of them.
    pub fn take_lines<T>(
        &mut self,
        parse: impl FnOnce(&[u8]) -> Result<Option<(usize, T)>, Failure>,
    ) -> Result<Option<T>, Failure> {
        let allowed = &self.held[..self.held.len().min(MOST_HEAD_BYTES)];
        // A head that trickles in is parsed once a line, not once a byte.
        let worth_parsing = self.searched == 0 || allowed[self.searched..].contains(&b'\n');
        self.searched = allowed.len();
        if worth_parsing
            && !allowed.is_empty()
            && let Some((length, parsed)) = parse(allowed)?
        {
            self.consume(length);
            return Ok(Some(parsed));
        }
        if self.searched < MOST_HEAD_BYTES { Ok(None) } else { Err(Failure::HeadTooLarge) }
    }

    pub fn poll_head<T>(
        &mut self,
        cx: &mut Context,
        parse: impl Fn(&[u8]) -> Result<Option<(usize, T)>, Failure>,
    ) -> Poll<Result<T, Failure>> {
        loop {
            let blank = self.held.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            if blank > 0 {
                self.consume(blank);
            }
            if let Some(head) = self.take_lines(&parse)? {
                return Poll::Ready(Ok(head));
            }
            if !matches!(ready!(self.poll_fill(cx)), Ok(true)) {
                return Poll::Ready(Err(Failure::Closed));
            }
        }
    }

    /// Whether the peer has closed. One that has sent its next request already counts as present.
    pub fn has_left(&mut self, cx: &mut Context) -> bool {
        self.held.is_empty() && matches!(self.poll_fill(cx), Poll::Ready(Ok(false) | Err(_)))
    }

    /// Whether it is open and silent, as far as the runtime has seen.
    pub fn is_idle(&mut self) -> bool {
        self.held.is_empty() && self.poll_fill(&mut Context::from_waker(Waker::noop())).is_pending()
    }
}
