//! One message on its way from one wire to another.
//!
//! Chunks are decoded and framed anew, so that the receiver cannot see a message end anywhere but where we did.

use std::io::Write;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use httparse::{EMPTY_HEADER, Status};

use super::Failure;
use super::fields::{MOST_FIELDS, complete, write_field};
use super::wire::Wire;
use crate::relay::poll_send;

/// How a body ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Rest(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
    Done,
}

pub struct Flow {
    step: Step,
    /// Whether the body leaves in chunks, however it came.
    chunks: bool,
    /// Framed, and waiting for `sending` to be sent.
    next: Vec<u8>,
    sending: Option<Bytes>,
    refused: bool,
    /// The receiver's connection is closed right after the message.
    pub last: bool,
}

impl Flow {
    pub fn new(head: Vec<u8>, body: Framing, chunks: bool) -> Self {
        let step = match body {
            Framing::Length(0) => Step::Done,
            Framing::Length(length) => Step::Rest(length),
            Framing::Chunked => Step::ChunkSize,
            Framing::UntilClose => Step::UntilClose,
        };
        Self { step, chunks, next: head, sending: None, refused: false, last: false }
    }

    /// Whether the receiver stopped taking bytes. The rest of the message is then read and dropped.
    pub fn was_refused(&self) -> bool {
        self.refused
    }

    pub fn is_done(&self) -> bool {
        self.step == Step::Done && self.next.is_empty() && self.sending.is_none()
    }

    /// Fails only if the sender does.
    pub fn poll(&mut self, cx: &mut Context, from: &mut Wire, to: &mut Wire) -> Poll<Result<(), Failure>> {
        loop {
            if let Some(bytes) = &mut self.sending {
                let last = self.last && self.step == Step::Done;
                self.refused = self.refused || ready!(poll_send(cx, &mut to.stream, bytes, last)).is_err();
                self.sending = None;
            }
            while self.advance(from)? {}
            if !self.next.is_empty() {
                self.sending = Some(std::mem::take(&mut self.next).into());
            } else if self.step == Step::Done {
                return Poll::Ready(Ok(()));
            } else {
                match ready!(from.poll_fill(cx)) {
                    Ok(true) => {}
                    Ok(false) if self.step == Step::UntilClose => self.finish(b""),
                    _ => return Poll::Ready(Err(Failure::Closed)),
                }
            }
        }
    }

    /// Takes one step with what `from` holds. False if that is not enough.
    fn advance(&mut self, from: &mut Wire) -> Result<bool, Failure> {
        if from.held().is_empty() {
            return Ok(false);
        }
        match self.step {
            Step::Done => return Ok(false),
            Step::UntilClose => _ = self.copy(from, u64::MAX),
            Step::Rest(left) => self.step = self.copy(from, left).map_or(Step::Done, Step::Rest),
            Step::Chunk(left) => self.step = self.copy(from, left).map_or(Step::ChunkEnd, Step::Chunk),
            Step::ChunkSize => match from.take_lines(chunk_size)? {
                None => return Ok(false),
                Some(0) => self.step = Step::Trailers,
                Some(size) => self.step = Step::Chunk(size),
            },
            Step::ChunkEnd => match from.held() {
                [b'\r'] => return Ok(false),
                [b'\r', b'\n', ..] => {
                    from.consume(2);
                    self.step = Step::ChunkSize;
                }
                _ => return Err(BAD_CHUNK),
            },
            Step::Trailers => match from.take_lines(trailers)? {
                None => return Ok(false),
                Some(trailers) => self.finish(&trailers),
            },
        }
        Ok(true)
    }

    /// Passes on up to `wanted` bytes, and says how many are still missing.
    fn copy(&mut self, from: &mut Wire, wanted: u64) -> Option<u64> {
        let data = from.held().take(usize::try_from(wanted).unwrap_or(usize::MAX));
        let (data, length) = (data.chunk(), data.remaining());
        if self.chunks {
            let _ = write!(self.next, "{length:X}\r\n");
            self.next.reserve(length + 2);
            self.next.extend_from_slice(data);
            self.next.extend_from_slice(b"\r\n");
        } else {
            self.next.extend_from_slice(data);
        }
        from.consume(length);
        Some(wanted - length as u64).filter(|missing| *missing > 0)
    }

    fn finish(&mut self, trailers: &[u8]) {
        if self.chunks {
            self.next.extend([b"0\r\n", trailers, b"\r\n"].concat());
        }
        self.step = Step::Done;
    }
}

const BAD_CHUNK: Failure = Failure::Malformed("a chunk of the body is malformed");

fn chunk_size(bytes: &[u8]) -> Result<Option<(usize, u64)>, Failure> {
    match httparse::parse_chunk_size(bytes) {
        Ok(Status::Partial) => Ok(None),
        // httparse would take a line with no digits for the last chunk.
        Ok(Status::Complete(size)) if bytes.first().is_some_and(u8::is_ascii_hexdigit) => Ok(Some(size)),
        _ => Err(BAD_CHUNK),
    }
}

fn trailers(bytes: &[u8]) -> Result<Option<(usize, Vec<u8>)>, Failure> {
    let mut fields = [EMPTY_HEADER; MOST_FIELDS];
    Ok(complete(httparse::parse_headers(bytes, &mut fields))?.map(|(length, fields)| {
        let mut lines = Vec::new();
        fields.iter().for_each(|field| write_field(&mut lines, field.name, field.value));
        (length, lines)
    }))
}
